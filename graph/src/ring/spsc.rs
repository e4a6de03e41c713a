//! The producer of a ring that has only one. It takes a slot without compare-and-swap.

use std::sync::{Arc, atomic::Ordering::Release};

use super::{Backlog, Core, SendError, pace::Pace, slots::Slots};

pub(crate) struct Producer<T> {
    core: Arc<Core>,
    slots: Slots<T>,
    /// This end's copy of the tail.
    tail: u64,
    /// `tail..limit` is known to be free.
    limit: u64,
    pace: Pace,
    quiet: u32,
}

impl<T> Producer<T> {
    pub(super) fn new(core: Arc<Core>, slots: Slots<T>) -> Self {
        Self {
            tail: 0,
            limit: 0,
            pace: Pace::new(core.capacity),
            quiet: 0,
            core,
            slots,
        }
    }

    /// The fast path: pushes into room that is already known of, or hands the item back.
    #[inline(always)]
    pub(crate) fn push_cached(&mut self, item: T) -> Result<(), T> {
        self.push_unless(item, Core::is_closed_or_diverted)
    }

    #[inline]
    fn push_unless(&mut self, item: T, barred: impl FnOnce(&Core) -> bool) -> Result<(), T> {
        // Read once: after an atomic access the compiler would load the pointer again.
        let (core, position) = (&*self.core, self.tail);
        if position == self.limit || barred(core) {
            return Err(item);
        }
        // SAFETY: the position is below `limit`, so the consumer has left its slot, and it is not
        // published yet.
        unsafe { self.slots.put(position, item) };
        self.tail = position + 1;
        if publish(core, position + 1) || self.notify(|| ()) {
            Ok(())
        } else {
            // SAFETY: the slot was just filled, and the consumer stops short of it.
            Err(unsafe { self.slots.take(position) })
        }
    }

    pub(crate) fn push(&mut self, item: T) -> Result<(), SendError<T>> {
        self.room(1);
        self.push_unless(item, Core::is_closed)
            .map_err(|item| self.refusal(item))
    }

    /// Pushes as many items as fit. It fails unless that is at least one.
    pub(crate) fn push_many(&mut self, items: &mut Backlog<'_, T>) -> Result<(), SendError<()>> {
        let count = self.room(items.len());
        if count == 0 || self.core.is_closed() {
            return Err(self.refusal(()));
        }
        // SAFETY: these slots are free and not published yet. If the consumer will read the
        // copies, the originals are forgotten below.
        unsafe { self.slots.copy_in(self.tail, &items.as_slice()[..count]) };
        self.tail += count as u64;
        if publish(&self.core, self.tail) {
            items.forget(count);
        } else if !self.notify(|| items.forget(count)) {
            return Err(SendError::Closed(()));
        }
        Ok(())
    }

    /// Returns whether the consumer will read what was just published. If so, runs `accepted` and
    /// only then wakes the consumer, because a waker may panic.
    #[cold]
    fn notify(&mut self, accepted: impl FnOnce()) -> bool {
        let flags = self.core.items.check(&mut self.quiet);
        if flags.is_end_fixed() && !self.core.admits(self.tail) {
            return false;
        }
        accepted();
        if flags.has_waiters() {
            self.core.items.wake(1);
        }
        true
    }

    /// How many of `wanted` slots are free.
    fn room(&mut self, wanted: usize) -> usize {
        if self.limit - self.tail < wanted as u64 {
            self.pace.refresh(&mut self.limit, || self.core.limit());
        }
        wanted.min((self.limit - self.tail) as usize)
    }

    fn refusal<I>(&self, item: I) -> SendError<I> {
        if self.core.is_closed() {
            SendError::Closed(item)
        } else {
            SendError::Full(item)
        }
    }
}

/// Moves the tail. Unless this returns true, [`Producer::notify`] must follow.
#[inline]
fn publish(core: &Core, tail: u64) -> bool {
    core.tail.position.store(tail, Release);
    core.items.is_clear()
}
