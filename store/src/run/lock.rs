//! A run's lock, with which every change to its work begins, and plain statements on one run.

use super::{REVISE, Runs, columns};
use crate::{Error, RunId, RunRow};

impl Runs<'_, '_> {
    /// Takes a run's lock until the end of the transaction, and raises its revision.
    pub async fn lock_run(mut self, id: RunId) -> Result<Option<RunRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "UPDATE {schema}.braidway_run SET {REVISE} WHERE id = $1 RETURNING {}",
            dialect.run_columns()
        );
        columns::one(self.query(&sql).bind(id.0)).await
    }

    /// Runs statements that take only a run's id, and returns how many rows the last one changed.
    pub(super) async fn on_run<const N: usize>(
        &mut self,
        id: RunId,
        all: [impl AsRef<str>; N],
    ) -> Result<u64, Error> {
        let mut changed = 0;
        for sql in all {
            changed = self.query(sql.as_ref()).bind(id.0).execute().await?;
        }
        Ok(changed)
    }
}
