//! Planning the job that undoes a step. The store starts it, if it comes to that.

use std::collections::HashSet;

use braidway_store::{Access, NewJob, Session, StepOrder};

use super::store::JobStore;
use crate::job::{AnyJob, Prepared, name_parent};
use crate::replay::Error;

impl JobStore {
    /// Plans the compensation of a recorded `step`, unless an earlier attempt has.
    pub(crate) async fn plan_if_missing(
        &self,
        step: &str,
        position: StepOrder,
        job: AnyJob,
    ) -> Result<(), Error> {
        let read = || async {
            let mut session = self.engine.store().session(Access::Read).await?;
            let steps = session.workflows().compensated_steps(self.job).await;
            steps.map(HashSet::from_iter)
        };
        let planned = self.planned.get_or_try_init(read).await;
        match planned.map_err(Error::store)?.contains(step) {
            true => Ok(()),
            false => self.plan_alone(step, position, job).await,
        }
    }

    /// Plans the compensation of `step`, in a transaction of its own.
    pub(crate) async fn plan_alone(
        &self,
        step: &str,
        position: StepOrder,
        job: AnyJob,
    ) -> Result<(), Error> {
        let _writing = self.writing.lock().await;
        let mut session = self.begin_locked().await.map_err(Error::store)?;
        self.plan(&mut session, step, position, job).await?;
        session.commit().await.map_err(Error::store)
    }

    /// Plans the compensation of `step`, in a transaction that commits only if it can lock the job.
    pub(crate) async fn plan(
        &self,
        session: &mut Session<'_>,
        step: &str,
        position: StepOrder,
        job: AnyJob,
    ) -> Result<(), Error> {
        let mut job = self.rehearse(session, job).await?;
        name_parent(&mut job, self.job);
        let planned = session
            .workflows()
            .plan_compensation(self.job, step, position, job)
            .await;
        planned.map_err(Error::store)
    }

    /// What inserting `job` would write, once the insert extensions have had their say. The insert
    /// is made and undone, so a job that cannot be stored is refused now, and not when it is needed.
    pub(crate) async fn rehearse(
        &self,
        session: &mut Session<'_>,
        job: AnyJob,
    ) -> Result<NewJob, Error> {
        let job = self.engine.prepare(job);
        let job = job.map_err(|error| Error::invalid(error.to_string()).parking())?;
        let jobs = Prepared::date(vec![job], session)
            .await
            .map_err(Error::store)?;
        let mut written = None;
        let kept = &mut written;
        let insert = self.engine.extend_insert(jobs, |mut jobs| async move {
            let rows = session.begin().await?.jobs().insert(&jobs).await?;
            *kept = jobs.pop();
            Ok(rows)
        });
        insert.await.map_err(Error::store)?;
        written.ok_or_else(|| Error::store("insert middleware did not pass the job on"))
    }
}
