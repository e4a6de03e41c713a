//! What an async stage calls, and whether a failed call is its fault or the item's.
//!
//! A timeout alone does not say. So it is held against the item only if the service answered other
//! calls both before that call began and after it timed out. Where no other item is left to show
//! that, the latest call that succeeded is made again.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use braidway_actors::Backoff;
use braidway_graph::concurrent::{CallError, Policy};
use braidway_store::explain;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::IdempotencyKey;
use super::panic::panicked;
use super::shared::Sharing;
use crate::error::Outage;
use crate::pipeline::outage::OUTAGE_LIMIT;
use crate::{BoxError, DatabaseError};

/// An older call is not made again, since the service may have forgotten its key.
const WITNESS_AGE: Duration = Duration::from_secs(60 * 60);

/// Why a call gave no result.
pub(super) enum Failure {
    /// The reason for rejecting its item.
    Item(String),
    /// The cause of an outage that outlasted [`OUTAGE_LIMIT`].
    Service(String),
}

pub(super) struct Service<T, F> {
    policy: Policy,
    sharing: Option<Sharing<T>>,
    call: F,
    health: Mutex<Health<T>>,
    /// Held for a probe, so that the calls that time out meanwhile share the next one.
    probing: tokio::sync::Mutex<()>,
}

struct Health<T> {
    /// How many calls have timed out. It is the clock that orders the answers against those.
    timeouts: u64,
    /// The most that `timeouts` was when a call began that was then answered.
    answered: u64,
    /// What `timeouts` was when the latest probe began.
    probed: u64,
    /// The first timeout since the latest answer.
    silent_since: Option<Instant>,
    /// The latest call that succeeded, and when.
    witness: Option<(T, IdempotencyKey, Instant)>,
}

impl<T> Health<T> {
    fn time_out(&mut self) -> u64 {
        self.silent_since.get_or_insert_with(Instant::now);
        self.timeouts += 1;
        self.timeouts
    }

    fn answer(&mut self, began: u64) {
        self.answered = self.answered.max(began);
        self.silent_since = None;
    }

    /// Whether a probe, or a call that was answered, began after `timeout`.
    fn has_tried_since(&self, timeout: u64) -> bool {
        self.answered.max(self.probed) >= timeout
    }

    /// Whether a call that has waited since `queued` has heard nothing for [`OUTAGE_LIMIT`].
    fn is_lost(&self, queued: Instant) -> bool {
        self.silent_since
            .is_some_and(|since| since.max(queued).elapsed() >= OUTAGE_LIMIT)
    }
}

