//! The life of one step: take its turn, look for its record, run its effect, write the outcome.
//!
//! The first record of a step stands, and every caller is answered from it.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::MAX_DELAY;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::field::{Empty, display};
use tracing::{Instrument, Span};

use super::abandon::Watch;
use super::job::JobSteps;
use super::limits::{HIGHEST_RESULT_BYTES, check_id, check_size};
use super::payload::{self, Outcome};
use super::retry::{failure_id, pause_id};
use super::turn::Turn;
use super::{Decision, Effect, Error, Failures, Record, RecordKind, Scope, Step};
use crate::job::{AnyJob, catch};
use crate::{JobError, json};

/// A step that has its turn, and has no record.
pub(super) struct Capture<'a> {
    pub(super) scope: &'a Scope,
    pub(super) step: Arc<Step>,
    turn: Turn,
    /// How often it has failed under its own retries.
    pub(super) failures: u32,
    span: Span,
    /// That of the gate, if this is the effect of one.
    outer: Span,
}

impl Scope {
    /// Replays `step` if it can, and otherwise leaves it to `perform`.
    pub(super) async fn capture<'a, T: DeserializeOwned, Fut: Future<Output = Outcome<T>>>(
        &'a self,
        step: Step,
        perform: impl FnOnce(Capture<'a>) -> Fut,
    ) -> Outcome<T> {
        self.capture_in(Span::none(), step, perform).await
    }

    pub(super) async fn capture_in<'a, T: DeserializeOwned, Fut: Future<Output = Outcome<T>>>(
        &'a self,
        outer: Span,
        step: Step,
        perform: impl FnOnce(Capture<'a>) -> Fut,
    ) -> Outcome<T> {
        let decision = step.decision.clone();
        let span = tracing::info_span!(
            "deterministic.effect.capture",
            scope = self.name(),
            effect_id = step.id,
            change_id = decision.as_ref().map(|decision| &*decision.change),
            version = decision.as_ref().map(|decision| decision.version),
            is_new = decision.as_ref().map(|decision| decision.is_new),
            replayed = Empty,
            recorded_at = Empty,
            error.code = Empty,
        );
        let (id, step) = (step.id.clone(), Arc::new(step));
        let noted = async {
            let mut watch = Watch::new(self, &step);
            let work = async {
                check_id("a step's id", &step.id)?;
                self.check_usable()?;
                if self.job.is_none() && (step.retry.is_some() || step.compensation.is_some()) {
                    let problem =
                        "only a job's step can have retries or a compensation; run it in a job";
                    return Err(Error::invalid(problem));
                }
                let is_late = (self.job.as_ref())
                    .is_some_and(|job| job.unsettled.ahead(&self.turns).is_some());
                let capture = Capture {
                    scope: self,
                    turn: self.take_turn(&step.id).await?,
                    step: step.clone(),
                    failures: 0,
                    span: span.clone(),
                    outer,
                };
                if let Some(context) = &self.context {
                    context.tick();
                }
                watch.look_up();
                if let Some(record) = self.get(&id, RecordKind::Effect).await? {
                    watch.found();
                    if let Some(job) = &self.job {
                        capture.revisit(job, &record, &mut watch).await?;
                    }
                    return capture.replay(&record);
                }
                capture.check_may_begin()?;
                if let Some(job) = &self.job {
                    // To call a failed step again is not to act on its failure.
                    let again = job.unsettled.forget(&id);
                    job.unsettled.begin(&id);
                    self.settle_failures(job, again).await?;
                    if is_late {
                        self.await_failures(job).await?;
                        capture.check_may_begin()?;
                    }
                } else {
                    self.settle_handled(&id).await?;
                }
                // Boxed, so that nested steps do not multiply the size of their caller's future.
                Box::pin(perform(capture)).await
            };
            let outcome = Box::pin(work).await;
            watch.end();
            let error = outcome.as_ref().err().cloned();
            self.note_end(&step, error.as_ref()).await;
            watch.finish();
            outcome
        };
        self.track(noted)
            .instrument(span.clone())
            .await
            .map_err(|error| {
                span.record("error.code", error.code());
                let error = error.about(decision.iter().flat_map(Decision::facts));
                let named = check_id("", &id).is_ok().then(|| ("stepId", id.into()));
                self.report(error.about(named))
            })
    }
}

