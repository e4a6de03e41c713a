//! What a pipeline adds to a [`Policy`]: telling whether a failed call is the item's fault, which
//! rejects it, or the service's, which is waited out.

use std::error::Error;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;

use braidway_actors::{Backoff, Panic, catch_panic, catch_panic_in};
use braidway_admission::{CallError, Policy};
use braidway_store::explain;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::breaker::{Attempt, Breaker, Verdict};
use super::{IdempotencyKey, SharedCalls, Ticket};
use crate::error::Outage;
use crate::pipeline::outage::OUTAGE_LIMIT;
use crate::{BoxError, DatabaseError};

/// Why a call gave no result.
pub(super) enum Failure {
    /// The reason for rejecting its item.
    Item(String),
    /// The cause of an outage that outlasted [`OUTAGE_LIMIT`].
    Service(String),
}

impl From<Panic> for Failure {
    fn from(panic: Panic) -> Self {
        Self::Item(format!("panicked: {}", panic.message()))
    }
}

/// What ends the policy's attempts. An outage does, so that it uses up no retry.
enum Reply<U> {
    Result(U),
    Outage(BoxError),
}

pub(super) struct Service<T, F> {
    policy: Policy,
    calls: SharedCalls<T>,
    call: Arc<F>,
    breaker: Breaker,
}

impl<T, F, U, E, Fut> Service<T, F>
where
    T: Clone,
    F: Fn(T, IdempotencyKey) -> Fut,
    E: Into<BoxError>,
    Fut: Future<Output = Result<U, E>>,
{
    pub(super) fn new(policy: Policy, calls: SharedCalls<T>, call: Arc<F>) -> Self {
        Self {
            policy,
            calls,
            call,
            breaker: Breaker::default(),
        }
    }

    /// Makes one item's call under the policy, and again for as long as it meets an outage.
    pub(super) async fn call(
        &self,
        mut item: T,
        idempotency_key: IdempotencyKey,
        ticket: &Ticket,
    ) -> Result<U, Failure> {
        let (mut owed, mut since, mut backoff) = (self.breaker.owe(), None, Backoff::default());
        let key = catch_panic_in(|| self.calls.key(&item))?;
        loop {
            let mut last = Attempt::default();
            let outcome = {
                // A unique borrow, so that the item need not be `Sync`.
                let (item, last, owed) = (&mut item, &mut last, &owed);
                let attempt = move || {
                    if !ticket.begin() {
                        // This task is about to be dropped with its chunk.
                        return pending().left_future();
                    }
                    let attempt = owed.begin();
                    *last = attempt;
                    let called = (self.call)(T::clone(item), idempotency_key);
                    let judge = move |outcome: Result<U, E>| match outcome.map_err(E::into) {
                        Err(error) if is_outage(&*error) => Ok(Reply::Outage(error)),
                        answer => {
                            owed.answered(attempt);
                            answer.map(Reply::Result)
                        }
                    };
                    called.map(judge).right_future()
                };
                // Pinned here, or the task would have room for it twice.
                let call = pin!(self.policy.call_with(|| self.admit(&key), attempt, drop));
                catch_panic(call).await?
            };
            let cause = match outcome {
                Ok(Reply::Result(result)) => return Ok(result),
                Ok(Reply::Outage(outage)) => explain(&*outage),
                Err(CallError::Failed(error)) => return Err(Failure::Item(explain(&*error))),
                Err(timeout @ CallError::TimedOut(after)) => {
                    let cause = timeout.to_string();
                    match owed.timed_out(last, after, ticket.awaits_input()).await {
                        Verdict::TryAgain => continue,
                        Verdict::Reject => return Err(Failure::Item(cause)),
                        Verdict::GiveUp => {
                            return Err(Failure::Service(format!(
                                "{cause}, and no other was answered (if the items are at fault, \
                                 raise the timeout, or return an error from a timeout inside the call)"
                            )));
                        }
                    }
                }
            };
            if since.get_or_insert_with(Instant::now).elapsed() >= OUTAGE_LIMIT {
                return Err(Failure::Service(cause));
            }
            if backoff.tries() == 0 {
                tracing::warn!(%cause, "waiting out an outage in a pipeline's async stage");
            }
            backoff.pause().await;
        }
    }

    /// Waits for the breaker, and for a permit. That is not kept while the breaker is open, since
    /// other processes could use it.
    async fn admit(&self, key: &str) -> impl Sized {
        loop {
            let probe = match self.breaker.is_open() {
                true => self.breaker.pass().await,
                false => None,
            };
            let permit = self.policy.permit(key).await;
            if probe.is_some() || !self.breaker.is_open() {
                return (probe, permit);
            }
        }
    }
}

/// Whether `error` speaks of the service that was called, and not of the item.
fn is_outage(error: &(dyn Error + 'static)) -> bool {
    let of_connection = |error: &io::Error| {
        // The `source` of an `io::Error` skips the error that it wraps.
        error.get_ref().is_some_and(|inner| is_outage(inner))
            || matches!(
                error.kind(),
                ErrorKind::ConnectionRefused
                    | ErrorKind::ConnectionReset
                    | ErrorKind::ConnectionAborted
                    | ErrorKind::HostUnreachable
                    | ErrorKind::NetworkUnreachable
                    | ErrorKind::NetworkDown
                    | ErrorKind::NotConnected
                    | ErrorKind::BrokenPipe
            )
    };
    let mut chain = std::iter::successors(Some(error), |&error| error.source());
    DatabaseError::is_transient(error)
        || chain
            .any(|error| error.is::<Outage>() || error.downcast_ref().is_some_and(of_connection))
}
