//! The one key group of an aggregation. No worker has it: commits take turns at its row.

use super::{KeyGroup, Stages};
use crate::{Error, Part, RunId};

/// The row is missed by a statement that has waited while its state was dropped.
const TRIES: usize = 4;

impl Stages<'_, '_> {
    /// Locks the key group of a run's aggregation until the transaction ends, and makes it if there is
    /// none. `None` means that the stage has lost its group.
    pub async fn lock_aggregation(
        mut self,
        run: RunId,
        part: &Part,
    ) -> Result<Option<KeyGroup>, Error> {
        let dialect = self.dialect();
        let (schema, lock) = (&dialect.schema, dialect.for_no_key_update);
        let sql = format!(
            "SELECT stage FROM {schema}.braidway_key_group WHERE number = 0 AND stage = (
                 SELECT id FROM {schema}.braidway_stage WHERE run_id = $1 AND name = $2) {lock}"
        );
        for _ in 0..TRIES {
            let query = self.query(&sql).bind(run.0).bind(&*part.name);
            if let Some((stage,)) = query.fetch().await?.pop() {
                return Ok(Some(KeyGroup { stage, number: 0 }));
            }
            // If a deploy has removed it, the commit is superseded, and this is undone with it.
            let parts = std::slice::from_ref(part);
            self.session.stages().add_stages(run, parts).await?;
        }
        Ok(None)
    }
}
