//! Sleeping without a worker.

use std::time::Duration;

use braidway_store::NewWait;

use crate::JobError;
use crate::job::Attempt;

impl Attempt {
    /// Sleeps until `time` has passed, by the database's clock, since the job first came here. The
    /// job holds no worker meanwhile, and afterwards it runs again from the start.
    ///
    /// This is a step, so a loop must put the iteration in its name. Return its error with `?`,
    /// since that is how the job is suspended.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the sleep may have begun.
    pub async fn sleep(&self, step: &str, time: Duration) -> Result<(), JobError> {
        let wait = NewWait {
            step,
            kind: "sleep",
            signal: None,
            limit: time,
        };
        let slept = self.wait(wait, |_, standing| {
            Box::pin(async move { Ok(standing.expired.then_some(())) })
        });
        slept.await
    }
}
