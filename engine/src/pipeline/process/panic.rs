//! The one place where a panic in a pipeline's user code becomes a reason or an error.

use braidway_actors::{Panic, catch_panic, catch_panic_in};

use crate::BoxError;

/// The error of a user's async code that has panicked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(in crate::pipeline) struct Panicked(String);

/// Runs a user's code on one item, and turns a panic into a reason.
#[inline]
pub(in crate::pipeline) fn panic_to_reason<T>(
    code: impl FnOnce() -> Result<T, String>,
) -> Result<T, String> {
    catch_panic_in(code).unwrap_or_else(|panic| Err(reason(panic)))
}

/// Runs a user's async code, and turns a panic into an error.
pub(in crate::pipeline) async fn panic_to_error<T>(
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let caught = catch_panic(call).await;
    caught.unwrap_or_else(|panic| Err(Panicked(reason(panic)).into()))
}

/// It leaves out the panic's location, so that a reject's cause is the same in every build.
#[cold]
fn reason(panic: Panic) -> String {
    format!("panicked: {}", panic.message())
}
