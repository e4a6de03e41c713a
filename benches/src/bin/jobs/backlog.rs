//! No-op jobs that wait in `river_job`, and timing how long it takes to work them off.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use braidway::JobArgs;
use braidway_benches::Unit;
use braidway_benches::postgres::Postgres;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub(crate) const UNIT: Unit = Unit::Rate("k jobs/s");

/// It only turns a hang into a failure.
const HANG_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Deserialize, Serialize, riverqueue::JobArgs)]
#[river(kind = "no_op")]
pub(crate) struct NoOp {
    number: u64,
}

impl JobArgs for NoOp {
    const KIND: &'static str = "no_op";
}

/// The jobs numbered from 1 to `jobs`, and which of them have been worked.
pub(crate) struct Backlog {
    jobs: u64,
    worked: AtomicU64,
    sum: AtomicU64,
    all_worked: Notify,
}

impl Backlog {
    pub(crate) fn new(jobs: u64) -> Arc<Self> {
        Arc::new(Self {
            jobs,
            worked: AtomicU64::new(0),
            sum: AtomicU64::new(0),
            all_worked: Notify::new(),
        })
    }

    /// All that a handler does.
    pub(crate) fn work(&self, job: &NoOp) {
        self.sum.fetch_add(job.number, Relaxed);
        if self.worked.fetch_add(1, Relaxed) + 1 == self.jobs {
            self.all_worked.notify_one();
        }
    }

    /// Inserts the jobs, and times from `start` until all are stored as completed. Returns the rate
    /// and what `start` gave.
    pub(crate) async fn time<T>(
        &self,
        database: &mut Postgres,
        start: impl AsyncFnOnce() -> Result<T>,
    ) -> Result<(f64, T)> {
        let insert = sqlx::query(
            "INSERT INTO river_job (kind, args, max_attempts)
             SELECT $1, jsonb_build_object('number', n), 25 FROM generate_series(1, $2) n",
        );
        let insert = insert.bind(<NoOp as JobArgs>::KIND).bind(self.jobs as i64);
        insert.execute(&mut database.connection).await?;
        database.settle().await?;

        let began = Instant::now();
        let started = start().await?;
        let ended = timeout(HANG_LIMIT, self.stored(database)).await;
        let elapsed = ended.context("the jobs were not all worked")?? - began;
        self.check(database).await?;
        Ok((self.jobs as f64 / elapsed.as_secs_f64() / 1e3, started))
    }

    /// When the last result was stored. The database is left alone until the last handler has run.
    async fn stored(&self, database: &mut Postgres) -> Result<Instant> {
        self.all_worked.notified().await;
        loop {
            // The answer holds for the start of the query, however long that takes.
            let asked = Instant::now();
            let running = sqlx::query("SELECT FROM river_job WHERE state = 'running' LIMIT 1");
            if running
                .fetch_optional(&mut database.connection)
                .await?
                .is_none()
            {
                return Ok(asked);
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    async fn check(&self, database: &mut Postgres) -> Result<()> {
        let completed = "SELECT count(*) FROM river_job WHERE state = 'completed' AND attempt = 1";
        let completed = sqlx::query_scalar(completed);
        let completed: i64 = completed.fetch_one(&mut database.connection).await?;
        let (jobs, worked) = (self.jobs, self.worked.load(Relaxed));
        ensure!(
            completed as u64 == jobs,
            "{completed} of {jobs} jobs were completed at once"
        );
        ensure!(
            worked == jobs && self.sum.load(Relaxed) == jobs * (jobs + 1) / 2,
            "{worked} attempts did not work each of {jobs} jobs once"
        );
        Ok(())
    }
}
