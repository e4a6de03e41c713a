//! Limits on an async stage that hold across processes.

mod broker;
mod lanes;

use std::fmt;
use std::sync::Arc;

use braidway_graph::concurrent::Calls;

pub(super) use self::broker::{Broker, Member};
use crate::Limit;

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
/// off before a retry gives up its place meanwhile.
#[must_use]
pub struct SharedCalls<T> {
    pub(super) calls: Calls,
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

    /// What keeps the limits, if there are any, for a stage with this concurrency.
    pub(super) fn sharing(self, concurrency: usize) -> Result<Option<Sharing<T>>, String> {
        let Some(name) = self.name else {
            let unlimited = self.whole == Limit::new() && self.per_key.is_none();
            let unnamed = "its limits have no name; begin with `SharedCalls::new`";
            return unlimited.then_some(None).ok_or(unnamed.to_owned());
        };
        crate::job::limits::queue(&name)
            .map_err(|error| format!("limits are named like queues, and {error}"))?;
        let (key_of, per_key) = self.per_key.unzip();
        let per_key = per_key.unwrap_or_default();
        let checked = self.whole.check().and(per_key.check());
        checked.map_err(|problem| format!("a limit {problem}"))?;
        let broker = Broker::new(name, concurrency, self.whole, per_key);
        Ok(Some(Sharing { broker, key_of }))
    }
}

/// The shared limits of one stage.
pub(super) struct Sharing<T> {
    pub(super) broker: Arc<Broker>,
    key_of: Option<KeyOf<T>>,
}

impl<T> Sharing<T> {
    pub(super) fn key(&self, item: &T) -> String {
        let key = self.key_of.as_ref().map(|key_of| key_of(item));
        key.unwrap_or_default()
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
