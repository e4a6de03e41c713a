//! What an async stage calls, and whether a failed call is its fault or the item's.

use std::error::Error;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};

use braidway_actors::Backoff;
use braidway_graph::concurrent::{CallError, Policy};
use braidway_store::explain;
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::breaker::{Breaker, Call, Verdict};
use super::panic::panicked;
use super::shared::Sharing;
use super::{IdempotencyKey, Ticket};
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

pub(super) struct Service<T, F> {
    policy: Policy,
    /// The concurrency, unless `sharing` bounds that.
    permits: Semaphore,
    sharing: Option<Sharing<T>>,
    call: F,
    breaker: Breaker,
}

impl<T, F, U, E, Fut> Service<T, F>
where
    T: Clone,
    F: Fn(T, IdempotencyKey) -> Fut,
    E: Into<BoxError>,
    Fut: Future<Output = Result<U, E>>,
{
    pub(super) fn new(policy: Policy, sharing: Option<Sharing<T>>, call: F) -> Self {
        Self {
            permits: Semaphore::new(policy.concurrency()),
            policy,
            sharing,
            call,
            breaker: Breaker::default(),
        }
    }

    /// Makes one item's call under the policy, and again for as long as it meets an outage.
    pub(super) async fn call(
        &self,
        mut item: T,
        key: IdempotencyKey,
        ticket: &Ticket,
    ) -> Result<U, Failure> {
        let (mut owed, mut since, mut backoff) = (self.breaker.owe(), None, Backoff::default());
        let lane = || self.sharing.as_ref().map(|sharing| sharing.key(&item));
        let lane = catch_unwind(AssertUnwindSafe(lane));
        let lane = lane.map_err(|panic| Failure::Item(panicked(&*panic)))?;
        loop {
            // A unique borrow, so that the item need not be `Sync`.
            let (lent, mut call) = (&mut item, Call::default());
            let (latest, owing) = (&mut call, &owed);
            // To the policy an outage is an answer, so it spends no retry on one.
            let attempt = move || {
                if !ticket.begin() {
                    // This task is about to be dropped with its chunk.
                    return pending().left_future();
                }
                let call = owing.begin();
                *latest = call;
                let called = (self.call)(T::clone(lent), key);
                called
                    .map(
                        move |outcome| match outcome.map_err(Into::<BoxError>::into) {
                            Err(error) if is_outage(&*error) => Ok(Err(error)),
                            answer => {
                                owing.answered(call);
                                answer.map(Ok)
                            }
                        },
                    )
                    .right_future()
            };
            let permit = match self.sharing {
                Some(_) => None,
                None => self.permits.acquire().await.ok(),
            };
            let called = self
                .policy
                .call_admitted(|| self.admit(lane.as_deref()), attempt);
            let called = AssertUnwindSafe(called).catch_unwind().await;
            drop(permit);
            let cause = match called {
                Ok(Ok(Ok(result))) => return Ok(result),
                Ok(Ok(Err(outage))) => explain(&*outage),
                Ok(Err(CallError::Failed(error))) => return Err(Failure::Item(explain(&*error))),
                Err(panic) => return Err(Failure::Item(panicked(&*panic))),
                Ok(Err(timeout @ CallError::TimedOut(after))) => {
                    let cause = timeout.to_string();
                    match owed.timed_out(call, after, ticket.awaits_input()).await {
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

    /// Waits for the breaker, and for a permit of the item's `lane` under the shared limits. That is
    /// not held while the breaker is open, since other processes could use it.
    async fn admit(&self, lane: Option<&str>) -> impl Sized {
        loop {
            let probe = match self.breaker.is_open() {
                true => self.breaker.pass().await,
                false => None,
            };
            let Some((Sharing { broker, .. }, lane)) = self.sharing.as_ref().zip(lane) else {
                return (probe, None);
            };
            // Boxed, so that the calls of other stages are no larger for it.
            let permit = Box::pin(broker.permit(lane)).await;
            if probe.is_some() || !self.breaker.is_open() {
                return (probe, Some(permit));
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
