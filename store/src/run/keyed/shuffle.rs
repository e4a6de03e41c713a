//! The items that wait for their key groups.

use std::ops::Range;

use super::{KeyGroup, Stages};
use crate::json::to_json;
use crate::{Error, RunId};

/// Some items that wait for one key group.
#[derive(Clone, Debug)]
pub struct ShuffleRow {
    /// Its id.
    pub id: i64,
    /// Which of the payload's items are meant.
    pub items: Range<usize>,
    /// Whether the payload has none after those.
    pub is_last: bool,
    /// The payload.
    pub payload: Vec<u8>,
}

impl Stages<'_, '_> {
    /// Puts some items before each of these key groups of a run's stage, as their number and a payload.
    /// Call it in a transaction. If a deploy has removed the stage, it does nothing.
    pub async fn shuffle(
        mut self,
        run: RunId,
        stage: &str,
        groups: Vec<(u8, u64, Vec<u8>)>,
    ) -> Result<(), Error> {
        if groups.is_empty() {
            return Ok(());
        }
        let schema = self.dialect().schema;
        let row = |n| format!("(${}, ${}, ${})", 3 * n + 3, 3 * n + 4, 3 * n + 5);
        let sql = format!(
            "INSERT INTO {schema}.braidway_shuffle (stage, key_group, items, payload)
             SELECT stage.id, given.* FROM (VALUES {}) AS given
             CROSS JOIN {schema}.braidway_stage AS stage WHERE stage.run_id = $1 AND stage.name = $2",
            Vec::from_iter((0..groups.len()).map(row)).join(", ")
        );
        let mut query = self.query(&sql).bind(run.0).bind(stage);
        for (number, items, payload) in groups {
            query = query.bind(i32::from(number)).bind(items as i64);
            query = query.bind(payload);
        }
        query.execute().await?;
        self.session.shrink_buffers();
        Ok(())
    }

    /// A group's first rows, up to the id `last`. They end with the row that
    /// takes them to that many `items` or `bytes`.
    pub async fn shuffled(
        mut self,
        group: KeyGroup,
        last: i64,
        (items, bytes): (usize, usize),
    ) -> Result<Vec<ShuffleRow>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT id, taken, items, payload FROM {schema}.braidway_shuffle WHERE id IN (
                 SELECT id FROM (
                     SELECT id, sum(items) OVER earlier - items AS items,
                         sum(length(payload)) OVER earlier - length(payload) AS bytes
                     FROM {schema}.braidway_shuffle WHERE stage = $1 AND key_group = $2 AND id <= $3
                     WINDOW earlier AS (ORDER BY id)) AS queue
                 WHERE items < $4 AND bytes < $5)
             ORDER BY id"
        );
        let query = self.on_group(&sql, group).bind(last).bind(items as i64);
        let rows = query.bind(bytes as i64).fetch().await?;
        self.session.shrink_buffers();
        let row = |(id, taken, items, payload): (_, i64, i64, _)| ShuffleRow {
            id,
            items: taken as usize..(taken + items) as usize,
            is_last: true,
            payload,
        };
        Ok(rows.into_iter().map(row).collect())
    }

    /// Removes items that a stage has taken, after which it is open. Returns `false` unless all were there.
    pub async fn take_shuffled(mut self, stage: i64, rows: &[ShuffleRow]) -> Result<bool, Error> {
        if rows.is_empty() {
            return Ok(true);
        }
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "UPDATE {schema}.braidway_stage SET is_open = true WHERE id = $1 AND NOT is_open"
        );
        self.query(&sql).bind(stage).execute().await?;
        let (mut whole, mut changed) = (Vec::new(), 0);
        for row in rows {
            if row.is_last {
                whole.push(row.id);
                continue;
            }
            let sql = format!(
                "UPDATE {schema}.braidway_shuffle SET taken = taken + $2, items = items - $2 WHERE id = $1"
            );
            let query = self.query(&sql).bind(row.id).bind(row.items.len() as i64);
            changed += query.execute().await?;
        }
        let among = dialect.is_among_numbers("id", "$1");
        let sql = format!("DELETE FROM {schema}.braidway_shuffle WHERE {among}");
        changed += self.query(&sql).bind(to_json(&whole)).execute().await?;
        Ok(changed == rows.len() as u64)
    }
}
