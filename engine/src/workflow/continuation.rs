//! Beginning a job again, with new arguments and no history.

use braidway_store::UNIQUE_UNTIL;
use serde_json::{Map, Value};

use super::state::{CONTINUED, round};
use crate::job::AnyJob;
use crate::replay::{Error, JobStore};
use crate::{Job, JobArgs, JobError};

impl<A: JobArgs> Job<A> {
    /// Begins this job again with `args` and an empty history, so that an endless loop stays cheap.
    /// Return the error that this gives.
    ///
    /// The job keeps its id, options, unique key, parents and unreceived signals. Its steps get new
    /// idempotency keys, and the compensations of those so far are forgotten. Its resumable steps
    /// begin again too. Steps that are under way beside this finish first.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use braidway::{Job, JobArgs, JobError};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Bill { month: u32 }
    /// # impl JobArgs for Bill { const KIND: &'static str = "bill"; }
    /// # async fn charge(month: u32) -> std::io::Result<()> { Ok(()) }
    /// async fn bill(job: Job<Bill>) -> Result<(), JobError> {
    ///     let month = job.args.month;
    ///     job.step("charge", || charge(month)).await?;
    ///     job.sleep("rest", Duration::from_secs(30 * 24 * 60 * 60)).await?;
    ///     Err(job.continue_as_new(Bill { month: month + 1 }).await)
    /// }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the arguments and the history have both changed, or neither has.
    pub fn continue_as_new(&self, args: A) -> impl Future<Output = JobError> + Send + use<A> {
        let (next, round) = (AnyJob::new(args), round(self.row()) + 1);
        let attempt = self.attempt.clone();
        async move {
            let (scope, steps) = attempt.workflow();
            let store = &steps.store;
            let work = scope.track(async {
                scope.check_usable()?;
                scope.settle_failures(steps, false).await?;
                let suspension = scope.suspend().await;
                if let Some(ended) = store.ended() {
                    // Steps may still be under way, and would record into the new history.
                    return Ok(Error::returned(ended));
                }
                let mut keys = attempt.erasure_of_progress();
                keys.insert(CONTINUED.to_owned(), round.into());
                // The commit may land unheard, and the row then knows best.
                attempt.forget_progress();
                store.start_afresh(next, keys).await?;
                Ok(suspension)
            });
            let (Ok(error) | Err(error)) = work.await;
            store.stop(&error);
            error.into()
        }
    }
}

impl JobStore {
    /// Gives the job the arguments of `next`, and sets `own` keys in its metadata.
    async fn start_afresh(&self, next: AnyJob, own: Map<String, Value>) -> Result<(), Error> {
        let _writing = self.writing.lock().await;
        let mut session = self.begin_locked().await.map_err(Error::store)?;
        let next = self.rehearse(&mut session, next).await?;
        // An insert extension may have noted there how to read the arguments.
        let mut keys: Map<String, Value> =
            serde_json::from_str(&next.metadata).map_err(Error::store)?;
        // The job keeps its unique key, and so that key's period.
        keys.remove(UNIQUE_UNTIL);
        keys.extend(own);
        let write = async move {
            if let Some(row) = session.jobs().lock_job(self.job).await? {
                session.jobs().update_job(row, &keys).await?;
            }
            session.jobs().replace_args(self.job, next.args).await?;
            session.workflows().start_afresh(self.job).await?;
            session.commit().await
        };
        write.await.map_err(Error::store)
    }
}
