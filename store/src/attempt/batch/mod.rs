//! Jobs that are taken and ended by one statement, inside the transaction that does their work.
//!
//! Nobody sees such a job running: it is available until that transaction commits.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod supply;

use std::time::Duration;

pub use self::supply::{Pick, Rank, Supply, Taken, Taking};
use super::Attempts;
use crate::id::id_list;
use crate::{Error, JobId};

impl Attempts<'_, '_> {
    /// Takes jobs, and returns them most urgent first. It must be in a transaction, each of whose
    /// later statements PostgreSQL ends after `patience`, so that one that hangs frees the rows.
    pub async fn take_batch(
        self,
        supply: Supply<'_>,
        pick: Pick<'_>,
        taking: Taking,
        patience: Duration,
    ) -> Result<Vec<Taken>, Error> {
        let mut jobs = by_database!(self.session, take_batch(supply, pick, taking, patience))?;
        jobs.sort_unstable_by_key(|job| job.rank);
        Ok(jobs)
    }

    /// Has PostgreSQL end each later statement of this transaction after `patience`.
    pub async fn limit_statements(self, patience: Duration) -> Result<(), Error> {
        by_database!(self.session, limit_statements(patience))
    }

    /// Deletes jobs that this transaction has completed.
    pub async fn delete_taken(mut self, jobs: &[JobId]) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let among_ids = dialect.among_ids("$1");
        let sql = format!("DELETE FROM {schema}.river_job WHERE id {among_ids}");
        self.query(&sql)
            .bind(id_list(jobs))
            .execute()
            .await
            .map(drop)
    }

    /// Stamps the most urgent job, to show that a batch is about to begin with it. Returns whether
    /// it has borne such a stamp for over a second, in which case that batch never ended.
    ///
    /// The stamp is an `attempted_at` after `scheduled_at`, which the end of an attempt never
    /// leaves on an available job.
    pub async fn stamp_head(self, supply: Supply<'_>) -> Result<bool, Error> {
        by_database!(self.session, stamp_head(supply))
    }
}
