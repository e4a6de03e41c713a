//! Sleeping, what an attempt's other waits share, and reading a job's waits from outside.

use std::fmt::Display;
use std::time::Duration;

use braidway_store::{Session, Wait, WaitStatus};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::job::Attempt;
use crate::replay::{Error, Look, Terms};
use crate::{Engine, JobError, JobId, Operation};

/// A value that is recorded as it came, and given its type afterwards.
pub(super) type Json = Box<RawValue>;

impl Attempt {
    /// Sleeps until `time` has passed, by the database's clock, since the job first came here. The
    /// job uses no worker meanwhile, and afterwards it runs again from the start. A sleep of up to
    /// 100 ms usually passes in memory instead.
    ///
    /// This is a step, so a loop must put the iteration in its name. Return its error with `?`,
    /// since that is how the job is suspended.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the sleep may have begun.
    pub async fn sleep(&self, step: &str, time: Duration) -> Result<(), JobError> {
        let (scope, steps) = self.workflow();
        Ok(steps.sleep(scope, step, time).await?)
    }

    /// Gives the recorded outcome of a wait, or records the one that `look` finds, or suspends.
    pub(super) async fn wait<'a, T: Serialize + DeserializeOwned>(
        &'a self,
        terms: Terms<'a, T>,
        look: impl for<'s> FnOnce(&'s mut Session<'a>, WaitStatus) -> Look<'s, T>,
    ) -> Result<T, JobError> {
        let (scope, steps) = self.workflow();
        Ok(steps.wait(scope, terms, look).await?)
    }

    /// Reads `json`, which `step` was given from outside. If it is not a `T`, the job is parked.
    pub(super) fn decode<T: DeserializeOwned>(
        &self,
        step: &str,
        what: impl Display,
        json: &str,
    ) -> Result<T, JobError> {
        serde_json::from_str(json).map_err(|error| {
            let wanted = std::any::type_name::<T>();
            let problem = format!(
                "{what} does not fit `{wanted}`: {error}; put that right, and retry the job"
            );
            self.park(step, problem)
        })
    }

    /// Parks the job, since what `step` was given does not fit the code.
    pub(super) fn park(&self, step: &str, problem: String) -> JobError {
        let error = Error::new(Error::REPLAY, problem).with("stepId", step);
        self.scope().report(error.parking()).into()
    }
}

impl Engine {
    /// Reads what a job is waiting for, sorted by step. A finished job waits for nothing.
    pub fn waits(&self, id: JobId) -> Operation<'_, Vec<Wait>> {
        self.read(Ok(id), |session, id| {
            Box::pin(async move {
                let waits = session.workflows().waits(id).await?;
                if waits.is_empty() && session.jobs().job(id).await?.is_none() {
                    return Err(crate::Error::JobNotFound(id));
                }
                Ok(waits)
            })
        })
    }
}
