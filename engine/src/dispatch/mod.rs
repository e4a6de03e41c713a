//! From a claimed row to the report of its attempt.
//!
//! This is where workers, hooks, workflows and batches meet. Whatever a worker or a hook returns, no
//! attempt succeeds once a step has parked its job or a wait has suspended it.

mod complete;
mod work;

use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{BatchHandler, Cancellation, Handler, Intake, Report};
use futures_util::future::BoxFuture;

pub use self::work::NextWork;
pub(crate) use self::work::WorkHooks;
use crate::batch::{BatchWorkers, OpenBatches, TransactionalWorkers};
use crate::job::{Attempt, Workers, catch};
use crate::{Engine, JobRow};

/// An engine's workers, as the actors of one start see them.
pub(crate) struct Dispatch {
    engine: Engine,
    /// `None` unless the engine has a batch worker.
    batches: Option<Arc<OpenBatches>>,
}

impl Dispatch {
    pub(crate) fn new(engine: &Engine) -> Self {
        let gathers = !engine.part::<BatchWorkers>().is_empty();
        Self {
            engine: engine.clone(),
            batches: gathers.then(Arc::default),
        }
    }
}

impl Handler for Dispatch {
    fn work(&self, job: Arc<JobRow>, cancel: Cancellation) -> BoxFuture<'_, Report> {
        let attempt = Attempt::new(self.engine.clone(), job, cancel);
        if let Some(batches) = &self.batches {
            attempt.parts().get_or_init(|| batches.clone());
        }
        Box::pin(async move {
            let work = catch(NextWork::new(attempt.clone()).run());
            let ended = attempt.cancellation().enforce(work).await;
            let result = match ended {
                Ok(result) => result,
                Err(_) if attempt.state().succeeded => Ok(()),
                Err(why) => Err(why.into()),
            };
            // Again, since a hook or middleware may have replaced the worker's result.
            let result = attempt.check_records(result);
            attempt.end_workflow(&result);
            attempt.report(result).await
        })
    }

    fn timeout(&self, job: &JobRow) -> Option<Duration> {
        self.engine.part::<Workers>().timeout_of(job)
    }

    fn retry_delay(&self, job: &JobRow, error: &str) -> Option<Duration> {
        self.engine.retry_delay(job, &error.into())
    }

    fn attach(&self, intake: Intake) {
        if let Some(batches) = &self.batches {
            batches.intake.get_or_init(|| intake);
        }
    }

    fn batch_handlers(&self) -> Vec<Arc<dyn BatchHandler>> {
        let workers: &TransactionalWorkers = self.engine.part();
        workers.handlers(&self.engine)
    }
}
