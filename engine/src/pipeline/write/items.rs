//! What a sink is shown.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::Engine;
use crate::pipeline::RunId;
use crate::pipeline::process::{IdempotencyKey, Provenance};

/// What sinks have refused by name: the index of a piece, that of its item, and the reason.
pub(in crate::pipeline) type Refusals = Mutex<Vec<(usize, usize, String)>>;

/// The run and the part for which a [`Sink`](super::Sink) is called.
#[derive(Clone, Debug)]
pub struct SinkContext {
    pub(in crate::pipeline) engine: Engine,
    pub(in crate::pipeline) pipeline: Arc<str>,
    pub(in crate::pipeline) name: Arc<str>,
    pub(in crate::pipeline) run: RunId,
    pub(in crate::pipeline) created_at: Timestamp,
    pub(in crate::pipeline) may_be_stale: bool,
    pub(in crate::pipeline) blame: braidway_store::Blame,
}

impl SinkContext {
    /// The engine that runs the pipeline.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The pipeline's name.
    pub fn pipeline(&self) -> &str {
        &self.pipeline
    }

    /// The name that the sink was declared with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The run. One sink can serve several, at once too.
    pub fn run(&self) -> RunId {
        self.run
    }

    /// Whether the items are retried rejects, which later ones may have overtaken, and the user has
    /// not said to overwrite. A sink refuses those that would undo something newer.
    pub fn may_be_stale(&self) -> bool {
        self.may_be_stale
    }
}

/// Neighbouring items of one chunk, as a slice. Clones are cheap, and share them.
pub struct Items<T> {
    pub(super) all: Arc<(Vec<T>, Provenance)>,
    pub(super) range: Range<usize>,
    /// By the index in `all`.
    pub(super) refused: Arc<Mutex<Vec<(usize, String)>>>,
}

impl<T> Items<T> {
    /// The key of the item at `index`, for this sink.
    pub fn key(&self, context: &SinkContext, index: usize) -> IdempotencyKey {
        let (_, provenance) = &*self.all;
        let run = (context.run, context.created_at);
        provenance.key(run, &context.name, self.range.start + index)
    }

    /// Rejects the item at `index`, from within [`Sink::prepare`](super::Sink::prepare).
    pub fn refuse(&self, index: usize, reason: impl fmt::Display) {
        assert!(index < self.len(), "no item {index} among {}", self.len());
        let refusal = (self.range.start + index, reason.to_string());
        self.refused.lock().push(refusal);
    }
}

impl<T> Deref for Items<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.all.0[self.range.clone()]
    }
}

impl<T> Clone for Items<T> {
    fn clone(&self) -> Self {
        Self {
            all: self.all.clone(),
            range: self.range.clone(),
            refused: self.refused.clone(),
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Those items of one [`Sink::prepare`](super::Sink::prepare) that are to be written now.
pub struct Slice<'a, P> {
    /// What that call made.
    pub prepared: &'a P,
    /// The indexes among its items. It is never empty.
    pub range: Range<usize>,
    pub(super) piece: usize,
    pub(super) refused: &'a Refusals,
}

impl<P> Slice<'_, P> {
    /// Rejects the item at `index`, which is within [`Self::range`].
    pub fn refuse(&self, index: usize, reason: impl fmt::Display) {
        assert!(self.range.contains(&index), "no item {index} in the slice");
        let refusal = (self.piece, index, reason.to_string());
        self.refused.lock().push(refusal);
    }
}

impl<'a, T> Slice<'a, Items<T>> {
    /// The items, for a sink that has prepared nothing else.
    pub fn items(&self) -> &'a [T] {
        &self.prepared[self.range.clone()]
    }
}

impl<P> fmt::Debug for Slice<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut slice = f.debug_struct("Slice");
        slice.field("range", &self.range).finish_non_exhaustive()
    }
}
