//! Failures that code outside a job has seen, and that have no record.
//!
//! Code that tries again comes to the failed step before any other that has no record. So if another
//! begins first, the code has handled the failure, which is recorded and stands from then on.
//!
//! That holds only for a step that failed alone. The next step of a branch beside it looks the same as
//! a reaction, and there is no attempt to end, as there is [in a job](super::job).

use parking_lot::Mutex;
use tokio::task::yield_now;

use super::Record;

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

    /// Notes that `step` has failed. If it did so alone, `record` gives what may come to stand.
    pub(super) async fn fail(
        &self,
        step: &str,
        within: Vec<String>,
        record: impl FnOnce() -> Option<Record>,
    ) {
        let (begun, under_way) = {
            let state = self.0.lock();
            (state.begun, state.under_way)
        };
        // A branch beside it may not have been polled yet.
        yield_now().await;
        let record = record();
        let mut state = self.0.lock();
        let is_alone = under_way == within.len() + 1 && state.begun == begun;
        state.failures.push(Failure {
            step: step.to_owned(),
            within,
            record: record.filter(|_| is_alone),
        });
    }

    /// Forgets the failures of `step` and of the steps within it.
    pub(super) fn forget(&self, step: &str) {
        self.0.lock().failures.retain(|failure| {
            failure.step != step && failure.within.iter().all(|outer| outer != step)
        });
    }

    /// The step and record of the oldest failure that the beginning of `step` makes stand.
    pub(super) fn due_before(&self, step: &str) -> Option<(String, Record)> {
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
