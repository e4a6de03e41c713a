//! The ids by which one subject refers to the rows of another.

use std::fmt;

use crate::json::to_json;
use crate::random::new_token;

/// The id of a job, which its database never reuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub i64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Ids as a parameter, for [`among_ids`](crate::dialect::Dialect::among_ids).
pub(crate) fn id_list(jobs: &[JobId]) -> String {
    to_json(&Vec::from_iter(jobs.iter().map(|job| job.0)))
}

/// The id of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub i64);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The id of one call's work on a run, or of a stage that takes permits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerId(pub(crate) i64);

impl WorkerId {
    /// One that no other worker has.
    pub fn random() -> Self {
        Self(new_token())
    }
}
