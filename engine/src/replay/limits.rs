//! How much a step, and a job in all, may record.

use super::Error;
use crate::Builder;
use crate::bounds::require;

pub(super) const DEFAULT_RESULT_BYTES: usize = 4 * 1024 * 1024;
pub(super) const HIGHEST_RESULT_BYTES: usize = 256 * 1024 * 1024;

/// A scope and a key of this length fit together in an entry of a PostgreSQL index.
const MAX_ID_BYTES: usize = 1024;

/// Those of an engine's jobs.
pub(crate) struct StepLimits {
    pub(crate) step_bytes: usize,
    records: usize,
    bytes: usize,
}

impl Default for StepLimits {
    fn default() -> Self {
        Self {
            step_bytes: DEFAULT_RESULT_BYTES,
            records: 100_000,
            bytes: 64 * 1024 * 1024,
        }
    }
}

impl Builder {
    /// Sets how large one [step](crate::job::Attempt::step)'s outcome may be, as JSON: 4 MiB by
    /// default, and at most 256 MiB. A larger one parks its job until the limit is raised. It is
    /// recorded all the same, up to 256 MiB, so that its effect does not run again.
    pub fn max_step_bytes(mut self, bytes: usize) -> Self {
        self.part::<StepLimits>().step_bytes = bytes;
        self
    }

    /// Sets how many records one job's steps and gates may have, and their bytes with their ids:
    /// 100,000 and 64 MiB by default. An attempt keeps them all in memory. A job that would pass
    /// either limit is parked, once the steps that have run are recorded.
    pub fn max_step_history(mut self, records: usize, bytes: usize) -> Self {
        let limits: &mut StepLimits = self.part();
        (limits.records, limits.bytes) = (records, bytes);
        self
    }
}

impl StepLimits {
    pub(crate) fn check(&self) -> Result<(), crate::Error> {
        let what = || "each limit of `max_step_history`".to_owned();
        require(
            self.records > 0 && self.bytes > 0,
            what,
            "must be at least 1",
        )?;
        check_result_limit(self.step_bytes)
    }

    pub(super) fn check_history(&self, records: usize, bytes: usize) -> Result<(), Error> {
        let (size, unit, limit) = match (records > self.records, bytes > self.bytes) {
            (true, _) => (records, "records", self.records),
            (_, true) => (bytes, "bytes", self.bytes),
            _ => return Ok(()),
        };
        let problem = format!(
            "the job's history would reach {size} {unit}, over the limit of {limit}; \
             divide the work among jobs, or raise `max_step_history`"
        );
        Err(Error::invalid(problem).parking())
    }
}

pub(super) fn check_result_limit(bytes: usize) -> Result<(), crate::Error> {
    require(
        (1..=HIGHEST_RESULT_BYTES).contains(&bytes),
        || format!("the limit of {bytes} bytes for a step"),
        "must be from 1 byte to 256 MiB",
    )
}

pub(super) fn check_id(what: &str, id: &str) -> Result<(), Error> {
    let problem = match id.len() {
        _ if id.trim().is_empty() => "is blank".to_owned(),
        _ if id.contains('\0') => "contains a NUL character".to_owned(),
        ..=MAX_ID_BYTES => return Ok(()),
        bytes => format!("is {bytes} bytes long"),
    };
    let allowed = format!("give 1 to {MAX_ID_BYTES} bytes of text");
    Err(Error::invalid(format!("{what} {problem}; {allowed}")))
}

pub(super) fn check_size(payload: &[u8], limit: usize) -> Result<(), Error> {
    let size = payload.len();
    let remedy = match size {
        _ if size <= limit => return Ok(()),
        ..=HIGHEST_RESULT_BYTES => "raise `max_step_bytes`, or return a reference under a new id",
        _ => "return a reference",
    };
    let problem = format!("its outcome is {size} bytes, over the limit of {limit}; {remedy}");
    Err(Error::invalid(problem).parking())
}
