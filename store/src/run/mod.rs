//! A run: one pipeline over one input.
//!
//! Every commit of a run ends by updating the run's row. That lock orders the commits, keeps the
//! account balanced, and lets the last of them see that the run has finished.

mod control;
mod counts;
mod files;
mod listing;
mod opening;
mod progress;
mod row;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::counts::{Counts, PartCounts};
pub use self::files::{InputFile, Overlap, Skipped};
pub use self::opening::NewRun;
pub use self::progress::{Place, SourceStep};
use crate::Account;

/// The id of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub i64);

impl RunId {
    /// The queue of the jobs of one of its segments.
    pub fn queue(self, segment: u32) -> String {
        format!("braidway-run-{self}-{segment}")
    }

    /// The run whose jobs a queue holds, if it is a pipeline's.
    pub fn of_queue(queue: &str) -> Option<Self> {
        let (run, _) = queue.strip_prefix("braidway-run-")?.split_once('-')?;
        run.parse().ok().map(Self)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether a run has work left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunState {
    /// It has, whether or not a process is doing it now.
    Running,
    /// Nothing commits until it is resumed.
    Paused,
    /// It was given up for good. The items that it held are gone, and still counted as held.
    Cancelled,
    /// The source has ended and no item is held.
    Finished,
    /// It stopped for this reason, and goes on when it is resumed or run again.
    Failed(String),
}

impl fmt::Display for RunState {
    /// One word, without a failure's reason.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Cancelled => "cancelled",
            Self::Finished => "finished",
            Self::Failed(_) => "failed",
        })
    }
}

/// One named part of a pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// The name that it was declared with.
    pub name: String,
    /// What it does.
    pub kind: PartKind,
    /// The index in the shape of the part whose items it takes. Only the source has none.
    pub fed_by: Option<usize>,
}

/// What a part of a pipeline does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PartKind {
    /// It reads the input.
    Source,
    /// It changes, drops or multiplies items.
    Stage,
    /// It holds items in the database, and begins a segment.
    Edge,
    /// It leads items to stages and sinks of their own.
    Branch,
    /// It writes items.
    Sink,
}

/// A run as it was stored when it was read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RunRow {
    /// The run's id.
    pub id: RunId,
    /// The pipeline's name.
    pub pipeline: String,
    /// See [`NewRun::input_name`].
    pub input_name: String,
    /// See [`NewRun::input_size`].
    pub input_size: Option<u64>,
    /// See [`NewRun::reject_limit`].
    pub reject_limit: f64,
    /// Whether it has work left.
    pub state: RunState,
    /// What it reads, and what it stores on the way.
    pub terms: Terms,
    /// Where its source resumes; `None` is the start.
    pub position: Option<String>,
    /// How much of the input lies before `position`.
    pub progress: u64,
    /// Whether all of the input has been read.
    pub source_ended: bool,
    /// What became of its items.
    pub account: Account,
    /// What its parts did with them.
    pub counts: PartCounts,
    /// When it was first opened.
    pub created_at: Timestamp,
    /// When a process last declared its shape.
    pub opened_at: Timestamp,
    /// When it was last opened or resumed.
    pub resumed_at: Timestamp,
    /// [`Account::settled`] at that time.
    pub resumed_from: u64,
    /// When it last finished, or was cancelled. Retrying its rejects leaves this as it is.
    pub finished_at: Option<Timestamp>,
    /// The database's clock when the row was read.
    pub seen_at: Timestamp,
}

/// What every process that works on a run must agree on. Opening a run can change these, and
/// those who still have the old ones can then commit no more to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// What identifies the input's content.
    pub fingerprint: String,
    /// The names of the pipeline's durable edges.
    pub edges: Vec<String>,
    /// The pipeline's parts, in the order of their declaration.
    pub shape: Vec<Part>,
}

impl Terms {
    /// The name of the edge at which `segment` begins. It is empty for the source's segment.
    pub fn edge(&self, segment: u32) -> &str {
        segment
            .checked_sub(1)
            .map_or("", |edge| &self.edges[edge as usize])
    }

    /// The reverse of [`Self::edge`].
    pub fn segment(&self, edge: &str) -> Option<u32> {
        (0..=self.edges.len() as u32).find(|&segment| self.edge(segment) == edge)
    }
}

/// The assignments that start a run's rate afresh.
const RESTART_CLOCK: &str =
    "resumed_at = {now}, resumed_from = run.written + run.rejected + run.filtered";
