//! The one place where a panic in a user's code becomes an error.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use braidway_actors::panic_message;
use futures_util::FutureExt;

use crate::BoxError;

/// Runs a user's code on one item, and turns a panic into a reason.
#[inline]
pub(in crate::pipeline) fn guarded<T>(
    code: impl FnOnce() -> Result<T, String>,
) -> Result<T, String> {
    let caught = catch_unwind(AssertUnwindSafe(code));
    caught.unwrap_or_else(|panic| Err(panicked(&*panic)))
}

/// The reason for rejecting an item that caused a panic.
pub(in crate::pipeline) fn panicked(panic: &(dyn Any + Send)) -> String {
    format!("panicked: {}", panic_message(panic))
}

/// The error of a user's async code that has panicked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(in crate::pipeline) struct Panicked(String);

/// Runs a user's async code, and turns a panic into an error.
pub(in crate::pipeline) async fn guarded_call<T>(
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let caught = AssertUnwindSafe(call).catch_unwind().await;
    caught.unwrap_or_else(|panic| Err(Panicked(panicked(&*panic)).into()))
}
