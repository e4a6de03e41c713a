//! One producer's wait for room.

use std::{sync::Arc, task::Waker};

use super::{Core, WaitEntry};

/// An entry in the queue for room on one ring, taken at the first [`RoomWaiter::register`].
///
/// The consumer wakes one producer for each slot it frees, so a producer that is woken and leaves
/// while there is room hands its wake-up to the next.
#[derive(Default)]
pub(crate) struct RoomWaiter {
    ring: Option<Arc<Core>>,
    entry: WaitEntry,
}

impl RoomWaiter {
    /// A waiter that outlives its waits. See [`WaitEntry::non_exclusive`].
    pub(crate) fn non_exclusive() -> Self {
        Self {
            ring: None,
            entry: WaitEntry::non_exclusive(),
        }
    }

    /// Asks to be woken when `ring` has room or closes. The caller must try once more to push.
    pub(crate) fn register(&mut self, ring: &Arc<Core>, waker: &Waker) {
        let ring = self.ring.get_or_insert_with(|| Arc::clone(ring));
        ring.room.register(&mut self.entry, waker);
    }

    fn leave(&mut self) {
        if let Some(ring) = &self.ring
            && ring.room.deregister(&mut self.entry)
            && ring.has_room()
        {
            ring.room.wake(1);
        }
    }
}

impl Drop for RoomWaiter {
    #[inline]
    fn drop(&mut self) {
        if self.ring.is_some() {
            self.leave();
        }
    }
}
