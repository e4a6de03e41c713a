//! Turning a panic into an error that says where it happened.
//!
//! The stack is gone by the time a panic is caught, so only a panic hook can record it. Ours acts
//! only on a thread that is polling an attempt, and always calls the hook that it replaced.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::Once;
use std::task::Poll;

use braidway_actors::panic_message;

use crate::JobError;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static TRACE: Cell<Option<String>> = const { Cell::new(None) };
}

fn install_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if CATCHING.get()
            && let Some(place) = panic.location()
        {
            TRACE.set(Some(format!("at {place}\n{}", Backtrace::force_capture())));
        }
        previous(panic);
    }));
}

/// Runs `work`, and makes a panic in it an error.
pub(crate) async fn catch<T>(
    work: impl Future<Output = Result<T, JobError>>,
) -> Result<T, JobError> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);
    let mut work = pin!(work);
    poll_fn(|cx| {
        let outer = CATCHING.replace(true);
        let polled = panic::catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx)));
        CATCHING.set(outer);
        let trace = TRACE.take();
        polled.unwrap_or_else(|panic| {
            Poll::Ready(Err(JobError::panic(panic_message(&*panic), trace)))
        })
    })
    .await
}
