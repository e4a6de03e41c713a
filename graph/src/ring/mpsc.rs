//! The producers of a ring that has many.
//!
//! A producer reserves a run of positions by compare-and-swap on the tail, fills their slots, and
//! publishes them by storing, for the first slot, the position at which the run ends. A batch
//! therefore costs one swap and one store. A run end left from an earlier lap is at most the slot's
//! present position, since a run is no longer than the ring, so it reads as "not yet".

use std::sync::{
    Arc,
    atomic::Ordering::{Acquire, Relaxed, Release, SeqCst},
};

use super::{Backlog, Core, SendError, slots::Slots, sync::pause, wait_queue::Flags};

/// How long the loser of a race for the tail stands back, at first and at most. Meanwhile the
/// winner pushes from its own cache, which is many times faster than taking turns.
const FIRST_BACK_OFF: u32 = 16;
const LAST_BACK_OFF: u32 = 256;

pub(crate) struct SharedProducer<T> {
    core: Arc<Core>,
    slots: Slots<T>,
}

/// Positions that the consumer waits for. Nothing that can panic or block comes before they are
/// published.
struct Reservation {
    start: u64,
    count: usize,
    flags: Flags,
}

impl<T> Clone for SharedProducer<T> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.core), self.slots.clone())
    }
}

impl<T> SharedProducer<T> {
    pub(super) fn new(core: Arc<Core>, slots: Slots<T>) -> Self {
        Self { core, slots }
    }

    #[inline]
    pub(crate) fn push(&self, item: T) -> Result<(), SendError<T>> {
        let reserved = match self.reserve(1) {
            Ok(reserved) => reserved,
            Err(refusal) => return Err(refusal.map(|()| item)),
        };
        // SAFETY: the slot is reserved for this call.
        unsafe { self.slots.put(reserved.start, item) };
        self.publish(reserved);
        Ok(())
    }

    /// Pushes as many items as fit, next to each other. It fails unless that is at least one.
    pub(crate) fn push_many(&self, items: &mut Backlog<'_, T>) -> Result<(), SendError<()>> {
        assert!(!items.is_empty());
        let reserved = self.reserve(items.len())?;
        let run = &items.as_slice()[..reserved.count];
        // SAFETY: the slots are reserved for this call, and the originals are forgotten next.
        unsafe { self.slots.copy_in(reserved.start, run) };
        items.forget(reserved.count);
        self.publish(reserved);
        Ok(())
    }

    /// Reserves from 1 to `wanted` positions.
    #[inline]
    fn reserve(&self, wanted: usize) -> Result<Reservation, SendError<()>> {
        let core = &*self.core;
        let tail = &*core.tail;
        let mut back_off = FIRST_BACK_OFF;
        loop {
            if core.is_closed() {
                return Err(SendError::Closed(()));
            }
            let start = tail.position.load(Relaxed);
            let mut end = start.saturating_add(wanted as u64);
            if tail.limit.load(Acquire) < end {
                let limit = core.limit();
                if limit <= start {
                    return Err(SendError::Full(()));
                }
                tail.limit.store(limit, Release);
                end = end.min(limit);
            }
            if tail
                .position
                .compare_exchange(start, end, SeqCst, Relaxed)
                .is_ok()
            {
                let flags = core.items.check_shared();
                if flags.is_end_fixed() && !core.admits(end) {
                    return Err(SendError::Closed(()));
                }
                let count = (end - start) as usize;
                return Ok(Reservation {
                    start,
                    count,
                    flags,
                });
            }
            pause(back_off);
            back_off = LAST_BACK_OFF.min(back_off * 2);
        }
    }

    #[inline]
    fn publish(
        &self,
        Reservation {
            start,
            count,
            flags,
        }: Reservation,
    ) {
        let run_ends = self.core.run_ends.as_deref().unwrap_or_default();
        run_ends[self.slots.index(start)].store(start + count as u64, Release);
        if flags.has_waiters() {
            self.core.items.wake(1);
        }
    }
}
