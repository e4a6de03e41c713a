//! Starting and stopping a worker's tasks as its run is resumed, paused and finished.

use std::sync::Arc;
use std::time::Duration;

use braidway_actors::Presence;
use braidway_store::{Access, RunRow, RunState, WorkerId};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::listing::{Lister, ListingState};
use super::opening::fail;
use super::worker::{Ended, Worker};
use super::{Call, edge, finish, keyed, retry, source, time};
use crate::Error;
use crate::pipeline::outage::{ask, through_outage};
use crate::pipeline::plan::{Segment, Start};
use crate::pipeline::telemetry::Active;

/// How long a call that is ending waits for a database that is busy or down.
const END_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a worker whose process was taken for dead waits before it joins again.
const REJOIN: Duration = Duration::from_millis(100);

/// Dropping it stops the tasks, and gives their work back without waiting for that.
pub(super) struct Supervisor {
    worker: Arc<Worker>,
    /// Only this holds it, so that a stage which is stuck does not keep the process registered.
    presence: Presence,
    lister: Option<Lister>,
    tasks: JoinSet<Result<Ended, Error>>,
    /// There while the worker may have a row.
    membership: Option<Membership>,
    /// Whether the run had failed already. By the end of the call, it may have been resumed.
    has_seen_failure: bool,
}

struct Membership {
    worker: Option<Arc<Worker>>,
    active: Active,
}

impl Supervisor {
    /// Without a `lister`, the call reads no input.
    pub(super) async fn new(
        call: Arc<Call>,
        id: WorkerId,
        run: &RunRow,
        lister: Option<Lister>,
    ) -> Result<Self, Error> {
        let presence = through_outage(call.engine.store(), || call.engine.presence()).await?;
        Ok(Self {
            worker: Worker::new(call, id, presence.process().clone(), run),
            presence,
            lister,
            tasks: JoinSet::new(),
            membership: None,
            has_seen_failure: false,
        })
    }

    /// Works until the run is over, or the call can do no more for it or has drained. `show` sees the
    /// run after each change. A call that reads sits out a pause.
    pub(super) async fn work(&mut self, mut show: impl FnMut(&RunRow)) -> Result<(), Error> {
        let worker = self.worker.clone();
        let context = &worker.context;
        let monitor = &worker.monitor;
        let stopping = &worker.call.stopping;
        let mut touches = monitor.touches();
        let mut listed = self.lister.as_ref().map(|lister| lister.state.subscribe());
        loop {
            let seen = *touches.borrow_and_update();
            let is_listed = |lister: &Lister| matches!(lister.state(), ListingState::Done(_));
            let was_listed = self.lister.as_ref().is_none_or(is_listed);
            let status = ask!(context, Read, runs().run_status(context.run, worker.id))?;
            let status = Arc::new(status.ok_or_else(|| context.stopped("its run was deleted"))?);
            let run = &status.run;
            show(run);
            match &run.state {
                // What had committed before the cancel stands.
                RunState::Cancelled => return worker.publish().await,
                RunState::Finished if was_listed => return Ok(()),
                RunState::Failed(reason) => {
                    self.has_seen_failure = true;
                    return Err(context.stopped(reason));
                }
                _ if run.terms != context.terms => {
                    return Err(context.stopped(
                        "another process has opened its run with other stages, edges or sinks, and carries it on",
                    ));
                }
                RunState::Running if status.is_living && self.membership.is_some() => {}
                _ if stopping.is_cancelled() => return Ok(()),
                RunState::Running => {
                    self.start(run).await?;
                    continue;
                }
                _ if self.lister.is_none() => return Ok(()),
                _ => self.stop().await?,
            }
            if let Some(membership) = &self.membership {
                membership.active.update(run);
            }
            if status.workers > 1 {
                worker.execution.nudge();
            }
            monitor.show(seen, status);

            loop {
                let relisted = async { listed.as_mut()?.changed().await.ok() };
                tokio::select! {
                    biased;
                    error = self.presence.failed() => return Err(error.into()),
                    Some(ended) = self.tasks.join_next() => match ended.map_err(|error| worker.lost(error))?? {
                        Ended::Drained if !self.tasks.is_empty() => continue,
                        Ended::Drained | Ended::Exhausted => return Ok(()),
                        Ended::Superseded => self.stop().await?,
                    },
                    () = stopping.cancelled(), if self.tasks.is_empty() => return Ok(()),
                    Some(()) = relisted => monitor.touch(),
                    _ = touches.changed() => {}
                }
                break;
            }
        }
    }

    async fn start(&mut self, run: &RunRow) -> Result<(), Error> {
        if self.membership.is_some() {
            self.stop().await?;
            sleep(REJOIN).await;
        }
        let (worker, context, reads) = (&self.worker, &self.worker.context, self.lister.is_some());
        self.membership = Some(Membership {
            worker: Some(worker.clone()),
            active: Active::new(run),
        });
        ask!(
            context,
            Write,
            runs().join_run(run.id, worker.id, &context.process, reads)
        )?;
        worker.monitor.touch();
        for (segment, Segment { start, .. }) in (0..).zip(&worker.plan().segments) {
            let worker = worker.clone();
            match start {
                Start::Source(_) if !reads => continue,
                Start::Source(from) => {
                    self.tasks
                        .spawn(source::read(worker, segment, from.clone()))
                }
                Start::Edge(_) => self.tasks.spawn(edge::consume(worker, segment)),
                Start::Keyed(stage) => {
                    let lister = self.lister.clone();
                    (self.tasks).spawn(time::keep(worker.clone(), lister, segment, stage.clone()));
                    self.tasks
                        .spawn(keyed::consume(worker, segment, stage.clone()))
                }
            };
        }
        self.tasks.spawn(retry::retry(worker.clone()));
        self.tasks
            .spawn(finish::conclude(worker.clone(), self.lister.clone()));
        Ok(())
    }

    /// Ends the tasks, and gives back what they had.
    async fn stop(&mut self) -> Result<(), Error> {
        self.tasks.shutdown().await;
        if let Some(membership) = &mut self.membership {
            self.worker.leave().await?;
            membership.worker = None;
        }
        self.membership = None;
        Ok(())
    }

    /// Records the call's `failure`, gives back its work, and returns the run as that leaves it.
    ///
    /// If the database does not answer, nothing is lost: the work is given back when it does.
    pub(super) async fn end(mut self, failure: Option<&Error>) -> Option<RunRow> {
        let end = async move {
            self.tasks.shutdown().await;
            let context = self.worker.context.clone();
            if let Some(error) = failure.filter(|_| !self.has_seen_failure) {
                fail(context.store(), context.run, &context.terms, error).await;
            }
            self.stop().await.ok()?;
            let run = context
                .session(Access::Read)
                .await
                .ok()?
                .runs()
                .run(context.run)
                .await
                .ok()?;
            self.presence.leave().await;
            run
        };
        timeout(END_TIMEOUT, end).await.ok().flatten()
    }
}

impl Worker {
    async fn leave(&self) -> Result<(), Error> {
        ask!(
            self.context,
            Write,
            runs().leave_run(self.context.run, self.id)
        )
    }
}

impl Drop for Membership {
    /// The process may live on for other runs, so its end cannot be relied on to free this work.
    fn drop(&mut self) {
        if let (Some(worker), Ok(runtime)) =
            (self.worker.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { drop(worker.leave().await) });
        }
    }
}
