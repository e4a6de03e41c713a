//! A run as it is stored.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::counts::PartCounts;
use crate::{Account, RunId};

/// Whether a run has work left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunState {
    /// It has, whether or not a process is doing it now.
    Running,
    /// Nothing commits until it is resumed.
    Paused,
    /// It was given up for good. The items that it held are gone, and still counted as held.
    Cancelled,
    /// Every split has ended and no item is held.
    Finished,
    /// It stopped for this reason, and goes on when it is resumed or run again.
    Failed(String),
}

impl RunState {
    /// Whether it is finished or cancelled.
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Finished | Self::Cancelled)
    }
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
    /// The index in the shape of the part whose items it takes. Only a source has none.
    pub fed_by: Option<usize>,
    /// For a join, the index of the part that feeds its right side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joins: Option<usize>,
    /// If it keeps state, what it is, in words. That state fits no part with other words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

impl Part {
    /// A part with at most one feeder, and no state.
    pub fn new(name: &str, kind: PartKind, fed_by: Option<usize>) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            fed_by,
            joins: None,
            state: None,
        }
    }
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
    /// It keeps state by key, holds the items that wait for that, and begins a segment.
    Keyed,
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
    /// What its source calls the input.
    pub input_name: String,
    /// What `progress` will be at the end of the splits that are known, if they have sizes.
    pub input_size: Option<u64>,
    /// The share of its items that a part may reject before it stops.
    pub reject_limit: f64,
    /// The most rejects that it may have.
    pub max_rejects: Option<u64>,
    /// Rises with every change that a worker may be waiting for.
    pub revision: i64,
    /// Whether it has work left.
    pub state: RunState,
    /// What it stores on the way.
    pub terms: Terms,
    /// How much of the input has been read.
    pub progress: u64,
    /// Whether all its splits are known.
    pub listed: bool,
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
    /// When it last finished, or was cancelled. Reading more or retrying its rejects leaves
    /// this as it is.
    pub finished_at: Option<Timestamp>,
    /// The database's clock when the row was read.
    pub seen_at: Timestamp,
}

/// What every process that works on a run must agree on. Opening a run can change these, and
/// those who still have the old ones can then commit no more to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The names of the parts at which the segments after the first begin: durable edges, keyed stages
    /// and further sources.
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

    /// The parts that an item passes on its way to `part`, the nearest first.
    pub fn feeders(&self, part: &str) -> impl Iterator<Item = &Part> {
        let feeder = |part: &Part| part.fed_by.map(|index| &self.shape[index]);
        let own = self.shape.iter().find(|own| own.name == part);
        std::iter::successors(own.and_then(feeder), move |part| feeder(part))
    }

    /// The reverse of [`Self::edge`].
    pub fn segment(&self, edge: &str) -> Option<u32> {
        (0..=self.edges.len() as u32).find(|&segment| self.edge(segment) == edge)
    }
}

impl RunRow {
    /// The first source, stage, branch or sink that `shape` has on the other side of `edge`.
    pub fn moved_across(&self, edge: &str, shape: &[Part]) -> Option<&str> {
        let is_before = |shape: &[Part], name: &str| {
            let at = |name: &str| shape.iter().position(|part| part.name == name);
            Some(at(name)? < at(edge)?)
        };
        let parts = self
            .terms
            .shape
            .iter()
            .filter(|part| part.kind != PartKind::Edge);
        parts.map(|part| &*part.name).find(|name| {
            let sides = is_before(&self.terms.shape, name).zip(is_before(shape, name));
            sides.is_some_and(|(was, is)| was != is)
        })
    }
}
