//! A node's link to its graph. All user logic runs under [`NodeContext::guard`].

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{Cause, Control, Failure, Halt, Tally};
use crate::{StageError, metrics::Counter};

#[derive(Clone)]
pub(crate) struct NodeContext {
    pub(super) control: Arc<Control>,
    index: usize,
}

impl NodeContext {
    pub(crate) fn new(control: Arc<Control>, index: usize) -> Self {
        Self { control, index }
    }

    pub(super) fn name(&self) -> &str {
        &self.control.plan.nodes[self.index].name
    }

    #[inline]
    pub(super) fn tally(&self) -> &Tally {
        &self.control.tallies[self.index]
    }

    /// Adds to a counter, if it is one that is kept. This leaves the account alone.
    #[inline]
    pub(crate) fn count(&self, counter: Counter, n: u64) {
        if counter.is_always_kept() || self.control.counters {
            self.tally().counters[counter as usize].fetch_add(n, Relaxed);
        }
    }

    /// Enters in the account that the node has given up on `n` of its input items.
    #[inline]
    pub(crate) fn shed(&self, n: u64) {
        self.tally().shed.fetch_add(n, Relaxed);
    }

    /// Enters in the account that the node now keeps `n` of its input items. It is one plain store.
    #[inline]
    pub(crate) fn set_held(&self, n: u64) {
        self.tally().held.store(n, Relaxed);
    }

    /// Runs `logic`, and reports its error or panic under this node's name.
    ///
    /// Each node of a fused chain has its own guard, so a panic is caught by the node that raised
    /// it and unwinds through no other. Once inlined, a guard costs nothing until then.
    #[inline]
    pub(crate) fn guard<R>(
        &self,
        logic: impl FnOnce() -> Result<R, StageError>,
    ) -> Result<R, Halt> {
        // Logic that has panicked is dropped without being called again.
        match catch_unwind(AssertUnwindSafe(logic)) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) => Err(self.failed(error)),
            Err(payload) => Err(self.panicked(payload)),
        }
    }

    #[cold]
    fn failed(&self, error: StageError) -> Halt {
        self.report(Cause::Error(error.into()))
    }

    #[cold]
    fn panicked(&self, payload: Box<dyn Any + Send>) -> Halt {
        let message = match payload.downcast_ref::<String>() {
            Some(message) => message,
            None => *payload.downcast_ref::<&str>().unwrap_or(&"no message"),
        };
        self.report(Cause::Panic(message.to_owned()))
    }

    fn report(&self, cause: Cause) -> Halt {
        self.control.fail(Failure {
            node: self.name().to_owned(),
            cause,
        });
        Halt
    }
}