impl Capture<'_> {
    pub(super) fn id(&self) -> &str {
        &self.step.id
    }

    pub(super) fn compensation(&self) -> Option<AnyJob> {
        self.step.compensation.as_deref().cloned()
    }

    pub(super) fn effect(&self) -> Effect {
        Effect {
            scope: self.scope.name().to_owned(),
            id: self.step.id.clone(),
            token: self.scope.token.child_token(),
        }
    }

    /// Does what a job's recorded step needs before it is replayed.
    async fn revisit(
        &self,
        job: &JobSteps,
        record: &Record,
        watch: &mut Watch<'_>,
    ) -> Result<(), Error> {
        let failure = payload::failure(&record.payload);
        let position = job.store.note_replay(self.id());
        // The code that ran the step may have named none.
        if let Some(compensation) = self.compensation()
            && !(self.step.transactional && failure.is_some())
        {
            Box::pin(job.store.plan_if_missing(self.id(), position, compensation)).await?;
        }
        match failure {
            Some(failure) => watch.replay(job, &failure).await,
            None => Ok(()),
        }
    }

    fn check_may_begin(&self) -> Result<(), Error> {
        let Scope { token, job, .. } = self.scope;
        if token.is_cancelled() {
            let error = Error::new(Error::CANCELED, "cancelled before it began");
            let error = error.with_token(token.clone());
            return Err(match job.as_ref().and_then(|job| job.store.ended()) {
                Some(origin) => error.acting_as(origin),
                None => error,
            });
        }
        job.as_ref().map_or(Ok(()), |job| job.store.check_may_run())
    }

    /// Runs the effect, and makes an [`Error`] of whatever goes wrong in it.
    pub(super) async fn run<T, E: Into<JobError>>(
        &self,
        transactional: bool,
        effect: impl Future<Output = Result<T, E>>,
    ) -> Outcome<T> {
        self.note("replayed", false);
        let effect = async { Ok(effect.await.map_err(Error::returned)) };
        let caught = async { (catch(effect).await).unwrap_or_else(|e| Err(Error::returned(e))) };
        let outcome = self.turn.enter(transactional, caught).await;
        outcome.map_err(|error| match &self.scope.token {
            token if token.is_cancelled() => error.canceled_by(token),
            _ => error,
        })
    }

    /// Records `outcome` if it is final, and gives the outcome that stands.
    pub(super) async fn keep<T: Serialize + DeserializeOwned>(
        &self,
        outcome: Outcome<T>,
    ) -> Outcome<T> {
        let (scope, step) = (self.scope, &self.step);
        let pause = step.retry.and_then(|retry| retry.pause(self.failures));
        let outcome = match (outcome, &scope.job, pause) {
            (Err(error), Some(job), Some(pause))
                if !error.is_permanent() && !error.is_never_recorded() =>
            {
                return Err(self.retry_later(job, error, pause).await);
            }
            (outcome, ..) => outcome,
        };
        // The effect has happened, so even an outcome that is over the limit is recorded.
        let (record, outcome) = self.record_within(HIGHEST_RESULT_BYTES, outcome)?;
        let added = scope.try_add(self.id(), &record).await;
        check_size(&record.payload, scope.replay.max_result_bytes)?;
        self.conclude(added?, &record, outcome).await
    }

    /// Records a failure, begins the pause after it, and gives the job's suspension.
    async fn retry_later(&self, job: &JobSteps, error: Error, pause: Duration) -> Error {
        let pause = error.origin().and_then(JobError::delay).unwrap_or(pause);
        let number = self.failures + 1;
        let (failure, sleep) = (failure_id(self.id(), number), pause_id(self.id(), number));
        let record = self.scope.failure_record(&self.step, error);
        let store = &job.store;
        match (store.record_and_sleep(&failure, &record, &sleep, pause.min(MAX_DELAY))).await {
            Ok(()) => self.scope.suspend().await,
            Err(error) => Error::store(error),
        }
    }

    /// The record of `outcome`, and what replaying it gives, for an effect that is rolled back if this
    /// fails. It does so with an error that is not final.
    pub(super) fn prepare<T: Serialize + DeserializeOwned>(
        &self,
        outcome: Outcome<T>,
    ) -> Result<(Record, Outcome<T>), Error> {
        self.record_within(self.scope.replay.max_result_bytes, outcome)
    }

    fn record_within<T: Serialize + DeserializeOwned>(
        &self,
        limit: usize,
        outcome: Outcome<T>,
    ) -> Result<(Record, Outcome<T>), Error> {
        let outcome = match outcome {
            Err(error) if !self.is_final(&error) => return Err(error),
            outcome => outcome,
        };
        let unfit = |problem: String| {
            let remedy = "return a type that comes back from JSON as it went in";
            Error::new(Error::REPLAY, format!("its value {problem}; {remedy}")).parking()
        };
        let bytes =
            payload::write(&outcome, &self.step).map_err(|error| unfit(json::unwritable(error)))?;
        check_size(&bytes, limit)?;
        let replayed = payload::read(&bytes, &self.step).map_err(|error| {
            let reason = error.message().rsplit_once(';').unwrap_or_default().0;
            unfit(format!("cannot be read back, since {reason}"))
        })?;
        if let Ok(value) = &outcome {
            payload::check(value, &bytes)
                .map_err(|problem| Error::new(Error::REPLAY, problem).parking())?;
        }
        let version = self.step.version();
        let record = self.scope.record(RecordKind::Effect, version, &bytes);
        Ok((record, replayed))
    }

    /// Gives our outcome if its record was added, and otherwise that of whoever was first.
    pub(super) async fn conclude<T: DeserializeOwned>(
        &self,
        added: bool,
        record: &Record,
        outcome: Outcome<T>,
    ) -> Outcome<T> {
        if added {
            self.span.record("recorded_at", display(record.recorded_at));
            return outcome;
        }
        let first = self.scope.winner(self.id(), RecordKind::Effect).await?;
        self.replay(&first)
    }

    fn replay<T: DeserializeOwned>(&self, record: &Record) -> Outcome<T> {
        self.span.record("recorded_at", display(record.recorded_at));
        check_size(&record.payload, self.scope.replay.max_result_bytes)?;
        let outcome = payload::read(&record.payload, &self.step)?;
        self.note("replayed", true);
        if let Some(context) = &self.scope.context {
            context.count_replay();
        }
        outcome
    }

    fn is_final(&self, error: &Error) -> bool {
        let chosen = match self.step.failures.unwrap_or_default() {
            Failures::Permanent => error.is_permanent() || self.step.retry.is_some(),
            Failures::All => true,
            Failures::None => false,
        };
        chosen && !error.is_never_recorded()
    }

    fn note(&self, field: &str, value: bool) {
        self.span.record(field, value);
        self.outer.record(field, value);
    }
}
