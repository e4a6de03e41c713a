//! A ring whose producers may take queued items out again. Both ends take a lock.
//!
//! It keeps the cursors of its [`Core`], so that it is observed and awaited like any ring. An item
//! that displaces another moves neither cursor.
//!
//! The lock does the work of the handshakes. A waiter registers and then looks under the lock, and
//! the other side checks for waiters after its own turn, so one notices the other. A push checks
//! for a close under the lock, so none follows the look that found the ring closed and empty.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::Ordering::{Relaxed, Release},
    },
    task::{Poll, Waker},
};

use super::{
    Core, SendError, WaitEntry,
    sync::{AtomicU64, Mutex},
};

/// The item that makes way in a full ring.
#[derive(Clone, Copy)]
pub(crate) enum Victim {
    /// The oldest leaves, and the new item joins at the back.
    Oldest,
    /// The new item replaces the one at this index, counted from the oldest.
    At(usize),
}

pub(crate) struct LockedProducer<T> {
    core: Arc<Core>,
    queue: Arc<Mutex<VecDeque<T>>>,
}

/// Dropping it closes the ring and drops the items in it.
pub(crate) struct LockedConsumer<T> {
    core: Arc<Core>,
    queue: Arc<Mutex<VecDeque<T>>>,
    /// So many items are there at least, since only this end shortens the queue.
    known: usize,
    entry: WaitEntry,
}

/// Like [`open`](super::open), for this kind of ring.
pub(crate) fn open_locked<T>(core: &Arc<Core>) -> (LockedProducer<T>, LockedConsumer<T>) {
    core.mark_opened();
    let queue = Arc::new(Mutex::new(VecDeque::with_capacity(core.capacity)));
    let consumer = LockedConsumer {
        core: Arc::clone(core),
        queue: Arc::clone(&queue),
        known: 0,
        entry: WaitEntry::default(),
    };
    let core = Arc::clone(core);
    (LockedProducer { core, queue }, consumer)
}

/// Moves a cursor, under the lock.
fn advance(cursor: &AtomicU64, count: usize) {
    cursor.store(cursor.load(Relaxed) + count as u64, Release);
}

impl<T> Clone for LockedProducer<T> {
    fn clone(&self) -> Self {
        Self {
            core: Arc::clone(&self.core),
            queue: Arc::clone(&self.queue),
        }
    }
}

impl<T> LockedProducer<T> {
    /// Pushes `item`. If the ring is full, `choose` names the item to displace, which is returned,
    /// or the refusal.
    pub(crate) fn push(
        &self,
        item: T,
        choose: impl FnOnce(&VecDeque<T>, &T) -> Result<Victim, SendError<()>>,
    ) -> Result<Option<T>, SendError<T>> {
        let mut queue = self.queue.lock();
        if self.core.is_closed() {
            return Err(SendError::Closed(item));
        }
        if queue.len() == self.core.capacity {
            return match choose(&queue, &item) {
                Ok(Victim::At(index)) => Ok(Some(mem::replace(&mut queue[index], item))),
                Ok(Victim::Oldest) => {
                    let oldest = queue.pop_front();
                    queue.push_back(item);
                    Ok(oldest)
                }
                Err(refusal) => Err(refusal.map(|()| item)),
            };
        }
        queue.push_back(item);
        advance(&self.core.tail.position, 1);
        drop(queue);
        if self.core.items.check_shared().has_waiters() {
            self.core.items.wake(1);
        }
        Ok(None)
    }
}

impl<T> LockedConsumer<T> {
    /// Takes an item that [`Self::poll_ready`] has found.
    pub(crate) fn pop_cached(&mut self) -> Option<T> {
        if self.known == 0 || self.core.is_aborted() {
            return None;
        }
        self.take(1, VecDeque::pop_front)
    }

    /// Moves up to `limit` items that are already known of to `out`, and returns how many.
    pub(crate) fn pop_many_cached(&mut self, out: &mut Vec<T>, limit: usize) -> usize {
        let count = self.known.min(limit);
        self.take(count, |queue| out.extend(queue.drain(..count)));
        count
    }

    fn take<R>(&mut self, count: usize, remove: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut queue = self.queue.lock();
        let taken = remove(&mut queue);
        self.known -= count;
        advance(&self.core.head, count);
        drop(queue);
        if self.core.room.check_shared().has_waiters() {
            self.core.room.wake(count);
        }
        taken
    }

    /// As [`Consumer::poll_ready`](super::Consumer::poll_ready).
    pub(crate) fn poll_ready(&mut self, waker: Option<&Waker>) -> Poll<bool> {
        match (self.look(), waker) {
            (Poll::Pending, Some(waker)) => {
                self.core.items.register(&mut self.entry, waker);
                self.look()
            }
            (verdict, _) => verdict,
        }
    }

    fn look(&mut self) -> Poll<bool> {
        if self.core.is_aborted() {
            self.discard();
            return Poll::Ready(false);
        }
        let queue = self.queue.lock();
        self.known = queue.len();
        if self.known > 0 || self.core.is_closed() {
            Poll::Ready(self.known > 0)
        } else {
            Poll::Pending
        }
    }

    /// Drops what a closed ring holds, outside the lock.
    fn discard(&mut self) {
        self.known = 0;
        let items = mem::take(&mut *self.queue.lock());
        drop(items);
    }
}

impl<T> Drop for LockedConsumer<T> {
    fn drop(&mut self) {
        self.core.close();
        self.core.items.deregister(&mut self.entry);
        self.discard();
    }
}
