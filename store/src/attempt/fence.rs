//! What keeps a superseded attempt from writing.

use jiff::Timestamp;

use crate::dialect::Dialect;
use crate::job::Address;
use crate::{JobId, JobRow, Query};

/// What tells one attempt at a job from every other. The number alone does not: an interrupted
/// attempt gives its number back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub(crate) job: JobId,
    pub(crate) owner: String,
    pub(crate) attempt: u16,
    pub(crate) attempted_at: Timestamp,
    pub(crate) address: Address,
}

impl Fence {
    /// The fence of the attempt for which `job` was claimed.
    pub fn of(job: &JobRow) -> Self {
        Self {
            job: job.id,
            owner: job.attempted_by.last().cloned().unwrap_or_default(),
            attempt: job.attempt,
            attempted_at: job.attempted_at.unwrap_or_default(),
            address: job.address,
        }
    }

    /// Binds the parameters of [`Dialect::fenced`].
    pub(super) fn bind<'a>(&self, query: Query<'a>) -> Query<'a> {
        let query = query.bind(self.attempted_at.to_string()).bind(self.job.0);
        query.bind(&*self.owner).bind(i32::from(self.attempt))
    }
}

impl Dialect {
    /// The condition that a job's latest attempt is that of the fence in `$1` to `$4`.
    pub(super) fn fenced(&self) -> String {
        let (owner, time) = (self.owner(), self.time("$1"));
        format!("id = $2 AND {owner} = $3 AND attempt = $4 AND attempted_at = {time}")
    }
}
