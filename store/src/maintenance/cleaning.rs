//! Deleting rows that have served their time.

use std::time::Duration;

use super::Maintenance;
use crate::dialect::{Dialect, Vendor};
use crate::{Error, JobState};

/// The key of a job's metadata that says when its unique period ends, in seconds since 1970.
pub const UNIQUE_UNTIL: &str = "braidway:unique_until";

/// Without its row, a duplicate could be inserted.
fn no_unique_period(dialect: &Dialect) -> String {
    let holds_key = dialect.holds_key();
    let in_unique_period = dialect.in_unique_period();
    format!("({holds_key} AND {in_unique_period}) IS NOT TRUE")
}

/// A compensation may read the steps of its workflow.
fn no_compensations(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    format!(
        "(SELECT 1 FROM {schema}.braidway_compensation WHERE job_id = river_job.id
          LIMIT 1) IS NULL"
    )
}

/// Rows that are deleted once they are old.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanable {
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

impl Maintenance<'_, '_> {
    /// Deletes up to `limit` rows that are older than `age`, and returns how many.
    pub async fn clean(self, rows: Cleanable, age: Duration, limit: usize) -> Result<usize, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let no_compensations = no_compensations(&dialect);
        let no_unique_period = no_unique_period(&dialect);
        let (table, key, condition) = match rows {
            Cleanable::Jobs { state } => (
                "river_job",
                "id",
                format!(
                    "state = '{state}' AND {no_unique_period} AND {no_compensations}
                       AND finalized_at"
                ),
            ),
            Cleanable::Queues => {
                let old = "paused_at IS NULL AND updated_at";
                ("river_queue", "name", old.to_owned())
            }
            Cleanable::Notifications if dialect.vendor == Vendor::Postgres => return Ok(0),
            Cleanable::Notifications => ("river_notification", "id", "created_at".to_owned()),
        };
        let steering = dialect.steering().filter(|_| table == "river_job");
        let (order, chosen) = match steering {
            Some(_) => ("ORDER BY finalized_at", dialect.among("SELECT * FROM old")),
            None => ("", "IN (SELECT * FROM old)".to_owned()),
        };
        let then = dialect.now_plus("$1");
        let skip_locked = dialect.skip_locked;
        let sql = format!(
            "WITH old AS MATERIALIZED (
                 SELECT {key} FROM {schema}.{table} WHERE {condition} < {then}
                 {order} LIMIT $2 {skip_locked})
             DELETE FROM {schema}.{table} WHERE {key} {chosen}"
        );
        let mut tx = self.session.begin().await?;
        if let Some(settings) = steering {
            tx.query(settings).execute().await?;
        }
        let query = tx.query(&sql).bind(-age.as_secs_f64());
        let deleted = query.bind(limit as i64).execute().await?;
        tx.commit().await?;
        Ok(deleted as usize)
    }
}

impl Dialect {
    /// The settings that keep a deletion of jobs on its index, if it needs any. Left to itself,
    /// PostgreSQL may read the whole table for each batch.
    fn steering(&self) -> Option<&'static str> {
        match self.vendor {
            Vendor::Postgres => Some(
                "SELECT set_config(name, 'off', true) FROM unnest(
                     ARRAY ['enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'jit']) AS name",
            ),
            Vendor::Sqlite => None,
        }
    }
}
