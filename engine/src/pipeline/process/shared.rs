//! The setting that makes an async stage's limits hold across processes, by taking its permits from
//! the database.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use braidway_admission::internal::{Ask, Grant, PermitSource};
use braidway_admission::{Calls, Limit, Policy};
use braidway_store::{Error, Process, Store, WorkerId};
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::pipeline::outage::in_session;

/// How long an exchange with the database may take.
const DEADLINE: Duration = Duration::from_secs(30);

/// Keys that agree in this many characters are one key.
const KEY_LENGTH: usize = 256;

type KeyOf<T> = Arc<dyn Fn(&T) -> String + Send + Sync>;

/// [`Calls`] with limits that all processes on the database keep together.
///
/// ```
/// use std::time::Duration;
///
/// use braidway::Limit;
/// use braidway::pipeline::{Calls, SharedCalls};
///
/// # struct Address { tenant: u32 }
/// let calls = SharedCalls::new("geocoder", Calls::new(32).retries(3))
///     .limit(Limit::new().rate(200, Duration::from_secs(1)))
///     .limit_per_key(|address: &Address| address.tenant, Limit::new().concurrency(4));
/// ```
///
/// Each attempt waits for the limits, and that wait is no part of its timeout. A call that backs
/// off before a retry gives up its permit meanwhile.
#[must_use]
pub struct SharedCalls<T> {
    calls: Calls,
    name: Option<String>,
    whole: Limit,
    per_key: Option<(KeyOf<T>, Limit)>,
}

impl<T> SharedCalls<T> {
    /// Makes calls as `calls` says in each process. All stages that give the same `name`, in any
    /// pipeline, share their limits. It is spelt like a queue's name.
    pub fn new(name: impl Into<String>, calls: impl Into<Calls>) -> Self {
        Self {
            name: Some(name.into()),
            ..Self::from(calls.into())
        }
    }

    /// Limits all the calls together.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.whole = limit;
        self
    }

    /// Limits the calls of each key, which is the first 256 characters of what `key` gives for an
    /// item. Within a process, the keys that are waiting take turns.
    pub fn limit_per_key<K: fmt::Display>(
        mut self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        limit: Limit,
    ) -> Self {
        // PostgreSQL stores no NUL.
        let text = move |item: &T| {
            let key = key(item).to_string().replace('\0', "\u{FFFD}");
            key.chars().take(KEY_LENGTH).collect()
        };
        self.per_key = Some((Arc::new(text), limit));
        self
    }

    /// The policy of this process alone. Fails with the setting that cannot work.
    pub(super) fn policy(&self) -> Result<Policy, String> {
        let policy = Policy::new(self.calls.clone()).map_err(|invalid| invalid.to_string())?;
        let Some(name) = &self.name else {
            let unlimited = self.whole == Limit::new() && self.per_key.is_none();
            let unnamed = "its limits have no name; begin with `SharedCalls::new`";
            return unlimited.then_some(policy).ok_or(unnamed.to_owned());
        };
        crate::job::limits::queue(name)
            .map_err(|error| format!("limits are named like queues, and {error}"))?;
        let checked = self.whole.check().and(self.key_limit().check());
        checked.map_err(|problem| format!("a limit {problem}"))?;
        Ok(policy)
    }

    /// Adds the shared limits, if there are any, to that `policy`.
    pub(super) fn share(&self, policy: &Policy, store: &Store, process: &Process) -> Policy {
        let Some(name) = &self.name else {
            return policy.clone();
        };
        let permits = DatabasePermits {
            store: store.clone(),
            process: process.clone(),
            id: WorkerId::random(),
            name: name.clone(),
            failures: AtomicU32::new(0),
        };
        policy.shared(self.whole, self.key_limit(), permits, Handle::current())
    }

    /// Without a limit for each key, all items have the empty one.
    pub(super) fn key(&self, item: &T) -> String {
        let key = self.per_key.as_ref().map(|(key_of, _)| key_of(item));
        key.unwrap_or_default()
    }

    fn key_limit(&self) -> Limit {
        self.per_key
            .as_ref()
            .map_or(Limit::new(), |&(_, limit)| limit)
    }
}

impl<T> From<Calls> for SharedCalls<T> {
    fn from(calls: Calls) -> Self {
        Self {
            calls,
            name: None,
            whole: Limit::new(),
            per_key: None,
        }
    }
}

impl<T> From<usize> for SharedCalls<T> {
    fn from(concurrency: usize) -> Self {
        Calls::new(concurrency).into()
    }
}

impl<T> Clone for SharedCalls<T> {
    fn clone(&self) -> Self {
        Self {
            calls: self.calls.clone(),
            name: self.name.clone(),
            whole: self.whole,
            per_key: self.per_key.clone(),
        }
    }
}

impl<T> fmt::Debug for SharedCalls<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedCalls")
            .field("name", &self.name)
            .field("calls", &self.calls)
            .field("whole", &self.whole)
            .field("per_key", &self.per_key.as_ref().map(|(_, limit)| limit))
            .finish()
    }
}

/// The permits of one stage, in the database. They lapse when its process ends or is found dead.
struct DatabasePermits {
    store: Store,
    process: Process,
    id: WorkerId,
    name: String,
    /// Exchanges that have failed in a row. One is made at a time.
    failures: AtomicU32,
}

impl DatabasePermits {
    async fn try_exchange(&self, asks: &[Ask]) -> Result<Vec<Grant>, Error> {
        let Self { store, process, .. } = self;
        let (id, name) = (self.id, &self.name);
        let exchange = in_session!(
            store,
            Write,
            limits().exchange_permits(process, id, name, asks)
        );
        store.watched(exchange).await
    }
}

impl PermitSource for DatabasePermits {
    fn exchange<'a>(&'a self, asks: &'a [Ask]) -> BoxFuture<'a, Option<Vec<Grant>>> {
        Box::pin(async move {
            let error = match timeout(DEADLINE, self.try_exchange(asks)).await {
                Ok(Ok(grants)) => {
                    self.failures.store(0, Relaxed);
                    return Some(grants);
                }
                Ok(Err(error)) => error.to_string(),
                Err(elapsed) => elapsed.to_string(),
            };
            if (self.failures.fetch_add(1, Relaxed) + 1).is_power_of_two() {
                let limits = &self.name;
                tracing::warn!(limits, %error, "cannot reach shared limits; calls wait");
            }
            None
        })
    }
}
