//! Making scheduled and retryable jobs available.

use std::time::Duration;

use super::Maintenance;
use crate::dialect::Dialect;
use crate::{Error, MAX_DELAY, Notification};

const CONFLICT: &str = r#"{"unique_key_conflict": "scheduler_discarded"}"#;

impl Maintenance<'_, '_> {
    /// Moves on up to `limit` waiting jobs whose time is within `ahead`, and returns the queue of
    /// each. Queues that now have a due job are notified.
    ///
    /// It fails if another transaction takes a unique key at the same moment. The next call then
    /// sees the holder.
    pub async fn schedule(self, ahead: Duration, limit: usize) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let mut tx = self.session.begin().await?;
        let holds_key = dialect.holds_key();
        let then = dialect.now_plus("$1");
        let skip_locked = dialect.skip_locked;
        let state_type = dialect.state_type();
        let new_metadata = dialect.metadata_with("$2");
        let keeps_key = dialect.keeps_key_when_discarded();
        // A unique job may have let go of its key while it waited, and has to take it back. If
        // another row holds the key, or an earlier job of the batch is about to, it is discarded
        // instead. Should that state claim the key too, the job ceases to be unique, or it would
        // fail every batch.
        let sql = format!(
            "WITH due AS MATERIALIZED (
                 SELECT id, priority, scheduled_at,
                        CASE WHEN unique_states IS NOT NULL AND NOT ({holds_key})
                             THEN unique_key END AS wanted
                 FROM {schema}.river_job
                 WHERE state IN ('retryable', 'scheduled') AND scheduled_at <= {then}
                 ORDER BY priority, scheduled_at, id
                 LIMIT $3 {skip_locked}
             ), verdict AS MATERIALIZED (
                 SELECT id AS job, wanted IS NOT NULL AND (
                     row_number() OVER (PARTITION BY wanted
                       ORDER BY priority, scheduled_at, id) > 1
                     OR EXISTS (SELECT 1 FROM {schema}.river_job
                       WHERE unique_key = wanted AND {holds_key})
                 ) AS beaten
                 FROM due
             )
             UPDATE {schema}.river_job SET
                 state = CAST(CASE WHEN beaten THEN 'discarded' ELSE 'available' END
                   AS {state_type}),
                 finalized_at = CASE WHEN beaten THEN {then} END,
                 metadata = CASE WHEN beaten THEN {new_metadata} ELSE metadata END,
                 unique_states = CASE WHEN beaten AND {keeps_key} THEN NULL
                                      ELSE unique_states END
             FROM verdict WHERE id = job
             RETURNING queue, finalized_at IS NULL AND scheduled_at <= {now}"
        );
        let query = tx.query(&sql).bind(ahead.as_secs_f64());
        let moved: Vec<(String, bool)> = query.bind(CONFLICT).bind(limit as i64).fetch().await?;
        let due = moved
            .iter()
            .filter_map(|(queue, due)| due.then_some(&**queue));
        let news = Notification::inserts(due);
        tx.notify(&news).await?;
        tx.commit().await?;
        Ok(moved.into_iter().map(|(queue, _)| queue).collect())
    }

    /// Moves the time of every waiting job and of its waits earlier, and returns the queue of each.
    pub async fn bring_forward(mut self, by: Duration) -> Result<Vec<String>, Error> {
        let by = by.min(MAX_DELAY).as_secs_f64();
        self.session.workflows().bring_waits_forward(by).await?;
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let earlier = dialect.plus("scheduled_at", "$1");
        let sql = format!(
            "UPDATE {schema}.river_job SET scheduled_at = {earlier}
             WHERE state IN ('available', 'retryable', 'scheduled') RETURNING queue"
        );
        let moved = self.query(&sql).bind(-by).fetch().await?;
        Ok(moved.into_iter().map(|(queue,)| queue).collect())
    }
}
