//! The verbs behind the kit with which applications test their jobs.

use std::time::Duration;

use crate::session::Link;
use crate::{Error, JobId, JobRow, MAX_DELAY, Session};

impl Session<'_> {
    /// Starts an attempt at one job, if it waits and its time has come, whatever its queue.
    pub async fn claim_job(&mut self, owner: &str, id: JobId) -> Result<Option<JobRow>, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.claim_job(owner, id).await)?.pop())
    }

    /// Moves the time of every waiting job and of its waits earlier, and returns the queue of each.
    pub async fn bring_forward(&mut self, by: Duration) -> Result<Vec<String>, Error> {
        let by = by.min(MAX_DELAY).as_secs_f64();
        self.bring_waits_forward(by).await?;
        Ok(on_database!(&mut self.link, Link(link) => link.bring_forward(by).await)?)
    }
}
