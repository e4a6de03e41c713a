//! What the tracks of faults share: the options, the count of faults, and the ways to wait.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use braidway_testbed::SkewedClock;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::checker::ledger;
use crate::error::Result;
use crate::sql::Database;

pub(super) const WORKERS: usize = 3;

/// Far above what recovery needs; it only turns a hang into a violation.
const PATIENCE: Duration = Duration::from_secs(90);

/// Longer than the 30 s that the engine gives a call, and PostgreSQL an idle transaction.
pub(super) const LONG_STALL: Duration = Duration::from_secs(35);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long)]
    pub(super) seed: u64,
    #[arg(long)]
    pub(super) seconds: u64,
    #[arg(long)]
    pub(super) faults: Option<usize>,
    #[arg(long)]
    pub(super) url: String,
    /// For the journal, the pipelines' inputs and the workers' other files.
    #[arg(long)]
    pub(super) folder: PathBuf,
    /// A tmpfs that holds the database and nothing else.
    #[arg(long)]
    pub(super) volume: Option<PathBuf>,
    #[arg(long, requires = "cluster")]
    pub(super) pg_ctl: Option<PathBuf>,
    /// The data folder of a PostgreSQL that may be crashed.
    #[arg(long)]
    pub(super) cluster: Option<PathBuf>,
}

/// What the tracks share.
pub(super) struct Run {
    pub(super) options: Options,
    pub(super) database: Database,
    /// The clock of all processes on SQLite, which share a machine.
    pub(super) clock: SkewedClock,
    pub(super) faults: Arc<Mutex<BTreeMap<String, usize>>>,
    /// When the random faults began.
    pub(super) started: Mutex<Instant>,
    /// Whether enough work has been done since.
    pub(super) progressed: AtomicBool,
}

impl Run {
    pub(super) fn count(&self, fault: &str) {
        *self.faults.lock().entry(fault.to_owned()).or_default() += 1;
    }

    pub(super) fn total(&self) -> usize {
        self.faults.lock().values().sum()
    }

    /// Whether `share` of the time, or of the faults, has been used.
    pub(super) fn has_spent(&self, share: f64) -> bool {
        let Options {
            seconds, faults, ..
        } = self.options;
        faults.is_some_and(|most| self.total() as f64 >= most as f64 * share)
            || self.started.lock().elapsed().as_secs_f64() >= seconds as f64 * share
    }

    pub(super) fn is_half_over(&self) -> bool {
        self.has_spent(0.5)
    }

    pub(super) fn is_over(&self) -> bool {
        let stuck = self.started.lock().elapsed() > PATIENCE;
        self.has_spent(1.0) && (self.progressed.load(Relaxed) || stuck)
    }

    /// About how long the faults will last. At least four come in a second.
    pub(super) fn seconds(&self) -> usize {
        let for_faults = self.options.faults.unwrap_or(usize::MAX) / 4;
        for_faults.min(self.options.seconds as usize)
    }

    /// Whether there is time for stalls that outlast the engine's deadlines.
    pub(super) fn is_long(&self) -> bool {
        self.seconds() >= 120
    }

    /// Writes about what its slow stage can load during the faults, and is quick to load after.
    pub(super) fn write_ledger(&self) -> Result<usize> {
        let rows = (self.seconds().min(500) + 5) * 10;
        let ledger = self.options.folder.join("ledger.csv");
        let draft = ledger.with_extension("draft");
        std::fs::write(&draft, ledger::text(rows))?;
        std::fs::rename(draft, ledger)?;
        Ok(rows)
    }

    pub(super) fn journal(&self) -> PathBuf {
        self.options.folder.join("journal")
    }
}

/// Sleeps for up to `most` milliseconds.
pub(super) async fn linger(rng: &mut Rng, most: u64) {
    sleep(Duration::from_millis(rng.u64(most / 10..most))).await;
}

/// Waits until `look` finds nothing, or gives what it still finds when patience runs out.
pub(super) async fn until_none(
    mut look: impl AsyncFnMut() -> Result<Vec<String>>,
) -> Result<Vec<String>> {
    let give_up = Instant::now() + PATIENCE;
    loop {
        let found = look().await?;
        if found.is_empty() || Instant::now() > give_up {
            return Ok(found);
        }
        sleep(Duration::from_millis(200)).await;
    }
}
