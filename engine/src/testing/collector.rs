//! A sink in memory. It shows an item only once the commit that took it is known to have happened.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::BoxError;
use crate::pipeline::{Items, Sink, SinkContext, Slice};

/// One count for all collectors, so that none takes another's token for its own.
static TOKENS: AtomicU64 = AtomicU64::new(0);

/// A sink that keeps each item once, in the source's order. Clones share the items.
///
/// It stands for a system outside the database, so it outlives a
/// [crash](crate::pipeline::Run::crash_after_commit). The items of the commit just before that
/// appear when the pipeline is run again with a clone of it.
pub struct Collector<T>(Arc<Mutex<Collected<T>>>);

struct Collected<T> {
    /// By token.
    staged: HashMap<Vec<u8>, Vec<T>>,
    published: Vec<T>,
}

impl<T> Collector<T> {
    /// An empty collector.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Collected {
            staged: HashMap::new(),
            published: Vec::new(),
        })))
    }

    /// The items so far.
    pub fn items(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().published.clone()
    }
}

impl<T: Clone + Send + Sync + 'static> Sink<T> for Collector<T> {
    type Prepared = Items<T>;

    fn prepare(&self, _: &SinkContext, items: &Items<T>) -> Result<Items<T>, BoxError> {
        Ok(items.clone())
    }

    async fn stage(
        &self,
        _: &SinkContext,
        slices: &[Slice<'_, Items<T>>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        let items = slices.iter().flat_map(Slice::items).cloned().collect();
        let token = TOKENS.fetch_add(1, Relaxed).to_be_bytes().to_vec();
        self.0.lock().staged.insert(token.clone(), items);
        Ok(Some(token))
    }

    async fn publish(&self, _: &SinkContext, token: &[u8]) -> Result<(), BoxError> {
        let mut collected = self.0.lock();
        let items = collected.staged.remove(token).unwrap_or_default();
        collected.published.extend(items);
        Ok(())
    }
}

impl<T> Default for Collector<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Collector<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: fmt::Debug> fmt::Debug for Collector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = &self.0.lock().published;
        f.debug_tuple("Collector").field(items).finish()
    }
}
