//! Loading rows: inserting them, or upserting them by a key.

use super::Tables;
use super::load::{Load, RefusedRow};
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::dialect::quote;
use crate::{Error, Rows, Upsert};

const STALE: &str = "the table has a row with its key, and it may overwrite a newer row; \
                     let a column decide with `if_newer`, or retry with `.overwrite()` or `--overwrite`";

impl Tables<'_, '_> {
    /// Inserts rows into the application's table of exactly this name. With a key, a row whose key the
    /// table already holds updates that row's other loaded columns.
    ///
    /// Call it in a transaction, and roll that back if it returns any refusal.
    ///
    /// On PostgreSQL an upsert goes in key order, so that two calls seldom deadlock. Where keys repeat
    /// and a trigger or another constraint must see each row, it goes in the order given.
    pub async fn upsert(
        self,
        table: &str,
        upsert: Upsert<'_>,
        batches: &[&Rows],
    ) -> Result<Vec<RefusedRow>, Error> {
        let quoted = quote(table);
        self.session
            .tables()
            .write_rows(&Load::all(&quoted, Some(table), upsert, batches)?)
            .await
    }

    /// `table` is one of ours.
    pub(crate) async fn load_into(self, table: &str, batches: &[&Rows]) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let table = format!("{schema}.{table}");
        let loads = Load::all(&table, None, Upsert::default(), batches)?;
        self.session.tables().write_rows(&loads).await.map(drop)
    }

    pub(crate) async fn write_rows(self, loads: &[Load<'_>]) -> Result<Vec<RefusedRow>, Error> {
        let mut refused = Vec::new();
        for load in loads {
            if load.keys_are_new {
                let mut key = Vec::from_iter(load.columns.iter().copied().zip(0..));
                key.retain(|(column, _)| load.is_key(column));
                let found = self.session.tables().found(load, load.table, &key).await?;
                refused.extend(load.refuse(found.into_iter(), STALE.into()));
            }
        }
        for load in loads {
            if refused.is_empty() {
                refused = by_database!(self.session, load(load))?;
            }
        }
        Ok(refused)
    }

    /// Whether `table` has a row with the same values, for each row. Each pair is a column of that
    /// table and the index of a field.
    pub(crate) async fn found(
        self,
        load: &Load<'_>,
        table: &str,
        pairs: &[(&str, usize)],
    ) -> Result<Vec<bool>, Error> {
        let mut found = vec![false; load.len()];
        for index in by_database!(self.session, find(load, table, pairs))? {
            found[index as usize] = true;
        }
        Ok(found)
    }
}
