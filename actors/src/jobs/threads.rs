//! Runs the parts of the engine that no supervisor restarts, so that each ends with a result.

use std::io;

use futures_util::FutureExt;

use crate::supervisor::system;
use crate::{Error, catch_panic};

/// Runs a part of the engine on a new thread, in an actix system of its own, and reports its end.
pub(super) fn spawn<F: Future<Output = Result<(), Error>>>(
    part: &'static str,
    main: impl FnOnce() -> F + Send + 'static,
    report: impl FnOnce(Result<(), Error>) + Send + 'static,
) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(format!("braidway-{part}"));
    thread.spawn(move || match system() {
        Ok(system) => report(system.block_on(contain(part, main()))),
        Err(error) => report(Err(error.into())),
    })?;
    Ok(())
}

/// Runs a part of the engine, so that a panic ends it with its cause.
pub(super) fn contain<T>(
    part: &'static str,
    work: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    // Boxed first, or each level of these would multiply the size of a future on the stack.
    let ended = catch_panic(Box::pin(work));
    ended.map(move |ended| ended.unwrap_or_else(|panic| Err(Error::PartPanicked { part, panic })))
}

pub(super) fn vanished() -> Error {
    io::Error::other("a thread ended without a result").into()
}