impl<T, F, U, E, Fut> Service<T, F>
where
    T: Clone,
    F: Fn(T, IdempotencyKey) -> Fut,
    E: Into<BoxError>,
    Fut: Future<Output = Result<U, E>>,
{
    pub(super) fn new(policy: Policy, sharing: Option<Sharing<T>>, call: F) -> Self {
        let health = Mutex::new(Health {
            timeouts: 0,
            answered: 0,
            probed: 0,
            silent_since: None,
            witness: None,
        });
        Self {
            policy,
            sharing,
            call,
            health,
            probing: tokio::sync::Mutex::new(()),
        }
    }

    /// Makes one item's call under the policy, and again for as long as it meets an outage.
    pub(super) async fn call(&self, mut item: T, key: IdempotencyKey) -> Result<U, Failure> {
        let (queued, mut since, mut backoff) = (Instant::now(), None, Backoff::default());
        let mut was_answering = false;
        let lane = catch_unwind(AssertUnwindSafe(|| self.lane(&item)));
        let lane = lane.map_err(|panic| Failure::Item(panicked(&*panic)))?;
        loop {
            // A unique borrow, so that the item need not be `Sync`.
            let (lent, mut began) = (&mut item, 0);
            let latest = &mut began;
            // To the policy an outage is an answer, so it spends no retry on one.
            let attempt = move || {
                *latest = self.health.lock().timeouts;
                let called = (self.call)(T::clone(lent), key);
                called.map(|outcome| match outcome.map_err(Into::<BoxError>::into) {
                    Err(error) if !is_outage(&*error) => Err(error),
                    answer => Ok(answer),
                })
            };
            let called = AssertUnwindSafe(self.limited(&lane, attempt));
            let (cause, timed_out) = match called.catch_unwind().await {
                Ok(Ok(Ok(result))) => {
                    let mut health = self.health.lock();
                    health.answer(began);
                    health.witness = Some((item, key, Instant::now()));
                    return Ok(result);
                }
                Ok(Ok(Err(outage))) => (explain(&*outage), false),
                Ok(Err(CallError::Failed(error))) => return Err(Failure::Item(explain(&*error))),
                Ok(Err(timed_out)) => (timed_out.to_string(), true),
                Err(panic) => return Err(Failure::Item(panicked(&*panic))),
            };
            let is_answering = timed_out && self.is_answering(queued).await;
            if std::mem::replace(&mut was_answering, is_answering) && is_answering {
                return Err(Failure::Item(cause));
            } else if is_answering {
                continue;
            } else if timed_out && self.health.lock().is_lost(queued) {
                return Err(Failure::Service(format!(
                    "{cause}, and no other was answered (if the items are at fault, raise the \
                     timeout, or return an error from a timeout inside the call)"
                )));
            } else if !timed_out && since.get_or_insert_with(Instant::now).elapsed() >= OUTAGE_LIMIT
            {
                return Err(Failure::Service(cause));
            }
            if backoff.tries() == 0 {
                tracing::warn!(%cause, "waiting out an outage in a pipeline's async stage");
            }
            backoff.pause().await;
        }
    }

    /// The item's key under the shared limits.
    fn lane(&self, item: &T) -> String {
        let key = self.sharing.as_ref().map(|sharing| sharing.key(item));
        key.unwrap_or_default()
    }

    async fn limited<R, X, Attempt: Future<Output = Result<R, X>>>(
        &self,
        lane: &str,
        attempt: impl FnMut() -> Attempt,
    ) -> Result<R, CallError<X>> {
        match &self.sharing {
            Some(Sharing { broker, .. }) => {
                // Boxed, so that the calls of other stages are no larger for it.
                Box::pin(self.policy.call_admitted(|| broker.permit(lane), attempt)).await
            }
            None => self.policy.call(attempt).await,
        }
    }

    /// Notes a timeout, and finds out whether a call that begins after it is answered.
    ///
    /// This queues behind the calls that are waiting, so the witness is needed only if none of
    /// those has succeeded by then.
    async fn is_answering(&self, queued: Instant) -> bool {
        let timeout = self.health.lock().time_out();
        let probe = || async {
            let (began, witness) = {
                let mut health = self.health.lock();
                let needed = health.answered < timeout && !health.is_lost(queued);
                if needed {
                    health.probed = health.timeouts;
                }
                let usable = |(.., at): &&(T, _, Instant)| needed && at.elapsed() < WITNESS_AGE;
                let witness = health.witness.as_ref().filter(usable);
                (health.timeouts, witness.cloned())
            };
            if let Some((item, key, _)) = witness {
                // Refusing a call that it has had before is an answer too.
                let outcome = (self.call)(item, key).await;
                if !outcome.is_err_and(|error| is_outage(&*error.into())) {
                    self.health.lock().answer(began);
                }
            }
            Ok::<_, Infallible>(())
        };
        let _turn = self.probing.lock().await;
        if !self.health.lock().has_tried_since(timeout) {
            let lane = catch_unwind(AssertUnwindSafe(|| {
                let witness = self.health.lock().witness.clone();
                witness.map(|(item, ..)| self.lane(&item))
            }));
            let lane = lane.ok().flatten().unwrap_or_default();
            let probed = AssertUnwindSafe(self.limited(&lane, probe));
            drop(probed.catch_unwind().await);
        }
        self.health.lock().answered >= timeout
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
