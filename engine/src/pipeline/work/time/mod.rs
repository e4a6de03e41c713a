//! The task that moves the watermark of one keyed stage, and closes the stage when its input has ended.
//!
//! A watermark is worked out from the splits as they are now. It is stored once every item that had been
//! read by then has passed the durable edges before the stage, and the stage itself. So it never overtakes
//! an item, and nothing travels with the chunks. Every worker does this, since a watermark only rises.

mod reach;
mod survey;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Access, ClockRow, RunStatus, StageStatus};
use tokio::time::{sleep, timeout};

use self::survey::{Step, Survey};
use self::upstream::Upstream;
use super::keyed::Due;
use super::listing::Lister;
use super::worker::{Ended, Worker};
use crate::Error;
use crate::pipeline::keyed::AnyKeyed;
use crate::pipeline::outage::{ask, through_outage};
use crate::pipeline::plan::Start;
use crate::pipeline::read::IDLE;
use crate::pipeline::state::Time;

/// The least time between two looks at an endless input.
const PAUSE: Duration = Duration::from_millis(20);

struct Timekeeper<'a> {
    worker: &'a Worker,
    lister: Option<&'a Lister>,
    segment: u32,
    stage: &'a dyn AnyKeyed,
}

/// Without a `lister`, the call reads no input, and only closes the stage.
pub(super) async fn keep(
    worker: Arc<Worker>,
    lister: Option<Lister>,
    segment: u32,
    stage: Arc<dyn AnyKeyed>,
) -> Result<Ended, Error> {
    let keeper = Timekeeper {
        worker: &worker,
        lister: lister.as_ref(),
        segment,
        stage: &*stage,
    };
    let kept = worker.call.stopping.run_until_cancelled(keeper.keep());
    kept.await.unwrap_or(Ok(Ended::Drained))
}

/// Whether no keyed stage will do anything more without input, as of `status`.
pub(super) async fn is_at_rest(
    worker: &Worker,
    lister: Option<&Lister>,
    status: &RunStatus,
) -> Result<bool, Error> {
    for (segment, stage) in worker.plan().keyed() {
        let keeper = Timekeeper {
            worker,
            lister,
            segment,
            stage: &**stage,
        };
        let Some(own) = keeper.own(status) else {
            return Ok(false);
        };
        if own.closing.is_some()
            || keeper.survey(status, own).await?.step.is_some()
            || keeper.has_due(own, &**stage).await?
        {
            return Ok(false);
        }
    }
    if status.stages.is_empty() {
        return Ok(true);
    }
    // Timers may have fired since, and have left items on an edge.
    let context = &worker.context;
    let now = ask!(context, Read, runs().revisions(&[context.run]))?;
    Ok(now == [(context.run, status.run.revision)])
}

