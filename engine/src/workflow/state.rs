//! What an attempt has once it has asked for its scope. One that never does pays nothing.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::job::Attempt;
use crate::replay::{Context, Error, JobSteps, Measure, Replay, Scope, StepLimits};
use crate::{JobError, JobRow};

/// The key of a job's metadata that says how often it has continued as new.
pub(super) const CONTINUED: &str = "braidway:continued";

/// How often `job` has continued as new. Other jobs are spared the parsing.
pub(super) fn round(job: &JobRow) -> u64 {
    let read = || serde_json::from_str::<Value>(&job.metadata).ok()?[CONTINUED].as_u64();
    job.metadata
        .contains(CONTINUED)
        .then(read)
        .flatten()
        .unwrap_or(0)
}

struct Workflow {
    scope: Scope,
    steps: Arc<JobSteps>,
    /// Taken when the attempt ends.
    measure: Mutex<Option<Measure>>,
}

impl Workflow {
    fn new(attempt: &Attempt) -> Self {
        let (row, steps) = (attempt.row(), Arc::new(JobSteps::new(attempt)));
        // Another database has the same ids, and may send its idempotency keys to the same service.
        let name = format!("job-{}-{}", row.id, row.created_at.as_millisecond());
        let name = match round(row) {
            0 => name,
            round => format!("{name}-{round}"),
        };
        let run = row.attempted_at.unwrap_or_default().to_string();
        let context = Context::new(&row.kind, &name, &run, &row.queue);
        let limit = attempt.engine().part::<StepLimits>().step_bytes;
        let replay = Replay::shared(steps.store.clone()).max_step_bytes(limit);
        Self {
            measure: Mutex::new(Some(Measure::start(&context))),
            scope: Scope::new(replay, &name, Some(steps.clone()))
                .with_token(attempt.cancellation().token().child_token())
                .with_context(context),
            steps,
        }
    }
}

impl Attempt {
    pub(super) fn workflow(&self) -> (&Scope, &JobSteps) {
        let Workflow { scope, steps, .. } = self.parts().get_or_init(|| Workflow::new(self));
        (scope, steps)
    }

    /// The result that stands in place of `result`, by [`JobSteps::check`].
    pub(crate) fn check_records(&self, result: Result<(), JobError>) -> Result<(), JobError> {
        match self.parts().get::<Workflow>() {
            Some(workflow) => workflow.steps.check(result),
            None => result,
        }
    }

    /// Counts the end of an attempt that used steps.
    pub(crate) fn end_workflow(&self, result: &Result<(), JobError>) {
        let workflow = self.parts().get::<Workflow>();
        if let Some(measure) = workflow.and_then(|workflow| workflow.measure.lock().take()) {
            measure.end(result.clone().err().map(Error::returned).as_ref());
        }
    }
}
