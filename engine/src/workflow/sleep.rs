//! Sleeping without a worker.

use std::time::Duration;

use braidway_store::NewWait;
use futures_util::future::BoxFuture;

use super::JobStore;
use super::wait::Terms;
use crate::job::Attempt;
use crate::replay::{Error, Record, Scope};
use crate::{BoxError, JobError};

impl Attempt {
    /// Sleeps until `time` has passed, by the database's clock, since the job first came here. The
    /// job holds no worker meanwhile, and afterwards it runs again from the start. A sleep of up to
    /// 100 ms usually passes in memory instead.
    ///
    /// This is a step, so a loop must put the iteration in its name. Return its error with `?`,
    /// since that is how the job is suspended.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the sleep may have begun.
    pub async fn sleep(&self, step: &str, time: Duration) -> Result<(), JobError> {
        let (scope, store) = self.scope_and_store();
        Ok(store.sleep(&scope, step, time).await?)
    }
}

fn sleep(step: &str, limit: Duration) -> NewWait<'_> {
    NewWait {
        step,
        kind: "sleep",
        signal: None,
        limit,
    }
}

impl JobStore {
    /// Boxed, since a step that is retried sleeps, and a sleep is a step.
    pub(crate) fn sleep<'a>(
        &'a self,
        scope: &'a Scope,
        step: &'a str,
        time: Duration,
    ) -> BoxFuture<'a, Result<(), Error>> {
        let terms = Terms {
            wait: sleep(step, time),
            rivals: &[],
            lapse: Some(()),
        };
        Box::pin(self.wait(scope, terms, |_, standing| {
            Box::pin(async move { Ok(standing.expired.then_some(())) })
        }))
    }

    /// Adds a record, and begins the sleep `step` in the same transaction.
    pub(crate) async fn record_and_sleep(
        &self,
        key: &str,
        record: &Record,
        step: &str,
        time: Duration,
    ) -> Result<(), BoxError> {
        let _writing = self.writing.lock().await;
        let mut session = self.begin_held().await?;
        session.reach_wait(self.job, sleep(step, time)).await?;
        match self.commit(session, key, record).await? {
            true => Ok(()),
            // The sleep was rolled back, so a suspension would have no end.
            false => Err(format!("`{key}` has a record already").into()),
        }
    }
}
