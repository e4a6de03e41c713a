//! State for each key, with a bound on the keys.

use std::{fmt, hash::Hash};

use hashlink::{LinkedHashMap, linked_hash_map::Entry};

use super::{Output, Stage, StageError};
use crate::metrics::Counter;

/// How many keys a [`Keyed`] stage keeps state for, and what one more does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Keys {
    pub(crate) limit: usize,
    evict: bool,
}

impl Keys {
    /// State for one key more than `limit` is an error, so no result ever rests on forgotten state.
    pub const fn at_most(limit: usize) -> Self {
        Self {
            limit,
            evict: false,
        }
    }

    /// Keeps the `limit` keys that were seen last. One more drops the state of the key that has
    /// gone unseen for longest, which is counted in [`Counter::Evictions`].
    pub const fn most_recent(limit: usize) -> Self {
        Self { limit, evict: true }
    }
}

/// Replaces each item with what a function makes of it and of the state of its key.
///
/// The state of a new key is `None`, and a key whose state is left `None` is forgotten.
///
/// ```
/// use braidway_graph::{Stage, stage::{Keyed, Keys}};
///
/// let mut balances = Keyed::new(
///     Keys::at_most(10_000),
///     |&(account, _): &(char, i64)| account,
///     |balance, (_, amount)| *balance.insert(balance.unwrap_or(0) + amount),
/// );
/// let mut out = Vec::new();
/// for payment in [('a', 5), ('b', 1), ('a', -2)] {
///     balances.process(payment, &mut out)?;
/// }
/// assert_eq!(out, [5, 1, 3]);
/// # Ok::<(), braidway_graph::StageError>(())
/// ```
pub struct Keyed<K, S, G, F> {
    keys: Keys,
    /// If keys are evicted, the one unseen for longest is first. No value is `None` between items.
    states: LinkedHashMap<K, Option<S>>,
    key: G,
    update: F,
}

impl<K, S, G, F> Keyed<K, S, G, F> {
    /// A stage that calls `update` with each item and the state of its `key`.
    pub fn new<In, Out>(keys: Keys, key: G, update: F) -> Self
    where
        G: FnMut(&In) -> K,
        F: FnMut(&mut Option<S>, In) -> Out,
    {
        Self {
            keys,
            states: LinkedHashMap::new(),
            key,
            update,
        }
    }
}

impl<In, Out, K, S, G, F> Stage<In> for Keyed<K, S, G, F>
where
    K: Hash + Eq + Send + 'static,
    S: Send + 'static,
    G: FnMut(&In) -> K + Send + 'static,
    F: FnMut(&mut Option<S>, In) -> Out + Send + 'static,
{
    type Out = Out;

    fn process(&mut self, item: In, out: &mut impl Output<Out>) -> Result<(), StageError> {
        let Keys { limit, evict } = self.keys;
        let is_full = self.states.len() >= limit;
        let result = match self.states.entry((self.key)(&item)) {
            Entry::Occupied(mut entry) => {
                let result = (self.update)(entry.get_mut(), item);
                if entry.get().is_none() {
                    entry.remove();
                } else if evict {
                    entry.to_back();
                }
                result
            }
            Entry::Vacant(entry) => {
                let mut state = None;
                let result = (self.update)(&mut state, item);
                if state.is_some() {
                    if is_full && !evict {
                        return Err(TooManyKeys(limit).into());
                    }
                    entry.insert(state);
                    if is_full {
                        self.states.pop_front();
                        out.context().count(Counter::Evictions, 1);
                    }
                }
                result
            }
        };
        out.push(result);
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "it already keeps state for its limit of {0} keys; raise the limit, \
     set the state of finished keys to `None`, or use `Keys::most_recent`"
)]
struct TooManyKeys(usize);

impl<K, S, G, F> fmt::Debug for Keyed<K, S, G, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("keys", &self.keys)
            .field("kept", &self.states.len())
            .finish_non_exhaustive()
    }
}
