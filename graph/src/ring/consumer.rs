//! The reading end of a ring, of either kind. The kinds differ only in how it learns what has been
//! published.

use std::{
    sync::{
        Arc,
        atomic::Ordering::{Acquire, Relaxed, Release},
    },
    task::{Poll, Waker},
};

use super::{Core, WaitEntry, pace::Pace, slots::Slots, sync::yield_now};

/// Dropping it closes the ring and drops the items in it.
pub(crate) struct Consumer<T> {
    core: Arc<Core>,
    slots: Slots<T>,
    /// This end's copy of the head.
    head: u64,
    /// `head..published` is known to be filled.
    published: u64,
    /// Where the ring ends, once this end has fixed that.
    end: Option<u64>,
    pace: Pace,
    quiet: u32,
    entry: WaitEntry,
}

impl<T> Consumer<T> {
    pub(super) fn new(core: Arc<Core>, slots: Slots<T>) -> Self {
        Self {
            head: 0,
            published: 0,
            end: None,
            pace: Pace::new(core.capacity),
            quiet: 0,
            entry: WaitEntry::default(),
            core,
            slots,
        }
    }

    /// The fast path: takes an item that is already known of. [`Self::poll_ready`] finds more.
    #[inline]
    pub(crate) fn pop_cached(&mut self) -> Option<T> {
        // Read once: after an atomic access the compiler would load the pointer again.
        let (core, position) = (&*self.core, self.head);
        if position == self.published || core.is_aborted() {
            return None;
        }
        // SAFETY: the position is published, and the head moves past it next.
        let item = unsafe { self.slots.take(position) };
        self.head = position + 1;
        if !release(core, position + 1) {
            self.notify(1);
        }
        Some(item)
    }

    /// Moves up to `limit` items that are already known of to `out`, and returns how many.
    pub(crate) fn pop_many_cached(&mut self, out: &mut Vec<T>, limit: usize) -> usize {
        let count = self.known().min(limit);
        // SAFETY: these positions are published, and the head moves past them next.
        unsafe { self.slots.move_out(self.head, count, out) };
        self.head += count as u64;
        if !release(&self.core, self.head) {
            self.notify(count);
        }
        count
    }

    /// Looks for items, unless `wanted` are known of already. Ready with true if there is one, and
    /// with false if there never will be. If it is pending, `waker` is woken when that may change.
    pub(crate) fn poll_ready(&mut self, wanted: usize, waker: Option<&Waker>) -> Poll<bool> {
        let (Poll::Pending, Some(waker)) = (self.look(wanted), waker) else {
            return self.verdict();
        };
        self.core.items.register(&mut self.entry, waker);
        let ready = self.look(wanted);
        if ready.is_pending()
            && self.core.run_ends.is_some()
            && self.core.tail.position.load(Relaxed) != self.published
        {
            // A producer is between reserving and publishing, and may have checked for waiters
            // before this one came. Let it finish, and look again.
            yield_now();
            waker.wake_by_ref();
        }
        ready
    }

    fn look(&mut self, wanted: usize) -> Poll<bool> {
        if self.core.is_closed() {
            if self.core.is_aborted() {
                self.discard();
            } else {
                self.fix_end();
            }
        }
        if self.known() < wanted {
            self.refresh();
        }
        self.verdict()
    }

    fn verdict(&self) -> Poll<bool> {
        if self.known() > 0 {
            Poll::Ready(true)
        } else if self.end == Some(self.head) {
            Poll::Ready(false)
        } else {
            Poll::Pending
        }
    }

    fn known(&self) -> usize {
        (self.published - self.head) as usize
    }

    fn refresh(&mut self) {
        let mut position = self.published;
        self.pace.refresh(&mut self.published, || {
            let Some(run_ends) = &self.core.run_ends else {
                // Past the end, a racing producer takes its items back.
                return self
                    .end
                    .unwrap_or_else(|| self.core.tail.position.load(Acquire));
            };
            loop {
                let run_end = run_ends[self.slots.index(position)].load(Acquire);
                if run_end <= position {
                    return position;
                }
                position = run_end;
            }
        });
    }

    #[cold]
    fn notify(&mut self, freed: usize) {
        if self.core.room.check(&mut self.quiet).has_waiters() {
            self.core.room.wake(freed);
        }
    }

    fn fix_end(&mut self) -> u64 {
        *self.end.get_or_insert_with(|| self.core.fix_end())
    }

    /// Drops what a closed ring holds. The shared head stays, so these do not count as delivered.
    #[cold]
    fn discard(&mut self) {
        let end = self.fix_end();
        while self.head < end {
            if self.known() == 0 {
                self.refresh();
            }
            if self.known() == 0 {
                yield_now();
                continue;
            }
            self.head += 1;
            // SAFETY: the position is published, and this end's head has moved past it.
            drop(unsafe { self.slots.take(self.head - 1) });
        }
    }
}

/// Hands the slots before `head` back to the producers. Unless this returns true,
/// [`Consumer::notify`] must follow.
#[inline]
fn release(core: &Core, head: u64) -> bool {
    core.head.store(head, Release);
    core.room.is_clear()
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        self.core.close();
        self.discard();
        self.core.items.deregister(&mut self.entry);
    }
}
