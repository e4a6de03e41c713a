//! Catching a panic together with where it happened.
//!
//! The stack is gone by the time a panic is caught, so only a panic hook can record it. Ours acts
//! only on a thread that is inside [`catch_panic`], and always calls the hook that it replaced.

use std::any::Any;
use std::backtrace::Backtrace;
use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::{Arc, Once};
use std::task::Poll;

/// A panic that was caught.
#[derive(Clone, Debug)]
pub struct Panic {
    message: String,
    /// `None` if the application has since replaced the hook.
    origin: Option<Arc<Origin>>,
}

#[derive(Debug)]
struct Origin {
    place: String,
    stack: Backtrace,
}

impl Panic {
    /// What it said.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Its place in the source, and then its stack.
    pub fn trace(&self) -> Option<String> {
        let Origin { place, stack } = self.origin.as_deref()?;
        Some(format!("at {place}\n{stack}"))
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Some(origin) => write!(f, "panicked at {}: {}", origin.place, self.message),
            None => write!(f, "panicked: {}", self.message),
        }
    }
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static ORIGIN: Cell<Option<Arc<Origin>>> = const { Cell::new(None) };
}

fn install_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if CATCHING.get()
            && let Some(place) = panic.location()
        {
            let (place, stack) = (place.to_string(), Backtrace::force_capture());
            ORIGIN.set(Some(Arc::new(Origin { place, stack })));
        }
        previous(panic);
    }));
}

/// Runs `work`, and makes a panic in it an error.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, Panic> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);
    let mut work = pin!(work);
    poll_fn(|cx| {
        let outer = CATCHING.replace(true);
        let polled = panic::catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx)));
        CATCHING.set(outer);
        let origin = ORIGIN.take();
        match polled {
            Ok(poll) => poll.map(Ok),
            Err(payload) => {
                let message = panic_message(&*payload).to_owned();
                Poll::Ready(Err(Panic { message, origin }))
            }
        }
    })
    .await
}

/// The message of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    match panic.downcast_ref::<String>() {
        Some(message) => message,
        None => panic.downcast_ref().copied().unwrap_or("no message"),
    }
}
