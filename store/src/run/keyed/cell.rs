//! Reading and writing the cells of a key group.

use std::ops::Range;

#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::{CellBytes, CellKind, CellRow, CellWrites, KeyGroup, Outlook, Stages};
use crate::{Error, Query};

/// The most cells that one statement reads of a range. As the driver has them, they take many times their size.
const PAGE: usize = 2048;

const OF_GROUP: &str = "stage = $1 AND key_group = $2";

impl Stages<'_, '_> {
    /// Begins a statement whose first two parameters are a key group.
    pub(super) fn on_group(&mut self, sql: &str, group: KeyGroup) -> Query<'_> {
        let query = self.query(sql).bind(group.stage);
        query.bind(i32::from(group.number))
    }

    /// Those of these cells that exist. The names are in order.
    pub async fn cells(self, group: KeyGroup, names: &[CellBytes]) -> Result<Vec<CellRow>, Error> {
        let schema = self.dialect().schema;
        let rows = by_database!(self.session, read(&schema, group, names))?;
        self.session.shrink_buffers();
        Ok(rows)
    }

    /// The first `limit` cells whose names are in a range.
    pub async fn scan_cells(
        self,
        group: KeyGroup,
        names: &Range<Vec<u8>>,
        limit: usize,
    ) -> Result<Vec<CellRow>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT cell, expires, value FROM {schema}.braidway_state
             WHERE {OF_GROUP} AND cell >= $3 AND cell < $4 ORDER BY cell LIMIT $5"
        );
        let mut ordered = self.session.on_indexes().await?;
        let mut stages = ordered.stages();
        let mut rows = Vec::<CellRow>::new();
        while rows.len() < limit {
            let after_last = rows.last().map(|(last, ..)| [&**last, &[0]].concat());
            let query = stages
                .on_group(&sql, group)
                .bind(after_last.unwrap_or_else(|| names.start.clone()));
            let (had, wanted) = (rows.len(), PAGE.min(limit - rows.len()));
            rows.extend(
                query
                    .bind(&*names.end)
                    .bind(wanted as i64)
                    .fetch::<CellRow>()
                    .await?,
            );
            if rows.len() < had + wanted {
                break;
            }
        }
        drop(ordered);
        self.session.shrink_buffers();
        Ok(rows)
    }

    /// The part of a range of names that has its first `limit` cells.
    pub async fn cut_cells(
        self,
        group: KeyGroup,
        names: &Range<Vec<u8>>,
        limit: usize,
    ) -> Result<Range<Vec<u8>>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT cell FROM {schema}.braidway_state
             WHERE {OF_GROUP} AND cell >= $3 AND cell < $4 ORDER BY cell LIMIT 1 OFFSET $5"
        );
        let mut ordered = self.session.on_indexes().await?;
        let mut stages = ordered.stages();
        let query = stages.on_group(&sql, group).bind(&*names.start);
        let mut next = query.bind(&*names.end).bind(limit as i64).fetch().await?;
        let end = next.pop().map_or_else(|| names.end.clone(), |(cell,)| cell);
        Ok(names.start.clone()..end)
    }

    /// Changes cells. Call it in the transaction that moves the group's version.
    pub async fn write_cells(mut self, group: KeyGroup, writes: &CellWrites) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let cells = format!("FROM {schema}.braidway_state WHERE {OF_GROUP}");
        for names in &writes.ranges {
            let sql = format!("DELETE {cells} AND cell >= $3 AND cell < $4");
            let query = self.on_group(&sql, group).bind(&*names.start);
            query.bind(&*names.end).execute().await?;
        }
        if let Some((time, limit)) = writes.expired {
            let first = format!("SELECT cell {cells} AND expires <= $3 ORDER BY expires LIMIT $4");
            let sql = format!("DELETE {cells} AND cell {}", self.dialect().among(&first));
            let query = self.on_group(&sql, group).bind(time);
            query.bind(limit as i64).execute().await?;
        }
        by_database!(self.session, remove(&schema, group, &writes.removed))?;
        by_database!(self.session, store(&schema, group, &writes.stored))?;
        self.session.shrink_buffers();
        Ok(())
    }

    /// The outlook of each key group of a stage, by number. It costs the same for any number of cells.
    pub async fn outlooks(self, stage: i64) -> Result<Vec<Outlook>, Error> {
        type Name = Option<Vec<u8>>;
        let schema = self.dialect().schema;
        let cells =
            format!("FROM {schema}.braidway_state WHERE stage = $1 AND key_group = owner.number");
        let ends = CellKind::ALL.map(|kind| {
            let (from, to) = (2 * kind.index() + 2, 2 * kind.index() + 3);
            let names = format!("SELECT cell {cells} AND cell >= ${from} AND cell < ${to}");
            format!("({names} ORDER BY cell LIMIT 1), ({names} ORDER BY cell DESC LIMIT 1)")
        });
        let sql = format!(
            "SELECT {}, (SELECT expires {cells} AND expires IS NOT NULL ORDER BY expires LIMIT 1)
             FROM {schema}.braidway_key_group AS owner WHERE stage = $1 ORDER BY number",
            ends.join(", ")
        );
        let mut ordered = self.session.on_indexes().await?;
        let mut query = ordered.query(&sql).bind(stage);
        for Range { start, end } in CellKind::ALL.map(CellKind::names) {
            query = query.bind(start).bind(end);
        }
        let rows: Vec<(Name, Name, Name, Name, Name, Name, _)> = query.fetch().await?;
        let both = |first: Name, last: Name| Some([first?, last?]);
        let outlook = |(a, b, c, d, e, f, expires)| Outlook {
            ends: [both(a, b), both(c, d), both(e, f)],
            expires,
        };
        Ok(rows.into_iter().map(outlook).collect())
    }
}
