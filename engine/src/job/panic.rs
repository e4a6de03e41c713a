//! Where a panic in a job's code becomes its error: in a worker, in middleware, in a step or a gate.

use braidway_actors::catch_panic;
use futures_util::FutureExt;

use crate::JobError;

/// Runs `work`, and makes a panic in it an error.
pub(crate) fn catch<T>(
    work: impl Future<Output = Result<T, JobError>>,
) -> impl Future<Output = Result<T, JobError>> {
    catch_panic(work).map(|ended| {
        ended.unwrap_or_else(|panic| Err(JobError::panic(panic.message(), panic.trace())))
    })
}
