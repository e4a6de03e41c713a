//! Recording a failure before anything new begins, so that no record can depend on a failure that a
//! later try would not see.
//!
//! The rules outside a job are in `handled.rs`, and those in one are in `job/unsettled.rs`.

use super::job::{Failure, JobSteps, joined_id};
use super::{Error, Failures, RecordKind, Scope, Step, payload};
use crate::job::JobErrorKind;

impl Scope {
    /// Notes that `step` has ended, and how it has failed, just before the worker learns of it.
    pub(super) async fn note_end(&self, step: &Step, error: Option<&Error>) {
        let Some(job) = &self.job else {
            return self.note_end_outside_job(step, error).await;
        };
        job.unsettled.forget(&step.id);
        let Some(error) = error else {
            return;
        };
        let suspends =
            (error.origin()).is_some_and(|origin| origin.kind() == JobErrorKind::Suspend);
        if suspends || self.token.is_cancelled() {
            return;
        }
        let stands = job.store.knows(&step.id);
        let record = match error.code() {
            _ if stands => None,
            Error::STORE | Error::CANCELED => None,
            _ if error.is_never_recorded() || step.failures == Some(Failures::None) => return,
            _ => Some(self.failure_record(step, error.clone())),
        };
        let within = self.turns.enclosing();
        let joined = !stands && job.store.knows(&joined_id(&step.id));
        let _delivery = job.unsettled.defer(within.clone(), joined);
        job.activity.defer_failure(self.token.cancelled()).await;
        if stands {
            return;
        }
        // A second caller of the step may have recorded another outcome meanwhile.
        let record = record.filter(|_| !job.store.knows(&step.id));
        job.unsettled.fail(&step.id, within, error.clone(), record);
    }

    /// Keeps a new step from beginning while a failure beside it is deferred.
    pub(super) async fn await_failures(&self, job: &JobSteps) -> Result<(), Error> {
        while let Some(delivered) = job.unsettled.ahead(&self.turns) {
            let _aside = job.activity.step_aside();
            delivered.cancelled().await;
        }
        match job.activity.is_suspended() {
            true => Err(self.suspend().await),
            false => self.check_usable(),
        }
    }

    /// Makes the failures that the worker has seen stand, before it goes on to something new, or
    /// tries a failed step `again`.
    pub(crate) async fn settle_failures(&self, job: &JobSteps, again: bool) -> Result<(), Error> {
        while let Some(failure) = job.unsettled.due(again) {
            if let Err(error) = self.settle(job, &failure).await {
                job.store.stop(&error);
                self.turns.spoil(&error);
                return Err(error);
            }
            job.unsettled.settled(&failure.step);
        }
        Ok(())
    }

    async fn settle(&self, job: &JobSteps, failure: &Failure) -> Result<(), Error> {
        let Failure { step, error, .. } = failure;
        let note = joined_id(step);
        let is_doubtful =
            !failure.beside.is_empty() && job.has_attempts_left && !job.store.knows(&note);
        self.check_usable()?;
        let Some(record) = &failure.record else {
            return Err(error.clone());
        };
        if is_doubtful {
            // The code keeps the effects around the new step from recording it as their own.
            let ending = Error::new(Error::CANCELED, error.message()).with("stepId", step.as_str());
            let origin = error.origin().cloned();
            let ending = ending.acting_as(origin.unwrap_or_else(|| error.clone().into()));
            job.store.stop(&ending);
            self.try_add(&note, record).await?;
            return Err(ending);
        }
        if self.try_add(step, record).await? || !failure.abandoned {
            return Ok(());
        }
        let standing = self.winner(step, RecordKind::Effect).await?;
        let standing = payload::failure(&standing.payload);
        match standing.is_some_and(|error| error.code() == Error::ABANDONED) {
            true => Ok(()),
            false => Err(Error::store(format!(
                "`{step}` was dropped as its outcome was being recorded or read; the next attempt is given it"
            ))),
        }
    }

    async fn note_end_outside_job(&self, step: &Step, error: Option<&Error>) {
        self.handled.forget(&step.id);
        let may_stand = step.failures != Some(Failures::None);
        let is_open =
            |error: &&Error| !may_stand || !(error.is_permanent() || error.is_never_recorded());
        let Some(error) = error.filter(is_open) else {
            return;
        };
        let record = || may_stand.then(|| self.failure_record(step, error.clone()));
        let within = self.turns.enclosing();
        self.handled.fail(&step.id, within, record).await;
    }

    /// Makes the failures that the code has handled stand, before `step` begins.
    pub(super) async fn settle_handled(&self, step: &str) -> Result<(), Error> {
        while let Some((failed, record)) = self.handled.due_before(step) {
            let stands = self.try_add(&failed, &record).await? || {
                let first = self.winner(&failed, RecordKind::Effect).await?;
                payload::failure(&first.payload).is_some()
            };
            self.handled.forget(&failed);
            if !stands {
                return Err(Error::store(format!(
                    "`{failed}` failed here, but another caller has recorded its success; try the \
                     work again"
                )));
            }
        }
        Ok(())
    }
}
