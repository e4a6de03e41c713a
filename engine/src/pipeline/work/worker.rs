//! What a worker's tasks share, and how any of them commits.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use braidway_store::{Claim, Process, RunRow, RunStatus, WorkerId};
use tokio::sync::{Mutex, watch};

use super::Call;
use super::cores::Cores;
use super::crash::CrashGuard;
use super::execution::Execution;
use super::monitor::Monitor;
use crate::Error;
use crate::pipeline::commit::{Commit, CommitOutcome, Fence, Output, Streaks};
use crate::pipeline::context::Context;
use crate::pipeline::keyed::fullness;
use crate::pipeline::outage::{ask, through_outage};
use crate::pipeline::plan::Plan;
use crate::pipeline::process::panic_to_error;
use crate::pipeline::read::Ahead;
use crate::pipeline::write::sink_failed;

pub(super) struct Worker {
    pub(super) id: WorkerId,
    pub(super) call: Arc<Call>,
    pub(super) context: Arc<Context>,
    pub(super) execution: Arc<Execution>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) cores: Cores,
    /// The splits that are to wait for the others.
    pub(super) ahead: watch::Sender<Ahead>,
    streaks: Streaks,
    publishing: Mutex<()>,
}

/// Why one of a worker's tasks has ended.
pub(super) enum Ended {
    /// It has committed what it had under way at a stop.
    Drained,
    /// It has lost its work to another, so the worker starts over.
    Superseded,
    /// The call can do no more, though the run has not finished.
    Exhausted,
}

impl Worker {
    pub(super) fn new(call: Arc<Call>, id: WorkerId, process: Process, run: &RunRow) -> Arc<Self> {
        let execution = call.engine.pipelines();
        Arc::new(Self {
            id,
            context: Arc::new(Context {
                engine: call.engine.clone(),
                process,
                pipeline: call.plan.name.as_str().into(),
                run: run.id,
                created_at: run.created_at,
                terms: call.plan.terms(),
                in_flight: call.in_flight.clone(),
                committed: call.committed.clone(),
            }),
            monitor: execution.monitor(run.id),
            execution,
            cores: Cores::new(call.plan.segments.len()),
            ahead: watch::Sender::default(),
            streaks: Streaks::default(),
            publishing: Mutex::new(()),
            call,
        })
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.call.plan
    }

    /// The most chunks that go into one commit, where there is no other reason for fewer.
    pub(super) fn group(&self, most: usize) -> usize {
        if self.call.crash.is_armed() { 1 } else { most }
    }

    /// How many more chunks the edge and the keyed stages after `segment` take.
    pub(super) fn room_after(&self, segment: u32, status: &RunStatus) -> usize {
        let segment = self.plan().segment(segment);
        let stages = segment.shuffles();
        let mut stages = stages.filter_map(|way| status.stages.get(&way.stage));
        if stages.any(|stage| fullness(stage.backlog()) >= 1.0) {
            return 0;
        }
        let edge = segment.next.and_then(|next| {
            let waiting = status.edges.get(&next).map_or(0, |edge| edge.chunks);
            Some(self.plan().edge(next)?.capacity.saturating_sub(waiting))
        });
        edge.unwrap_or(usize::MAX)
    }

    /// Makes the claim for each try of one call, of a worker that has these rows.
    pub(super) fn claims<'a>(&self, claimed: &'a [i64], limit: usize) -> impl Fn() -> Claim<'a> {
        // It orders nothing, so it is relaxed.
        let (run, worker, is_repeated) = (self.context.run, self.id, AtomicBool::new(false));
        move || Claim {
            run,
            worker,
            claimed: is_repeated.swap(true, Relaxed).then_some(claimed),
            limit,
        }
    }

    /// Returns `false`, having written nothing, if the work is no longer this worker's.
    pub(super) async fn commit(
        &self,
        segment: u32,
        outputs: &[Output],
        fence: &Fence,
    ) -> Result<bool, Error> {
        let commit = Commit {
            context: &self.context,
            plan: self.plan(),
            worker: self.id,
            streaks: &self.streaks,
            segment,
            outputs,
            fence,
        };
        let mut guard = self.call.crash.pass().await;
        if self.call.crash.is_armed() {
            // So a crash leaves the output of one commit unpublished, and never of two.
            self.publish_in(&guard).await?;
            guard.count(0).await;
        }
        let outcome = commit.run().await?;
        let has_committed = outcome != CommitOutcome::Superseded;
        guard
            .count((has_committed && !outputs.is_empty()).into())
            .await;
        self.monitor.touch();
        if outcome == (CommitOutcome::Committed { has_staged: true }) {
            self.publish_in(&guard).await?;
        }
        Ok(has_committed)
    }

    /// Has the sinks publish all that has committed, in order.
    pub(super) async fn publish(&self) -> Result<(), Error> {
        self.publish_in(&self.call.crash.pass().await).await
    }

    async fn publish_in(&self, _: &CrashGuard<'_>) -> Result<(), Error> {
        let (_alone, context) = (self.publishing.lock().await, &self.context);
        while let Some((id, name, token)) = ask!(context, Read, sinks().first_staged(context.run))?
        {
            let mut sinks = self.plan().sinks.iter();
            let sink = sinks.find(|sink| **sink.name() == name).ok_or_else(|| {
                context.stopped(format!(
                    "the sink `{name}` has output to publish; restore it until it has"
                ))
            })?;
            let publish = || async {
                let published =
                    panic_to_error(sink.publish(&sink.context(context, false), &token)).await;
                published.map_err(|cause| sink_failed(&name, cause))
            };
            through_outage(context.store(), publish).await?;
            ask!(context, Write, sinks().published(context.run, id))?;
            self.monitor.touch();
        }
        Ok(())
    }

    /// The error for a task that has panicked.
    pub(super) fn lost(&self, error: tokio::task::JoinError) -> Error {
        self.context
            .stopped(format!("one of its tasks was lost ({error})"))
    }
}
