//! The producer's authority over its operation.

use std::{fmt, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    Error, Outcome, Reason,
    operation::{Held, Holder, Operation},
    wait,
};

/// The right to resolve one operation.
///
/// It does not keep the operation live: work that takes it beyond the producer's return needs a
/// [`Guard`] too.
pub struct Call<T>(pub(crate) Arc<Operation<T>>);

impl<T: Send + Sync + 'static> Call<T> {
    /// Publishes the outcome. This releases nothing, and needs no room anywhere.
    ///
    /// # Errors
    ///
    /// [`Reason::OutcomeSettled`] if the call outlived a producer that failed, or outlived all the
    /// work.
    pub fn resolve(self, outcome: impl Into<Outcome<T>>) -> Result<(), Error> {
        self.0.publish(outcome.into())
    }

    /// Keeps the operation live for work that may outlast the producer. Take it before that work
    /// begins. A cancelled call can still be held, and stays cancelled.
    ///
    /// # Errors
    ///
    /// [`Reason::LimitExceeded`] at [`max_holds`](crate::Options::max_holds), and
    /// [`Reason::AuthorityReleased`] once the work has ended.
    pub fn hold(&self) -> Result<Guard, Error> {
        self.0.add_guard()?;
        Ok(Guard(self.0.clone()))
    }

    /// Asks this operation's work to stop. This releases nothing.
    pub fn cancel(&self) {
        self.0.cancellation.own.cancel();
    }

    /// Tells the work when to stop. Clone it for work that goes on after [`resolve`](Self::resolve).
    pub fn cancellation(&self) -> &Cancellation {
        &self.0.cancellation
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.0).finish()
    }
}

/// Keeps an operation from release, with its capacity taken, until it is dropped.
#[derive(Debug)]
#[must_use = "dropping a guard releases it"]
pub struct Guard(Arc<dyn Held>);

impl Guard {
    /// Says that the guarded work has ended, as dropping does.
    pub fn release(self) {}
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.leave(Holder::Guard);
    }
}

/// Whether an operation was asked to stop: by [`Call::cancel`], by its request's token, or because
/// the runtime is closing. It reads those sources directly, so it never lags behind them.
#[derive(Debug, Clone)]
pub struct Cancellation {
    own: CancellationToken,
    request: Option<CancellationToken>,
}

impl Cancellation {
    pub(crate) fn new(parent: &CancellationToken, request: Option<CancellationToken>) -> Self {
        Self {
            own: parent.child_token(),
            request,
        }
    }

    /// Whether the work should stop.
    pub fn is_cancelled(&self) -> bool {
        self.own.is_cancelled()
            || self
                .request
                .as_ref()
                .is_some_and(CancellationToken::is_cancelled)
    }

    /// Waits until the work should stop. It is cancel safe.
    pub async fn cancelled(&self) {
        tokio::select! {
            () = self.own.cancelled() => {}
            () = wait::cancelled(self.request.as_ref()) => {}
        }
    }

    pub(crate) fn error(&self) -> Option<Error> {
        self.is_cancelled()
            .then(|| Error::explained(Reason::Closed, "the call was cancelled"))
    }
}
