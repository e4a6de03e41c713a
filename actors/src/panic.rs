//! Catching a panic. Nothing else in this crate or in `braidway` does.
//!
//! The stack is gone by the time a panic is caught, so only a panic hook can record it. The hook is
//! the application's, which may call [`record_panic`] from it.

use std::any::Any;
use std::backtrace::Backtrace;
use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

/// A panic that was caught.
#[derive(Clone, Debug)]
pub struct Panic {
    message: String,
    /// `None` unless the application's hook has recorded it.
    origin: Option<Arc<Origin>>,
}

#[derive(Debug)]
struct Origin {
    location: String,
    stack: Backtrace,
}

impl Panic {
    /// What it said.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Its location in the source, and then its stack.
    pub fn trace(&self) -> Option<String> {
        let Origin { location, stack } = self.origin.as_deref()?;
        Some(format!("at {location}\n{stack}"))
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Some(origin) => write!(f, "panicked at {}: {}", origin.location, self.message),
            None => write!(f, "panicked: {}", self.message),
        }
    }
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static ORIGIN: Cell<Option<Arc<Origin>>> = const { Cell::new(None) };
}

/// Keeps a panic's location and stack for the error of the job or call that it ends.
///
/// Braidway installs no panic hook. Call this from yours:
///
/// ```
/// # use braidway_actors as braidway;
/// let print = std::panic::take_hook();
/// std::panic::set_hook(Box::new(move |panic| {
///     braidway::record_panic(panic);
///     print(panic);
/// }));
/// ```
///
/// It does nothing for a panic that Braidway will not catch.
pub fn record_panic(panic: &PanicHookInfo<'_>) {
    if CATCHING.get()
        && let Some(location) = panic.location()
    {
        let (location, stack) = (location.to_string(), Backtrace::force_capture());
        ORIGIN.set(Some(Arc::new(Origin { location, stack })));
    }
}

/// Calls `code`, and makes a panic in it an error. It costs nothing otherwise, and keeps no stack.
#[inline]
pub fn catch_panic_in<T>(code: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| Panic {
        message: panic_message(&*payload).to_owned(),
        origin: None,
    })
}

/// Runs `work`, and makes a panic in it an error.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, Panic> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        let outer = CATCHING.replace(true);
        let polled = catch_panic_in(|| work.as_mut().poll(cx));
        CATCHING.set(outer);
        let origin = ORIGIN.take();
        match polled {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(Panic { origin, ..panic })),
        }
    })
    .await
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    match panic.downcast_ref::<String>() {
        Some(message) => message,
        None => panic.downcast_ref().copied().unwrap_or("no message"),
    }
}
