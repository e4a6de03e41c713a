//! Numbered no-op jobs, and timing how long it takes to work them off.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use braidway_benches::Unit;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::database::Database;
use crate::queue::{Handler, NoOp, Queue, Setup};

pub(crate) const UNIT: Unit = Unit::Rate("k jobs/s");

/// It only turns a hang into a failure.
pub(crate) const HANG_LIMIT: Duration = Duration::from_secs(300);

/// In [`UNIT`].
pub(crate) fn rate(jobs: u64, elapsed: Duration) -> f64 {
    jobs as f64 / elapsed.as_secs_f64() / 1e3
}

/// The jobs numbered from 1 to `jobs`, and which of them have been worked.
pub(crate) struct Backlog {
    setup: Setup,
    jobs: u64,
    worked: AtomicU64,
    sum: AtomicU64,
    all_worked: Notify,
}

impl Backlog {
    pub(crate) fn new(setup: Setup, jobs: u64) -> Arc<Self> {
        Arc::new(Self {
            setup,
            jobs,
            worked: AtomicU64::new(0),
            sum: AtomicU64::new(0),
            all_worked: Notify::new(),
        })
    }

    /// Opens a queue whose handler does nothing but count here.
    pub(crate) async fn open(self: &Arc<Self>, url: &str) -> Result<Queue> {
        let backlog = self.clone();
        let handler: Handler = Arc::new(move |job: &NoOp| backlog.count(1, job.number));
        self.setup.open(url, handler).await
    }

    /// Notes that `jobs` were worked whose numbers add up to `sum`.
    pub(crate) fn count(&self, jobs: u64, sum: u64) {
        self.sum.fetch_add(sum, Relaxed);
        if self.worked.fetch_add(jobs, Relaxed) + jobs == self.jobs {
            self.all_worked.notify_one();
        }
    }

    /// How many jobs were worked, and the sum of their numbers.
    pub(crate) fn counted(&self) -> (u64, u64) {
        (self.worked.load(Relaxed), self.sum.load(Relaxed))
    }

    /// Times from starting `queue` until every result is stored, checks them, and gives the rate.
    pub(crate) async fn time(&self, queue: Queue, database: &mut impl Database) -> Result<f64> {
        database.settle().await?;
        let began = Instant::now();
        let ended = queue.work_during(self.finished(database)).await?;
        queue.close().await;
        self.check(database).await?;
        Ok(rate(self.jobs, ended - began))
    }

    /// When the last result was stored. The database is left alone until the last handler has run.
    pub(crate) async fn finished(&self, database: &mut impl Database) -> Result<Instant> {
        let worked = timeout(HANG_LIMIT, self.all_worked.notified()).await;
        worked.context("the jobs were not all worked")?;
        let table = self.setup.table();
        match self.setup.keeps_rows() {
            true => gone(database, &format!("{table} WHERE state = 'running'")).await,
            false => gone(database, table).await,
        }
    }

    /// Fails unless each job was worked once, and its row shows that or is gone.
    pub(crate) async fn check(&self, database: &mut impl Database) -> Result<()> {
        let (jobs, table) = (self.jobs, self.setup.table());
        let (worked, sum) = self.counted();
        ensure!(
            worked == jobs && sum == jobs * (jobs + 1) / 2,
            "{worked} attempts did not work each of {jobs} jobs once"
        );
        if self.setup.keeps_rows() {
            // Older rows may lie before the backlog's.
            let completed = format!(
                "SELECT count(*) FROM (SELECT state, attempt FROM {table} ORDER BY id DESC LIMIT {jobs}) AS job
                 WHERE state = 'completed' AND attempt = 1"
            );
            let completed = database.number(&completed).await?;
            ensure!(
                completed == jobs,
                "{completed} of {jobs} jobs were completed at once"
            );
        } else {
            let left = database
                .number(&format!("SELECT count(*) FROM {table}"))
                .await?;
            ensure!(left == 0, "{left} of {jobs} rows were not deleted");
        }
        Ok(())
    }
}

/// When there were first seen to be no `rows`, which is what follows `FROM` in a query.
pub(crate) async fn gone(database: &mut impl Database, rows: &str) -> Result<Instant> {
    let any = format!("SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT 1) AS found");
    let began = Instant::now();
    loop {
        // The answer holds for the start of the query, however long that takes.
        let asked = Instant::now();
        if database.number(&any).await? == 0 {
            return Ok(asked);
        }
        ensure!(asked - began < HANG_LIMIT, "rows remain in {rows}");
        // A long wait is polled less often, to within a hundredth of it.
        sleep(Duration::from_millis(2).max((asked - began) / 100)).await;
    }
}
