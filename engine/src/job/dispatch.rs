//! From a claimed row to the report of its attempt.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{BatchHandler, Cancellation, Handler, Intake, Report};
use futures_util::future::BoxFuture;

use super::panic::catch;
use super::{Attempt, Timeout};
use crate::batch::Room;
use crate::extension::NextWork;
use crate::{Engine, JobRow};

/// An engine's workers, as the actors see them.
pub(crate) struct Dispatch(Engine, Option<Arc<Room>>);

impl Dispatch {
    pub(crate) fn new(engine: &Engine) -> Self {
        let gathers = !engine.config().workers.gathering.is_empty();
        Self(engine.clone(), gathers.then(Arc::default))
    }
}

impl Handler for Dispatch {
    fn work(&self, job: Arc<JobRow>, cancel: Cancellation) -> BoxFuture<'_, Report> {
        let attempt = Attempt::new(self.0.clone(), job, cancel);
        if let Some(room) = &self.1 {
            attempt.state().room = Some(room.clone());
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
        let own = || self.0.config().workers.of(job)?.timeout(job);
        let own = catch_unwind(AssertUnwindSafe(own)).ok().flatten();
        own.unwrap_or(Timeout::Default).on(&self.0)
    }

    fn retry_delay(&self, job: &JobRow, error: &str) -> Option<Duration> {
        self.0.config().workers.retry_delay(job, &error.into())
    }

    fn attach(&self, intake: Intake) {
        if let Some(room) = &self.1 {
            room.intake.get_or_init(|| intake);
        }
    }

    fn batch_handlers(&self) -> Vec<Arc<dyn BatchHandler>> {
        let workers = self.0.config().workers.transactional.iter();
        workers.map(|worker| worker.on(&self.0)).collect()
    }
}
