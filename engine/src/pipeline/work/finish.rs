//! The task that ends a run, or finds that its call can do no more for it.

use std::sync::Arc;

use braidway_store::{Access, RunStanding, RunState};

use super::listing::{Lister, Progress};
use super::{Ended, Worker};
use crate::Error;
use crate::pipeline::commit::failed;
use crate::pipeline::outage::{ask, through_outage};
use crate::pipeline::process::guarded_call;

/// The most files that an error names.
const NAMED: usize = 100;

/// Whether all that has been read has met its fate.
fn is_settled(standing: &RunStanding) -> bool {
    standing.run.account.held == 0 && !standing.has_retries && !standing.has_staged
}

fn is_complete(standing: &RunStanding) -> bool {
    is_settled(standing)
        && standing.run.listed
        && !standing.has_splits
        && standing.run.state == RunState::Running
}

/// Without a `lister`, the call reads no input.
pub(super) async fn conclude(worker: Arc<Worker>, lister: Option<Lister>) -> Result<Ended, Error> {
    let mut standing = worker.monitor.until(|_| true).await;
    while !worker.call.stopping.is_cancelled() {
        let listed = lister.as_ref().map(Lister::progress);
        let outcome = match &listed {
            Some(Progress::Done(outcome)) => Some(outcome),
            _ => None,
        };
        let sequence_has_work = match worker.plan().is_ordered(0) {
            true => standing.sequence_moves,
            false => standing.sequence_has_work,
        };
        let is_stuck = is_settled(&standing) && !sequence_has_work && !standing.side_has_work;
        let is_clean = outcome.is_some_and(|it| it.refusals.is_empty() && it.again.is_none());

        if standing.has_staged && standing.is_first {
            worker.publish().await?;
        } else if is_complete(&standing) && (is_clean || lister.is_none()) {
            let problems = through_outage(|| worker.finish()).await?;
            worker.monitor.touch();
            report(problems)?;
        } else if let Some(lister) = &lister
            && is_clean
            && is_stuck
            && !standing.has_splits
        {
            // Another call has begun a listing since this one's, and may never end it.
            lister.again();
        } else if lister.is_some() && (standing.side_failed || (is_stuck && outcome.is_some())) {
            let (context, mut problems) = (&worker.context, Vec::new());
            problems.extend(
                outcome
                    .into_iter()
                    .flat_map(|outcome| outcome.refusals.clone()),
            );
            problems.extend(ask!(context, Read, split_errors(context.run, NAMED + 1))?);
            if !problems.is_empty() && is_stuck {
                problems.extend(through_outage(|| worker.all_rejected()).await?);
            }
            return report(problems).map(|()| Ended::Exhausted);
        }
        let next = worker
            .call
            .stopping
            .run_until_cancelled(worker.monitor.after(&standing));
        standing = next.await.unwrap_or(standing);
    }
    Ok(Ended::Drained)
}

/// Fails with all these problems of the input, if there are any.
pub(super) fn report(mut problems: Vec<String>) -> Result<(), Error> {
    if problems.len() > NAMED {
        problems.truncate(NAMED);
        problems.push("and more".to_owned());
    }
    match problems.is_empty() {
        true => Ok(()),
        false => Err(Error::Source(problems.join(". ").into())),
    }
}

impl Worker {
    /// Finishes the run if it is still complete, unless it has these problems.
    async fn finish(&self) -> Result<Vec<String>, Error> {
        let (context, store) = (&self.context, self.context.store());
        let problems = self.all_rejected().await?;
        if !problems.is_empty() {
            return Ok(problems);
        }
        let mut tx = store.begin(Access::Write).await?;
        let mut session = store.join(&mut tx)?;
        session.lock_run(context.run).await?;
        let standing = session.run_standing(context.run, self.id).await?;
        drop(session);
        let Some(standing) = standing.filter(|it| is_complete(it) && it.run.terms == context.terms)
        else {
            tx.rollback().await?;
            return Ok(Vec::new());
        };
        for sink in &self.plan().sinks {
            let finished = guarded_call(sink.finish(&sink.context(context, false), &mut tx)).await;
            finished.map_err(|cause| failed(sink.name(), cause))?;
        }
        for finisher in &self.plan().finishers {
            let finished =
                guarded_call(async { finisher(&mut tx, standing.run.account).await }).await;
            finished.map_err(|cause| failed("on_finish", cause))?;
        }
        store.join(&mut tx)?.finish_run(context.run).await?;
        tx.commit().await?;
        Ok(Vec::new())
    }

    /// Marks the files whose records have all been rejected, and says so of each.
    ///
    /// That fails the run in the same transaction, so that no other worker finishes it.
    async fn all_rejected(&self) -> Result<Vec<String>, Error> {
        let context = &self.context;
        let might = |it: &RunStanding| {
            is_settled(it) && it.run.account.rejected > 0 && it.run.reject_limit < 1.0
        };
        if !might(&*self.monitor.until(|_| true).await) {
            return Ok(Vec::new());
        }
        let mut tx = context.store().atomic(None, Access::Write).await?;
        tx.lock_run(context.run).await?;
        let mut problems = Vec::new();
        if tx
            .run_standing(context.run, self.id)
            .await?
            .is_some_and(|now| might(&now))
        {
            for (file, records, stage, reason) in tx.mark_all_rejected(context.run).await? {
                problems.push(format!(
                    "{file}: all its {records} records were rejected, the first at `{stage}`: \
                     {reason}; put that right and run again, which reads it anew"
                ));
            }
        }
        if let Some(first) = problems.first() {
            tx.fail_run(context.run, &context.terms, first).await?;
        }
        tx.commit().await?;
        Ok(problems)
    }
}
