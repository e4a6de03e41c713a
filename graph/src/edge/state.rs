//! What is known of a physical edge whatever its item type, and what it does when full.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use crossbeam_utils::CachePadded;

use super::{Edge, Overflow, SendError, Sent};
use crate::{
    ring::{Backlog, Core, Producers, sync::AtomicUsize},
    wait::Wait,
};

pub(crate) struct EdgeState {
    pub(crate) ring: Arc<Core>,
    /// How a blocked producer waits.
    pub(super) wait: Wait,
    /// The claims that keep the edge open.
    pub(super) claims: AtomicUsize,
    overflow: Overflow,
    shed: CachePadded<AtomicU64>,
}

impl EdgeState {
    pub(crate) fn new(options: Edge, producers: Producers) -> Self {
        Self {
            ring: Arc::new(Core::new(options.capacity, producers)),
            wait: Wait::PHASED,
            claims: AtomicUsize::new(0),
            overflow: options.overflow,
            shed: CachePadded::default(),
        }
    }

    /// How many items the overflow policy has dropped.
    pub(crate) fn shed(&self) -> u64 {
        self.shed.load(Relaxed)
    }

    /// Applies the overflow policy to the result of a push. `Full` remains if it says to wait.
    #[inline]
    pub(super) fn settle<T>(&self, pushed: Result<(), SendError<T>>) -> Result<Sent, SendError<T>> {
        match pushed {
            Ok(()) => Ok(Sent::Enqueued),
            Err(SendError::Full(item)) => match self.overflow {
                Overflow::Block => Err(SendError::Full(item)),
                Overflow::DropLatest => {
                    self.shed.fetch_add(1, Relaxed);
                    Ok(Sent::Dropped)
                }
            },
            Err(closed) => Err(closed),
        }
    }

    /// [`Self::settle`] for a batch, of which `rest` is still to be sent.
    pub(super) fn settle_many<T>(
        &self,
        pushed: Result<(), SendError<()>>,
        rest: &mut Backlog<'_, T>,
    ) -> Result<(), SendError<()>> {
        match (pushed, self.overflow) {
            (Err(SendError::Full(())), Overflow::DropLatest) => {
                self.shed.fetch_add(rest.len() as u64, Relaxed);
                rest.clear();
                Ok(())
            }
            _ => pushed,
        }
    }
}
