//! One call's work on one run.
//!
//! A worker has a task for the source, one for each durable edge, one for retries and one for the
//! run's end. They share nothing but the run's [standing](monitor), and each waits for that to offer
//! it something. The rows decide: a task that acts on a standing that has aged is only fenced.

mod cores;
mod crash;
mod edge;
mod execution;
mod finish;
mod listing;
mod monitor;
mod opening;
mod retry;
mod run;
mod segment;
mod serve;
mod source;
mod supervise;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use braidway_store::{Claim, Process, RunRow, WorkerId};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::cores::Cores;
pub(super) use self::crash::CrashGate;
use self::crash::Turn;
pub(crate) use self::execution::Execution;
use self::monitor::Monitor;
pub(super) use self::run::{Options, run};
pub(super) use self::serve::serve;
use super::commit::{Commit, Fence, Output, Streaks, Verdict, failed};
use super::context::Context;
use super::outage::{ask, through_outage};
use super::plan::Plan;
use super::process::guarded_call;
use super::stop::Whereabouts;
use crate::{Engine, Error};

/// What a call to `run` or `serve` has for all the runs that it works on.
pub(super) struct Call {
    pub(super) engine: Engine,
    pub(super) plan: Plan,
    /// How many chunks it takes off each edge at once.
    pub(super) workers: usize,
    pub(super) until_idle: bool,
    pub(super) gate: CrashGate,
    pub(super) whereabouts: Whereabouts,
    /// Once this is cancelled, no task takes more input.
    pub(super) stopping: CancellationToken,
}

struct Worker {
    id: WorkerId,
    call: Arc<Call>,
    context: Arc<Context>,
    execution: Arc<Execution>,
    monitor: Arc<Monitor>,
    cores: Cores,
    streaks: Streaks,
    publishing: Mutex<()>,
}

/// Why one of a worker's tasks has ended.
enum Ended {
    /// It has committed what it had under way at a stop.
    Drained,
    /// It has lost its work to another, so the worker starts over.
    Superseded,
    /// The call can do no more, though the run has not finished.
    Exhausted,
}

impl Worker {
    fn new(call: Arc<Call>, id: WorkerId, process: Process, run: &RunRow) -> Arc<Self> {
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
                whereabouts: call.whereabouts.clone(),
            }),
            monitor: execution.monitor(run.id),
            execution,
            cores: Cores::new(call.plan.segments.len()),
            streaks: Streaks::default(),
            publishing: Mutex::new(()),
            call,
        })
    }

    fn plan(&self) -> &Plan {
        &self.call.plan
    }

    /// The most chunks that go into one commit, where there is no other reason for fewer.
    fn group(&self, most: usize) -> usize {
        if self.call.gate.is_armed() { 1 } else { most }
    }

    /// Makes the claim for each try of one call, of a worker that has these rows.
    fn claims<'a>(&self, held: &'a [i64], limit: usize) -> impl Fn() -> Claim<'a> {
        // It orders nothing, so it is relaxed.
        let (run, worker, is_repeated) = (self.context.run, self.id, AtomicBool::new(false));
        move || Claim {
            run,
            worker,
            held: is_repeated.swap(true, Relaxed).then_some(held),
            limit,
        }
    }

    /// Returns `false`, having written nothing, if the work is no longer this worker's.
    async fn commit(&self, segment: u32, outputs: &[Output], fence: &Fence) -> Result<bool, Error> {
        let commit = Commit {
            context: &self.context,
            plan: self.plan(),
            worker: self.id,
            streaks: &self.streaks,
            segment,
            outputs,
            fence,
        };
        let mut turn = self.call.gate.pass().await;
        if self.call.gate.is_armed() {
            // So a crash leaves the output of one commit unpublished, and never of two.
            self.publish_in(&turn).await?;
            turn.count(0).await;
        }
        let verdict = commit.run().await?;
        let has_committed = verdict != Verdict::Superseded;
        turn.count((has_committed && !outputs.is_empty()).into())
            .await;
        self.monitor.touch();
        if verdict == (Verdict::Committed { has_staged: true }) {
            self.publish_in(&turn).await?;
        }
        Ok(has_committed)
    }

    /// Has the sinks publish all that has committed, in order.
    async fn publish(&self) -> Result<(), Error> {
        self.publish_in(&self.call.gate.pass().await).await
    }

    async fn publish_in(&self, _: &Turn<'_>) -> Result<(), Error> {
        let (_alone, context) = (self.publishing.lock().await, &self.context);
        while let Some((id, name, token)) = ask!(context, Read, first_staged(context.run))? {
            let mut sinks = self.plan().sinks.iter();
            let sink = sinks.find(|sink| **sink.name() == name).ok_or_else(|| {
                context.stopped(format!(
                    "the sink `{name}` has output to publish; restore it until it has"
                ))
            })?;
            let publish = || async {
                let published =
                    guarded_call(sink.publish(&sink.context(context, false), &token)).await;
                published.map_err(|cause| failed(&name, cause))
            };
            through_outage(context.store(), publish).await?;
            ask!(context, Write, published(context.run, id))?;
            self.monitor.touch();
        }
        Ok(())
    }

    /// The error for a task that has panicked.
    fn lost(&self, error: tokio::task::JoinError) -> Error {
        self.context
            .stopped(format!("one of its tasks was lost ({error})"))
    }
}
