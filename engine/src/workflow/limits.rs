//! How much one job may record.

use crate::replay::{self, DEFAULT_RESULT_BYTES, check_result_limit};
use crate::{Builder, Error};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(super) step_bytes: usize,
    records: usize,
    bytes: usize,
}

impl Default for Limits {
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
    /// default, and at most 256 MiB. A larger one parks its job until the limit is raised. It is recorded
    /// all the same, up to 256 MiB, so that its effect does not run again.
    pub fn max_step_bytes(mut self, bytes: usize) -> Self {
        self.workers.steps.step_bytes = bytes;
        self
    }

    /// Sets how many records one job's steps and gates may have, and their bytes with their ids:
    /// 100,000 and 64 MiB by default. An attempt holds them all in memory. A job that would pass
    /// either limit is parked, once the steps that have run are recorded.
    pub fn max_step_history(mut self, records: usize, bytes: usize) -> Self {
        (self.workers.steps.records, self.workers.steps.bytes) = (records, bytes);
        self
    }
}

impl Limits {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.records == 0 || self.bytes == 0 {
            return Err(Error::invalid(
                "each limit of `max_step_history`",
                "must be at least 1",
            ));
        }
        check_result_limit(self.step_bytes)
    }

    pub(super) fn check_history(&self, records: usize, bytes: usize) -> Result<(), replay::Error> {
        let (size, unit, limit) = match (records > self.records, bytes > self.bytes) {
            (true, _) => (records, "records", self.records),
            (_, true) => (bytes, "bytes", self.bytes),
            _ => return Ok(()),
        };
        let problem = format!(
            "the job's history would reach {size} {unit}, over the limit of {limit}; \
             divide the work among jobs, or raise `max_step_history`"
        );
        Err(replay::Error::invalid(problem).parking())
    }
}
