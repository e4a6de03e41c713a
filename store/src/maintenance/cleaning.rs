//! Deleting rows that have served their time.

use std::time::Duration;

use crate::{Error, JobState, Session};

/// The age past which senders on SQLite delete notifications, since there may never be a leader.
pub const MAX_NOTIFICATION_AGE: Duration = Duration::from_hours(1);

/// The key of a job's metadata that says when its unique period ends, in seconds since 1970.
pub const UNIQUE_UNTIL: &str = "braidway:unique_until";

/// Without its row, a duplicate could be inserted.
const NO_UNIQUE_PERIOD: &str = "({holds key} AND {in unique period}) IS NOT TRUE";

/// Left to itself, PostgreSQL may read the whole table for each batch.
const BY_INDEX: &str = "
    SELECT set_config(name, 'off', true) FROM unnest(
        ARRAY ['enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'jit']) AS name";

/// A compensation may read the steps of its workflow.
const NO_COMPENSATIONS: &str = "(
    SELECT 1 FROM {schema}.braidway_compensation WHERE job_id = river_job.id LIMIT 1) IS NULL";

/// A sort of row that is deleted once it is old.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Litter {
    /// Jobs in a final state, by when they reached it, unless they have compensations left or
    /// hold a unique key whose period has not ended.
    Jobs {
        /// The state.
        state: JobState,
    },
    /// Queues that are not paused, by when an engine last reported working them.
    Queues,
    /// The rows that carry notifications on SQLite.
    Notifications,
}

impl Session<'_> {
    /// Deletes up to `limit` rows that are older than `age`, and returns how many.
    pub async fn clean(
        &mut self,
        litter: Litter,
        age: Duration,
        limit: usize,
    ) -> Result<usize, Error> {
        let (table, key, condition) = match litter {
            Litter::Jobs { state } => (
                "river_job",
                "id",
                format!(
                    "state = '{state}' AND {NO_UNIQUE_PERIOD} AND {NO_COMPENSATIONS} AND finalized_at"
                ),
            ),
            Litter::Queues => {
                let old = "paused_at IS NULL AND updated_at";
                ("river_queue", "name", old.to_owned())
            }
            Litter::Notifications if self.is_postgres() => return Ok(0),
            Litter::Notifications => ("river_notification", "id", "created_at".to_owned()),
        };
        let steered = self.is_postgres() && table == "river_job";
        let (order, chosen) = if steered {
            ("ORDER BY finalized_at", "= ANY (ARRAY (SELECT * FROM old))")
        } else {
            ("", "IN (SELECT * FROM old)")
        };
        let sql = format!(
            "WITH old AS MATERIALIZED (
                 SELECT {key} FROM {{schema}}.{table} WHERE {condition} < {{now + $1}}
                 {order} LIMIT $2 {{skip locked}})
             DELETE FROM {{schema}}.{table} WHERE {key} {chosen}"
        );
        let mut tx = self.begin().await?;
        if steered {
            tx.query(BY_INDEX).execute().await?;
        }
        let query = tx.phrased(&sql).bind(-age.as_secs_f64());
        let deleted = query.bind(limit as i64).execute().await?;
        tx.commit().await?;
        Ok(deleted as usize)
    }
}
