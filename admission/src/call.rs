//! The producer's authority over its operation.

use std::{fmt, sync::Arc};

use tokio_util::sync::CancellationToken;

#[cfg(doc)]
use crate::Reason;
use crate::{
    Cancellation, Error, Outcome, Request, family::AnyOperation, operation::Operation,
    request::Supply,
};

/// The right to resolve one operation, which has borrowed an `R`.
///
/// It does not keep the operation live: work that takes it beyond the producer's return needs a
/// [`Guard`] too.
pub struct Call<T, R = ()> {
    pub(crate) operation: Arc<Operation<T>>,
    pub(crate) resource: Arc<R>,
    pub(crate) setup: Vec<CancellationToken>,
}

impl<T: Send + Sync + 'static, R> Call<T, R> {
    /// Publishes the outcome. This releases nothing, and needs no room anywhere.
    ///
    /// # Errors
    ///
    /// [`Reason::OutcomeSettled`] if the call outlived a producer that failed, or outlived all the
    /// work.
    pub fn resolve(self, outcome: impl Into<Outcome<T>>) -> Result<(), Error> {
        self.operation.publish(outcome.into())
    }

    /// Keeps the operation live for work that may outlast the producer. Take it before that work
    /// begins. A cancelled call can still take one, and stays cancelled.
    ///
    /// # Errors
    ///
    /// [`Reason::LimitExceeded`] at [`max_holds`](crate::Options::max_holds), and
    /// [`Reason::AuthorityReleased`] once the work has ended.
    pub fn hold(&self) -> Result<Guard, Error> {
        self.operation.add_guard()?;
        Ok(Guard(self.operation.clone()))
    }

    /// Asks this operation and its descendants to stop. This releases nothing.
    pub fn cancel(&self) {
        self.operation.cancellation.cancel();
    }

    /// Tells the work when to stop. Clone it for work that goes on after [`resolve`](Self::resolve).
    pub fn cancellation(&self) -> &Cancellation {
        &self.operation.cancellation
    }

    /// Tells the work when to stop acquiring: with the call, or by a
    /// [setup token](Request::setup_cancelled_by).
    pub fn setup(&self) -> Cancellation {
        self.cancellation().or(&self.setup)
    }

    /// The instance that the family [borrowed](Request::using). Its owner may clean it up once the
    /// root is released, so work that uses it after the producer's return needs a [`Guard`].
    pub fn resource(&self) -> &R {
        &self.resource
    }

    /// The right to create children, which outlasts [`resolve`](Self::resolve).
    pub fn scope(&self) -> Scope<R> {
        Scope {
            parent: self.operation.clone(),
            resource: Arc::clone(&self.resource),
        }
    }
}

impl<T, R> fmt::Debug for Call<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.operation).finish()
    }
}

/// The right to create children of one operation. It does not keep that operation live.
pub struct Scope<R = ()> {
    parent: Arc<dyn AnyOperation>,
    resource: Arc<R>,
}

impl<R> Scope<R> {
    /// Describes a child, for any endpoint of the same runtime.
    ///
    /// A child has its own outcome, number and record. It shares its root's slot, work bytes and
    /// resource, never queues, is cancelled with any ancestor, and delays the release of them all.
    pub fn child(&self, label: &'static str, evidence_bytes: u64) -> Request<R> {
        let mut terms = Request::new(label, 0, evidence_bytes).terms;
        terms.parent = Some(Arc::clone(&self.parent));
        Request {
            terms,
            supply: Supply::Given(Arc::clone(&self.resource)),
        }
    }
}

impl<R> Clone for Scope<R> {
    fn clone(&self) -> Self {
        Self {
            parent: Arc::clone(&self.parent),
            resource: Arc::clone(&self.resource),
        }
    }
}

impl<R> fmt::Debug for Scope<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.parent).finish()
    }
}

/// Keeps an operation from release, with its capacity taken, until it is dropped.
#[derive(Debug)]
#[must_use = "dropping a guard releases it"]
pub struct Guard(Arc<dyn AnyOperation>);

impl Guard {
    /// Says that the guarded work has ended, as dropping does.
    pub fn release(self) {}
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.identity().remove_guard();
        self.0.leave();
    }
}
