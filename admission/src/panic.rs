//! The one place where a panic in a user's code becomes an error.
//!
//! No such code runs under one of our locks, so it can leave none of our state half changed.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures_util::{FutureExt, TryFutureExt};

use crate::{Error, Reason, error::cause};

pub(crate) fn catch_panic<T>(
    work: impl Future<Output = T>,
) -> impl Future<Output = Result<T, Error>> {
    AssertUnwindSafe(work).catch_unwind().map_err(panicked)
}

pub(crate) fn catch_panic_in<T>(code: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(code)).map_err(panicked)
}

/// The panic's message is foreign text, so it becomes the cause.
fn panicked(payload: Box<dyn Any + Send>) -> Error {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
    Error::new(Reason::Panicked).caused_by(message.map(cause))
}
