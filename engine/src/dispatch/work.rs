//! The way to an attempt's worker and back: middleware, work-begin hooks, the worker, work-end hooks.

use tokio::time::timeout;

use crate::JobError;
use crate::hook::{HOOK_LIMIT, Hook, contain};
use crate::job::{Attempt, Workers};

type Worked = Result<(), JobError>;

/// Each list is in the order in which it runs.
#[derive(Default)]
pub(crate) struct WorkHooks {
    pub(crate) middleware: Vec<Hook<(Attempt, NextWork), Worked>>,
    pub(crate) begin: Vec<Hook<Attempt, Worked>>,
    pub(crate) end: Vec<Hook<(Attempt, Worked), Worked>>,
}

/// The rest of an attempt: the inner middleware, the hooks and the worker.
#[derive(Debug)]
pub struct NextWork {
    attempt: Attempt,
    /// How much of the middleware has been entered.
    entered: usize,
}

impl NextWork {
    pub(super) fn new(attempt: Attempt) -> Self {
        Self {
            attempt,
            entered: 0,
        }
    }

    /// Runs it. A panic of the worker arrives as an error.
    pub async fn run(self) -> Result<(), JobError> {
        let attempt = &self.attempt;
        let hooks: &WorkHooks = attempt.engine().part();
        if let Some(middleware) = hooks.middleware.get(self.entered) {
            let next = Self {
                attempt: attempt.clone(),
                entered: self.entered + 1,
            };
            return middleware((attempt.clone(), next)).await;
        }
        for hook in &hooks.begin {
            let late = |_| format!("a work-begin hook was dropped after {HOOK_LIMIT:?}");
            (timeout(HOOK_LIMIT, hook(attempt.clone())).await).map_err(late)??;
        }

        let worker = attempt.engine().part::<Workers>().of(attempt.row());
        let worker = worker.expect("only kinds with a worker are claimed");
        let result = worker.prepare(attempt)?.await;
        let mut result = attempt.check_records(result.and_then(|()| attempt.check_steps()));
        attempt.state().succeeded = result.is_ok();

        for hook in &hooks.end {
            let before = result.clone();
            let run = async { hook((attempt.clone(), before)).await };
            result = contain("a work-end hook", run).await.unwrap_or(result);
        }
        result
    }
}
