//! Failures that code outside a job has seen, and that have no record.
//!
//! Code that tries again comes to the failed step before any other that has no record. So if another
//! begins first, the code has handled the failure, which is recorded and stands from then on.
//!
//! That holds only for a step that failed alone. The next step of a branch beside it looks the same as
//! a reaction, and there is no attempt to end, as there is [in a job](super::unsettled).

use parking_lot::Mutex;
use tokio::task::yield_now;

use super::{Error, Failures, Record, RecordKind, Scope, Step, payload, turn};

/// Those of one scope and its clones.
#[derive(Default)]
pub(super) struct Handled(Mutex<State>);

#[derive(Default)]
struct State {
    /// How many steps and gates have begun.
    begun: u64,
    /// How many of them have not ended.
    under_way: usize,
    /// Oldest first, and at most one for each step.
    failures: Vec<Failure>,
}

struct Failure {
    step: String,
    /// The steps around it. The outcome of any of them takes its place.
    within: Vec<String>,
    /// `None` if it did not fail alone, or is never to stand.
    record: Option<Record>,
}

/// Counts a step or a gate, until it is dropped.
pub(super) struct UnderWay<'a>(&'a Handled);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.0.lock().under_way -= 1;
    }
}

impl Handled {
    pub(super) fn enter(&self) -> UnderWay<'_> {
        let mut state = self.0.lock();
        state.begun += 1;
        state.under_way += 1;
        UnderWay(self)
    }

    pub(super) fn clear(&self) {
        self.0.lock().failures.clear();
    }

    /// Forgets the failures of `step` and of the steps within it.
    fn forget(&self, step: &str) {
        self.0.lock().failures.retain(|failure| {
            failure.step != step && failure.within.iter().all(|outer| outer != step)
        });
    }

    /// The step and record of the oldest failure that the beginning of `step` makes stand.
    fn due_before(&self, step: &str) -> Option<(String, Record)> {
        let failures = &mut self.0.lock().failures;
        let is_again = |failure: &Failure| {
            failure.step == step || failure.within.iter().any(|outer| outer == step)
        };
        if failures.iter().any(is_again) {
            // This is a new try, which may yet come back to the others.
            failures
                .iter_mut()
                .for_each(|failure| failure.record = None);
        }
        let due = |failure: &Failure| Some((failure.record.clone()?, failure.step.clone()));
        let (record, step) = failures.iter().find_map(due)?;
        Some((step, record))
    }
}

impl Scope {
    /// Notes that `step` has ended, and how it has failed, just before its caller learns of it.
    pub(super) async fn note_end_outside_job(&self, step: &Step, error: Option<&Error>) {
        self.handled.forget(&step.id);
        let may_stand = step.failures != Some(Failures::None);
        let is_open =
            |error: &&Error| !may_stand || !(error.is_permanent() || error.is_never_recorded());
        let Some(error) = error.filter(is_open) else {
            return;
        };
        let within = turn::enclosing(self);
        let (begun, under_way) = {
            let state = self.handled.0.lock();
            (state.begun, state.under_way)
        };
        // A branch beside it may not have been polled yet.
        yield_now().await;
        let record = self.failure_record(step, error.clone());
        let mut state = self.handled.0.lock();
        let is_alone = under_way == within.len() + 1 && state.begun == begun;
        state.failures.push(Failure {
            step: step.id.clone(),
            within,
            record: (is_alone && may_stand).then_some(record),
        });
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
