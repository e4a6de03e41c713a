//! What all parts of a worker know: its options, its pace, and whether the faults have stopped.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// The workers of the queue that only one process serves.
pub(super) const SLOTS: usize = 4;

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const PAUSE: Duration = Duration::from_millis(200);

/// Whether the faults have stopped.
pub(super) static QUIET: AtomicBool = AtomicBool::new(false);

pub(super) fn is_quiet() -> bool {
    QUIET.load(Relaxed)
}

#[derive(clap::Args)]
pub(crate) struct Options {
    pub(super) url: String,
    pub(super) journal: PathBuf,
    /// The folder in which the pipelines' inputs appear.
    pub(super) inputs: PathBuf,
    /// The queue that only this process and its successors serve.
    pub(super) queue: String,
    /// Unlike that of any other process in the run.
    pub(super) number: i64,
    pub(super) seed: u64,
}