impl Timekeeper<'_> {
    fn own<'s>(&self, status: &'s RunStatus) -> Option<&'s StageStatus> {
        status.stages.get(self.worker.plan().start(self.segment))
    }

    async fn keep(&self) -> Result<Ended, Error> {
        let (worker, monitor) = (self.worker, &self.worker.monitor);
        loop {
            let status = monitor.current().await;
            let Some(own) = self.own(&status) else {
                return Ok(Ended::Superseded);
            };
            let mut survey = Survey::default();
            if own.closing.is_none() {
                survey = self.survey(&status, own).await?;
            } else if !self.has_due(own, self.stage).await? {
                survey.step = Some(Step::End);
            }
            worker.ahead.send_if_modified(|all| {
                let before = all.insert(self.segment, survey.ahead.clone());
                before.unwrap_or_default() != survey.ahead
            });
            if let Some(step) = survey.step {
                if matches!(step, Step::Raise(_)) {
                    self.let_items_pass(&status).await?;
                }
                through_outage(worker.context.store(), || self.take(step, own)).await?;
                monitor.touch();
            } else if survey.may_idle {
                drop(timeout(IDLE / 4, monitor.after(&status)).await);
            } else {
                monitor.after(&status).await;
            }
            if matches!(survey.step, None | Some(Step::Raise(_))) && survey.is_endless {
                sleep(PAUSE).await;
            }
        }
    }

    async fn survey(&self, status: &RunStatus, own: &StageStatus) -> Result<Survey, Error> {
        let (worker, segment) = (self.worker, self.segment);
        Survey::of(worker, self.lister, (segment, self.stage), status, own).await
    }

    /// Whether a stage has timers to fire or, in event time, cells to remove.
    async fn has_due(&self, status: &StageStatus, stage: &dyn AnyKeyed) -> Result<bool, Error> {
        let outlooks = ask!(self.worker.context, Read, stages().outlooks(status.id))?;
        let now = stage.timing().is_none().then(|| self.worker.monitor.now());
        let watermark = status.watermark.max(now).unwrap_or(Time::MIN);
        Ok(outlooks.iter().map(Due::of).any(|due| {
            due.has_timers(watermark, status.closing)
                || now.is_none() && due.next(0).is_some_and(|next| next <= watermark)
        }))
    }

    /// Waits until the stage has taken all that has been read so far, and all that the timers of earlier
    /// stages emit up to their watermarks in `status`.
    async fn let_items_pass(&self, status: &RunStatus) -> Result<(), Error> {
        let (plan, monitor) = (self.worker.plan(), &self.worker.monitor);
        for segment in plan.upstream(self.segment) {
            let (name, start) = (plan.start(segment), &plan.segment(segment).start);
            if matches!(start, Start::Source(_)) {
                continue;
            }
            // The first and last id of each queue that is not empty.
            let queues = |now: &RunStatus| match now.stages.get(name) {
                Some(stage) => Vec::from_iter(
                    (stage.groups.iter())
                        .filter(|it| it.backlog.items > 0)
                        .map(|it| (it.first, it.last)),
                ),
                None => Vec::from_iter(now.edges.get(&segment).map(|it| (it.first, it.last))),
            };
            monitor.touch();
            let last = queues(&*monitor.current().await)
                .into_iter()
                .map(|it| it.1)
                .max();
            let has_passed = |now: &Arc<RunStatus>| queues(now).iter().all(|it| Some(it.0) > last);
            let mut now = monitor.until(has_passed).await;
            if let (Start::Keyed(stage), Some(then)) = (start, status.stages.get(name))
                && segment != self.segment
                && stage.timing().is_some()
                && then.closing.is_none()
            {
                while self.has_due(then, &**stage).await? {
                    now = monitor.after(&now).await;
                }
            }
        }
        Ok(())
    }

    /// The watermark that the end of the input leaves for whatever is read later, and the time of its last
    /// event. Where outputs can be revised, windows beyond that watermark can be opened again.
    fn after_end(&self, clocks: &[ClockRow]) -> (Time, Time) {
        let Some(timing) = self.stage.timing() else {
            let now = self.worker.monitor.now();
            return (now, now);
        };
        let end = |input: u8| {
            let end = timing.end(clocks.iter().filter(|it| it.input == input))?;
            let is_final = !self.worker.plan().may_revise(self.segment);
            let closed = self.stage.closed_by(end).filter(|_| is_final);
            Some((
                closed.unwrap_or(end - timing.lateness[usize::from(input)]),
                end,
            ))
        };
        let (watermarks, ends): (Vec<_>, Vec<_>) = [0, 1].into_iter().filter_map(end).unzip();
        let watermark = watermarks.into_iter().min().unwrap_or(Time::MIN);
        (watermark, ends.into_iter().max().unwrap_or(Time::MIN))
    }

    /// Takes a step, unless what it was decided from has changed. Under the run's lock, nothing can.
    async fn take(&self, step: Step, own: &StageStatus) -> Result<(), Error> {
        let (plan, context) = (self.worker.plan(), &self.worker.context);
        let mut tx = context.store().atomic(None, Access::Write).await?;
        tx.runs().lock_run(context.run).await?;
        if let Step::Raise(to) = step {
            tx.stages().raise_watermark(own.id, to, None).await?;
            return Ok(tx.commit().await?);
        }
        let status = tx.runs().run_status(context.run, self.worker.id).await?;
        let is_same =
            |it: &StageStatus| (it.id, it.closing, it.is_open) == (own.id, own.closing, true);
        let Some(status) = status.filter(|now| self.own(now).is_some_and(is_same)) else {
            return Ok(());
        };
        if step == Step::End {
            let outlooks = tx.stages().outlooks(own.id).await?;
            if (outlooks.iter()).any(|it| Due::of(it).has_timers(Time::MAX, None)) {
                return Ok(());
            }
            tx.stages().close_stage(own.id).await?;
            return Ok(tx.commit().await?);
        }
        let upstream = Upstream::new(plan, self.lister, &status);
        let sources = plan.sources().count() as u32;
        let splits = tx.stages().splits_to_come(context.run, sources).await?;
        if !upstream.with(splits).is_drained(self.segment) {
            return Ok(());
        }
        let name = plan.start(self.segment);
        let clocks = tx.stages().clocks(context.run, name, &[], true).await?;
        let (watermark, latest) = self.after_end(&clocks);
        (tx.stages().raise_watermark(own.id, watermark, Some(latest))).await?;
        Ok(tx.commit().await?)
    }
}
