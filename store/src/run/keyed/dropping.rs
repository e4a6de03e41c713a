//! Having a stage begin afresh.
//!
//! It gets a new row, so nothing that a worker has worked out for the old one can reach it.

use super::Stages;
use crate::run::Runs;
use crate::{Error, RunId};

impl Runs<'_, '_> {
    /// Has a run's workers start over. What they have begun can no longer commit.
    pub async fn dismiss_all(self, run: RunId) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.runs().lock_run(run).await?;
        let dismiss = format!("DELETE FROM {schema}.braidway_worker WHERE run_id = $1");
        tx.runs().on_run(run, [dismiss]).await?;
        tx.commit().await
    }
}

impl Stages<'_, '_> {
    /// Removes the cells and the watermark of a run's stage, if it has that stage, and dismisses the
    /// run's workers. The items that wait for the stage go on waiting.
    pub async fn drop_state(self, run: RunId, name: &str) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let mut tx = self.session.begin().await?;
        tx.runs().dismiss_all(run).await?;
        let stages = tx.stages().stages_of(run).await?;
        let Some(old) = stages.iter().find(|stage| stage.name == name) else {
            return tx.commit().await;
        };
        // No part has an empty name.
        let sql = format!(
            "INSERT INTO {schema}.braidway_stage (run_id, name, signature) VALUES ($1, '', $2)
             RETURNING id"
        );
        let query = tx.query(&sql).bind(run.0).bind(&*old.signature);
        let (new,): (i64,) = query.fetch().await?[0];
        for sql in [
            format!(
                "INSERT INTO {schema}.braidway_key_group (stage, number)
                 SELECT $1, number FROM {schema}.braidway_key_group WHERE stage = $2"
            ),
            format!("UPDATE {schema}.braidway_shuffle SET stage = $1 WHERE stage = $2"),
            // They have the times of those items.
            format!(
                "UPDATE {schema}.braidway_clock SET stage = $1 WHERE stage = $2
                 AND EXISTS (SELECT 1 FROM {schema}.braidway_shuffle WHERE stage = $1)"
            ),
        ] {
            tx.query(&sql).bind(new).bind(old.id).execute().await?;
        }
        tx.stages().remove_stage(old.id).await?;
        let sql = format!("UPDATE {schema}.braidway_stage SET name = $2 WHERE id = $1");
        tx.query(&sql).bind(new).bind(name).execute().await?;
        tx.commit().await
    }
}
