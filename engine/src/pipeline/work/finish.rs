//! The task that ends a run, or finds that its call can do no more for it.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Access, RunState, RunStatus};
use tokio::time::sleep;

use super::listing::{Lister, ListingState};
use super::time;
use super::worker::{Ended, Worker};
use crate::Error;
use crate::pipeline::outage::{ask, through_outage};
use crate::pipeline::process::panic_to_error;
use crate::pipeline::write::sink_failed;

/// The most files that an error names.
const NAMED: usize = 100;

/// A watched split that cannot be read is tried again after this long, and then twice as long each
/// time, this many times over. That takes about a minute.
const PAUSE: Duration = Duration::from_millis(250);
const TRIES: u32 = 8;

/// Whether all that has been read has met its fate.
fn is_settled(status: &RunStatus) -> bool {
    status.run.account.held == 0 && !status.has_retries && !status.has_staged
}

fn is_complete(status: &RunStatus) -> bool {
    is_settled(status)
        && status.run.listed
        && !status.has_splits
        && status.stages.values().all(|stage| !stage.is_open)
        && status.run.state == RunState::Running
}

/// Without a `lister`, the call reads no input.
pub(super) async fn conclude(worker: Arc<Worker>, lister: Option<Lister>) -> Result<Ended, Error> {
    let (monitor, stopping, context) = (&worker.monitor, &worker.call.stopping, &worker.context);
    let done = || match lister.as_ref()?.state() {
        ListingState::Done(outcome) => Some(outcome),
        _ => None,
    };
    let (mut outcome, mut failures) = (None, 0);
    while !stopping.is_cancelled() {
        let status = monitor.current().await;
        // The status must show all that the listing has saved.
        if outcome.is_none()
            && let Some(listed) = done()
        {
            outcome = Some(listed);
            monitor.touch();
            continue;
        }
        let sequence_has_work = match worker.plan().is_ordered(0) {
            true => status.sequence_moves,
            false => status.sequence_has_work,
        };
        // A worker that waits for more never lets go of an idle split.
        let side_has_work = match worker.call.until_idle {
            true => status.side_claimed || status.side_free > 0,
            false => status.side_has_work,
        };
        let is_stuck = is_settled(&status)
            && !sequence_has_work
            && !side_has_work
            && time::is_at_rest(&worker, lister.as_ref(), &status).await?;
        let is_watching = outcome.is_none() && lister.as_ref().is_some_and(Lister::is_watching);
        failures = if status.has_errors { failures } else { 0 };
        // What cannot be read holds up all that a watch will find, or only itself.
        let is_lost = status.side_failed
            || (failures >= TRIES && status.has_failed && worker.plan().is_ordered(0));
        let is_clean = outcome
            .as_ref()
            .is_some_and(|it| it.refusals.is_empty() && it.again.is_none());

        if status.has_staged && status.is_first {
            worker.publish().await?;
        } else if is_complete(&status) && (is_clean || lister.is_none()) {
            through_outage(context.store(), || worker.finish()).await?;
            monitor.touch();
        } else if let Some(lister) = &lister
            && is_clean
            && is_stuck
            && !status.has_splits
        {
            // Another call has begun a listing since this one's, and may never end it.
            lister.again();
            outcome = None;
        } else if lister.is_some() && (is_lost || (is_stuck && outcome.is_some())) {
            let mut problems = outcome
                .as_ref()
                .map_or_else(Vec::new, |it| it.refusals.clone());
            problems.extend(ask!(
                context,
                Read,
                splits().split_errors(context.run, NAMED + 1)
            )?);
            if !problems.is_empty() && is_stuck {
                through_outage(context.store(), || worker.check_files(&problems)).await?;
            }
            // Otherwise a reader has just joined, and has yet to try.
            if !problems.is_empty() || !status.has_failed {
                return report(problems).map(|()| Ended::Exhausted);
            }
        } else if is_watching && status.has_failed {
            stopping
                .run_until_cancelled(sleep(PAUSE * (1 << failures.min(TRIES))))
                .await;
            ask!(context, Write, splits().forget_declines(context.run))?;
            failures += 1;
            monitor.touch();
        }
        stopping.run_until_cancelled(monitor.after(&status)).await;
    }
    Ok(Ended::Drained)
}

/// Fails with all these problems of the input, if there are any.
pub(super) fn report(problems: Vec<String>) -> Result<(), Error> {
    match problems.is_empty() {
        true => Ok(()),
        false => Err(Error::Source(join(problems).into())),
    }
}

fn join(mut problems: Vec<String>) -> String {
    if problems.len() > NAMED {
        problems.truncate(NAMED);
        problems.push("and more".to_owned());
    }
    problems.join(". ")
}

impl Worker {
    /// Finishes the run if it is still complete.
    async fn finish(&self) -> Result<(), Error> {
        let (context, store) = (&self.context, self.context.store());
        self.check_files(&[]).await?;
        let mut tx = store.begin(Access::Write).await?;
        let mut session = store.join(&mut tx)?;
        session.runs().lock_run(context.run).await?;
        let status = session.runs().run_status(context.run, self.id).await?;
        drop(session);
        let Some(status) = status.filter(|it| is_complete(it) && it.run.terms == context.terms)
        else {
            tx.rollback().await?;
            return Ok(());
        };
        // A table that is emptied must lose its rows before one that they refer to does.
        for sink in self.plan().sinks.iter().rev() {
            let finished =
                panic_to_error(sink.finish(&sink.context(context, false), &mut tx)).await;
            finished.map_err(|cause| sink_failed(sink.name(), cause))?;
        }
        for finisher in &self.plan().finishers {
            let finished =
                panic_to_error(async { finisher(&mut tx, status.run.account).await }).await;
            finished.map_err(|cause| sink_failed("on_finish", cause))?;
        }
        store.join(&mut tx)?.runs().finish_run(context.run).await?;
        tx.commit().await?;
        Ok(())
    }

    /// Fails if the records of a file have all been rejected, naming each such file after the other
    /// `problems`. It marks them and fails the run in one transaction, so no other worker finishes it.
    async fn check_files(&self, problems: &[String]) -> Result<(), Error> {
        let context = &self.context;
        let might = |it: &RunStatus| {
            is_settled(it) && it.run.account.rejected > 0 && it.run.reject_limit < 1.0
        };
        if !might(&*self.monitor.current().await) {
            return Ok(());
        }
        let mut tx = context.store().atomic(None, Access::Write).await?;
        tx.runs().lock_run(context.run).await?;
        let mut files = Vec::new();
        if tx
            .runs()
            .run_status(context.run, self.id)
            .await?
            .is_some_and(|now| might(&now))
        {
            for (file, records, stage, reason) in tx.splits().mark_all_rejected(context.run).await?
            {
                files.push(format!(
                    "{file}: all its {records} records were rejected, the first at `{stage}`: \
                     {reason}; put that right and run again, which reads it anew"
                ));
            }
        }
        if files.is_empty() {
            return Ok(tx.commit().await?);
        }
        let reason = join([problems, &files].concat());
        tx.runs()
            .fail_run(context.run, &context.terms, &reason)
            .await?;
        tx.commit().await?;
        Err(context.stopped(reason))
    }
}
