//! Which slots are free, and waiting for one. Nothing here touches a payload.

use std::{
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    task::{Poll, Waker},
};

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

use crate::ring::{WaitEntry, WaitQueue};

/// The counts of a [`Pool`](super::Pool). They may be stale while its handles are in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// How often a slot has been taken.
    pub acquired: u64,
    /// How often a slot has been freed by its last owner.
    pub released: u64,
    /// Slots that are free.
    pub available: usize,
    /// `acquired - released`. Once the graph has ended, these are the slots that your code keeps.
    pub leaked: u64,
}

/// Hands out each index below the capacity to one taker at a time.
pub(super) struct FreeList {
    free: ArrayQueue<usize>,
    freed: WaitQueue,
    acquired: CachePadded<AtomicU64>,
    released: CachePadded<AtomicU64>,
}

impl FreeList {
    pub(super) fn new(capacity: usize) -> Self {
        let free = ArrayQueue::new(capacity);
        for index in 0..capacity {
            free.push(index).expect("the queue has room for all");
        }
        Self {
            free,
            freed: WaitQueue::new(),
            acquired: CachePadded::default(),
            released: CachePadded::default(),
        }
    }

    /// The taker sees everything that was done before the index was given back.
    pub(super) fn take(&self) -> Option<usize> {
        let index = self.free.pop()?;
        self.acquired.fetch_add(1, Relaxed);
        Some(index)
    }

    pub(super) fn give_back(&self, index: usize) {
        // Pairs with the load in `statistics`, which thus sees the acquisition too.
        self.released.fetch_add(1, Release);
        self.free.push(index).expect("an index is given back once");
        self.freed.notify_one();
    }

    pub(super) fn statistics(&self) -> Statistics {
        let released = self.released.load(Acquire);
        let acquired = self.acquired.load(Relaxed);
        Statistics {
            acquired,
            released,
            available: self.free.len(),
            leaked: acquired - released,
        }
    }

    pub(super) fn queue(&self) -> Waiter<'_> {
        Waiter {
            free_list: self,
            entry: WaitEntry::default(),
        }
    }
}

/// One wait for a slot. Each release wakes one waiter, who passes that on if it leaves a slot free.
pub(super) struct Waiter<'a> {
    free_list: &'a FreeList,
    entry: WaitEntry,
}

impl Waiter<'_> {
    pub(super) fn poll<A>(
        &mut self,
        waker: Option<&Waker>,
        attempt: impl Fn() -> Option<A>,
    ) -> Poll<A> {
        let taken = attempt().or_else(|| {
            self.free_list.freed.register(&mut self.entry, waker?);
            attempt()
        });
        taken.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.free_list.freed.deregister(&mut self.entry) && !self.free_list.free.is_empty() {
            self.free_list.freed.notify_one();
        }
    }
}
