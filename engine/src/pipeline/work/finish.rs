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
use crate::source::split_id;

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

/// How the reading of one source stands.
struct SourceProgress {
    is_ordered: bool,
    /// Whether this call has any of its splits to wait for.
    has_work: bool,
    has_failed: bool,
    side_failed: bool,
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
        let sources = Vec::from_iter(worker.judge_sources(&status));
        let is_stuck = is_settled(&status)
            && !sources.iter().any(|source| source.has_work)
            && time::is_at_rest(&worker, lister.as_ref(), &status).await?;
        let is_watching = outcome.is_none() && lister.as_ref().is_some_and(Lister::is_watching);
        let has_errors = status.sources.iter().any(|source| source.has_errors);
        let has_failed = sources.iter().any(|source| source.has_failed);
        failures = if has_errors { failures } else { 0 };
        let latest = lister.as_ref().and_then(Lister::outcome);
        let is_lost = (0..).zip(&sources).any(|(number, source)| {
            // What cannot be read holds up all that a watch will find, or only itself.
            let holds_up = source.has_failed && source.is_ordered && failures >= TRIES;
            // The other side of a join may never end, and would wait for this one in silence.
            let is_incomplete = latest.as_ref().is_some_and(|it| {
                let is_refused = it.refusing.contains(&number) && !it.watched.contains(&number);
                is_refused || (source.has_failed && !is_watching)
            });
            source.side_failed
                || holds_up
                || (sources.len() > 1 && is_incomplete && !source.has_work)
        });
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
            let listed = if sources.len() > 1 { &latest } else { &outcome };
            let mut problems = listed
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
            if !problems.is_empty() || !has_failed {
                return report(problems).map(|()| Ended::Exhausted);
            }
        } else if is_watching && has_failed {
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
    fn judge_sources(&self, status: &RunStatus) -> impl Iterator<Item = SourceProgress> {
        (self.plan().sources().zip(&status.sources)).map(|((segment, _), splits)| {
            let is_ordered = self.plan().is_ordered(segment);
            let sequence_has_work = match is_ordered {
                true => splits.sequence_moves,
                false => splits.sequence_has_work,
            };
            // A worker that waits for more never lets go of an idle split.
            let side_has_work = match self.call.until_idle {
                true => splits.side_claimed || splits.side_free > 0,
                false => splits.side_has_work,
            };
            SourceProgress {
                is_ordered,
                has_work: sequence_has_work || side_has_work,
                has_failed: splits.has_failed,
                side_failed: splits.side_failed,
            }
        })
    }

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
                let file = split_id(&file);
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
