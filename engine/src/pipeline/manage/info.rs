//! A run as any process can read it: its state, its progress and its graph.

use std::time::Duration;

use braidway_store::{Backlog, Part, RunRow, RunState, Session, StageStatus};
use jiff::Timestamp;

use crate::Error;
use crate::pipeline::{PartKind, Progress, RunId};

/// A run as it was when it was read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RunInfo {
    /// The run's id.
    pub id: RunId,
    /// The pipeline's name.
    pub pipeline: String,
    /// Where the input is.
    pub input: String,
    /// Its status.
    pub state: RunState,
    /// Its account, its rate and the time that it has left.
    pub progress: Progress,
    /// The pipeline's parts, in the order in which the last process to open the run declared them.
    /// The first is a source, and the right side of each join begins with another.
    pub parts: Vec<PartInfo>,
    /// When it was first opened.
    pub created_at: Timestamp,
    /// When it finished or was cancelled.
    pub finished_at: Option<Timestamp>,
}

/// A source, stage, keyed stage, durable edge, branch or sink of a run.
///
/// Its counts commit with the run's account, and are read with it. They follow its name, so a part
/// that a deploy adds or renames starts from zero.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartInfo {
    /// The name that it was declared with.
    pub name: String,
    /// What it does.
    pub kind: PartKind,
    /// The index in [`RunInfo::parts`] of the earlier part that feeds it. Only a source has none.
    /// A part that feeds several gives each of them all its items.
    pub fed_by: Option<usize>,
    /// For a join, the index of the part that feeds its right side.
    pub joins: Option<usize>,
    /// If it keeps [state](crate::Engine::state), what it is, in words.
    pub keeps: Option<String>,
    /// For a keyed stage that has one, the time since its epoch up to which its windows close and its
    /// timers fire. A bounded input gives it one only at its end.
    pub watermark: Option<Duration>,
    /// The items that have come out of it or, for a sink, that it has written. A retried reject is
    /// not counted again by the parts that it had passed.
    pub passed: u64,
    /// The run's rejects that it set aside.
    pub rejected: u64,
    /// What a durable edge holds, or what waits for a keyed stage. This is read just after the account,
    /// so while the run commits, the two can differ.
    pub backlog: Backlog,
}

impl RunInfo {
    pub(super) async fn of(run: RunRow, session: &mut Session<'_>) -> Result<Self, Error> {
        let over = run.state.is_over();
        let backlogs = match over {
            true => Default::default(),
            false => session.chunks().backlogs(run.id).await?,
        };
        let stages = match (run.terms.shape.iter()).any(|part| part.kind == PartKind::Keyed) {
            true => session.stages().stage_statuses(run.id, None).await?,
            false => Default::default(),
        };
        let part = |part: &Part| {
            let stage = stages.get(&part.name);
            let watermark = stage.and_then(|stage| u64::try_from(stage.watermark?).ok());
            let segment = run.terms.segment(&part.name);
            let backlog = segment.and_then(|segment| backlogs.get(&segment));
            PartInfo {
                name: part.name.clone(),
                kind: part.kind,
                fed_by: part.fed_by,
                joins: part.joins,
                keeps: part.state.clone(),
                watermark: watermark.map(Duration::from_nanos),
                passed: run.counts.passed.of(&part.name),
                rejected: run.counts.rejected.of(&part.name),
                backlog: (backlog.copied().or(stage.map(StageStatus::backlog))).unwrap_or_default(),
            }
        };
        Ok(Self {
            progress: Progress::of(&run),
            parts: run.terms.shape.iter().map(part).collect(),
            id: run.id,
            pipeline: run.pipeline,
            input: run.input_name,
            state: run.state,
            created_at: run.created_at,
            finished_at: run.finished_at.filter(|_| over),
        })
    }
}
