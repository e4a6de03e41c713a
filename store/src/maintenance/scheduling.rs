//! Making scheduled and retryable jobs available.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Error, Notification, Session};

/// A unique job may have let go of its key while it waited, and has to take it back. If another row
/// holds the key, or an earlier job of the batch is about to, it is discarded instead. Should that
/// state claim the key too, the job ceases to be unique, or it would fail every batch.
const SCHEDULE: &str = "
    WITH due AS MATERIALIZED (
        SELECT id, priority, scheduled_at,
               CASE WHEN unique_states IS NOT NULL AND NOT ({holds key})
                    THEN unique_key END AS wanted
        FROM {schema}.river_job
        WHERE state IN ('retryable', 'scheduled') AND scheduled_at <= {now + $1}
        ORDER BY priority, scheduled_at, id
        LIMIT $3 {skip locked}
    ), verdict AS MATERIALIZED (
        SELECT id AS job, wanted IS NOT NULL AND (
            row_number() OVER (PARTITION BY wanted ORDER BY priority, scheduled_at, id) > 1
            OR EXISTS (SELECT 1 FROM {schema}.river_job WHERE unique_key = wanted AND {holds key})
        ) AS beaten
        FROM due
    )
    UPDATE {schema}.river_job SET
        state = CAST(CASE WHEN beaten THEN 'discarded' ELSE 'available' END AS {state}),
        finalized_at = CASE WHEN beaten THEN {now + $1} END,
        metadata = CASE WHEN beaten THEN {metadata + $2} ELSE metadata END,
        unique_states = CASE WHEN beaten AND {keeps key when discarded} THEN NULL
                             ELSE unique_states END
    FROM verdict WHERE id = job
    RETURNING queue, finalized_at IS NULL AND scheduled_at <= {now}";

const CONFLICT: &str = r#"{"unique_key_conflict": "scheduler_discarded"}"#;

impl Session<'_> {
    /// Moves on up to `limit` waiting jobs whose time is within `ahead`, and returns the queue of
    /// each. Queues that now have a due job are notified.
    ///
    /// It fails if another transaction takes a unique key at the same moment. The next call then
    /// sees the holder.
    pub async fn schedule(&mut self, ahead: Duration, limit: usize) -> Result<Vec<String>, Error> {
        let mut tx = self.begin().await?;
        let query = tx.phrased(SCHEDULE).bind(ahead.as_secs_f64());
        let moved: Vec<(String, bool)> = query.bind(CONFLICT).bind(limit as i64).fetch().await?;
        let due = moved.iter().filter_map(|(queue, due)| due.then_some(queue));
        let announce = |queue: &String| Notification::Insert {
            queue: queue.clone(),
        };
        let notifications = Vec::from_iter(BTreeSet::from_iter(due).into_iter().map(announce));
        tx.notify(&notifications).await?;
        tx.commit().await?;
        Ok(moved.into_iter().map(|(queue, _)| queue).collect())
    }
}
