//! The handle of an inline source.

use std::{fmt, mem, sync::Arc};

use super::{
    cell::{BoxedChain, ChainCell},
    chain::{Chain, STRIDE},
};
use crate::{
    control::Halt,
    port::{Outlet, Sender},
    report::Failure,
    ring::{Backlog, FastSide, SendError},
};

/// Runs items through the chain of an [inline source](crate::GraphBuilder::inline_source), on the
/// calling thread.
///
/// Each call returns once the sink has had its items, and takes no lock on the way. If the plan
/// fell back on a ring, it sends as [`Outlet::blocking_send`] does. Dropping the emitter closes the
/// source.
///
/// An inline source has one producer:
///
/// ```compile_fail,E0599
/// let mut graph = braidway_graph::Graph::builder("g");
/// let (emitter, _flow) = graph.inline_source::<u8>("in", Default::default());
/// let second = emitter.clone();
/// ```
pub struct InlineEmitter<T> {
    chain: FastSide<BoxedChain<T>>,
    cell: Arc<ChainCell<T>>,
    /// Refuses everything, unless the plan fell back on a ring.
    ring: Outlet<T>,
    /// The room in which [`Self::emit_iter`] gathers items.
    gathered: Vec<T>,
}

/// Why an [`InlineEmitter`] did not see its items through.
#[derive(thiserror::Error)]
pub enum EmitError<T> {
    /// The source is closed, its graph is not running, or the ring it fell back on refused.
    #[error(transparent)]
    Refused(SendError<T>),
    /// A node failed during this call, and the graph with it. This is the graph's first failure.
    #[error(transparent)]
    Failed(Failure),
}

impl<T> InlineEmitter<T> {
    pub(super) fn new(
        chain: FastSide<BoxedChain<T>>,
        cell: Arc<ChainCell<T>>,
        ring: Sender<T>,
    ) -> Self {
        Self {
            chain,
            cell,
            ring: Outlet::new(ring),
            gathered: Vec::new(),
        }
    }

    /// Runs `item` through the chain.
    ///
    /// # Errors
    ///
    /// A refusal hands the item back. A node's error or panic fails the graph, and is returned.
    #[inline]
    pub fn emit(&mut self, item: T) -> Result<(), EmitError<T>> {
        match self.call(item, |chain, item| chain.push(item)) {
            Ok(outcome) => outcome.map_err(|Halt| self.failed()),
            Err(item) => self.emit_slowly(item),
        }
    }

    #[cold]
    #[inline(never)]
    fn emit_slowly(&mut self, mut item: T) -> Result<(), EmitError<T>> {
        while self.obtain_chain() {
            match self.call(item, |chain, item| chain.push(item)) {
                Ok(outcome) => return outcome.map_err(|Halt| self.failed()),
                Err(unsent) => item = unsent,
            }
        }
        let sent = self.ring.blocking_send(item);
        sent.map(drop).map_err(EmitError::Refused)
    }

    /// Runs all of `items` through the chain in order, leaving the `Vec` empty. This takes one
    /// dynamic call for every 256 items, within which the chain is a plain loop.
    ///
    /// # Errors
    ///
    /// As for [`Self::emit`]. What no node has seen stays in `items`.
    pub fn emit_all(&mut self, items: &mut Vec<T>) -> Result<(), EmitError<()>> {
        let mut rest = Backlog::new(items);
        while !rest.is_empty() {
            match self.call((), |chain, ()| chain.push_some(&mut rest)) {
                Ok(outcome) => outcome.map_err(|Halt| self.failed())?,
                Err(()) if self.obtain_chain() => {}
                Err(()) => {
                    drop(rest);
                    return self
                        .ring
                        .blocking_send_all(items)
                        .map_err(EmitError::Refused);
                }
            }
        }
        Ok(())
    }

    /// [`Self::emit_all`] for an iterator, from which it takes 256 items at a time. So do not give
    /// it one that waits for its items.
    ///
    /// # Errors
    ///
    /// A refusal hands back the items that were taken and not sent. A failure drops them, as it
    /// does the items queued in a ring.
    pub fn emit_iter(
        &mut self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<(), EmitError<Vec<T>>> {
        let (mut items, mut gathered) = (items.into_iter(), mem::take(&mut self.gathered));
        let mut has_more = true;
        while has_more {
            gathered.extend(items.by_ref().take(STRIDE));
            has_more = gathered.len() == STRIDE;
            match self.emit_all(&mut gathered) {
                Ok(()) => {}
                Err(EmitError::Failed(failure)) => return Err(EmitError::Failed(failure)),
                Err(EmitError::Refused(refusal)) => {
                    return Err(EmitError::Refused(refusal.map(|()| gathered)));
                }
            }
        }
        self.gathered = gathered;
        Ok(())
    }

    /// Calls the chain with `argument`, or hands that back if the chain is not granted.
    #[inline]
    fn call<A>(
        &mut self,
        argument: A,
        method: impl FnOnce(&mut dyn Chain<T>, A) -> Result<(), Halt>,
    ) -> Result<Result<(), Halt>, A> {
        let (outcome, is_granted) = self.chain.with(|chain| match chain {
            Some(chain) => Ok(method(&mut **chain, argument)),
            None => Err(argument),
        });
        if !is_granted {
            self.take_over();
        }
        outcome
    }

    /// Does the work of whoever may have found the chain in use.
    #[cold]
    #[inline(never)]
    fn take_over(&self) {
        if self.cell.is_inlined() {
            self.cell.service();
        }
    }

    fn obtain_chain(&mut self) -> bool {
        self.cell.is_inlined() && self.cell.grant(&mut self.chain)
    }

    #[cold]
    fn failed<U>(&self) -> EmitError<U> {
        let failure = self.cell.failure();
        EmitError::Failed(failure.expect("without a handler, a chain halts only by failing"))
    }
}

impl<T> Drop for InlineEmitter<T> {
    fn drop(&mut self) {
        self.cell.close();
    }
}

impl<T> fmt::Debug for InlineEmitter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InlineEmitter").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for EmitError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => f.debug_tuple("Refused").field(refusal).finish(),
            Self::Failed(failure) => f.debug_tuple("Failed").field(failure).finish(),
        }
    }
}
