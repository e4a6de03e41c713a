//! One producer's wait for room.

use std::{sync::Arc, task::Waker};

use super::{Core, Place};

/// A place in the queue for room on one ring, taken at the first [`Ticket::enlist`].
///
/// The consumer wakes one producer for each slot it frees, so a producer that is woken and leaves
/// while there is room hands its wake-up to the next.
#[derive(Default)]
pub(crate) struct Ticket {
    ring: Option<Arc<Core>>,
    place: Place,
}

impl Ticket {
    /// A ticket that outlives its waits. See [`Place::standing`].
    pub(crate) fn standing() -> Self {
        Self {
            ring: None,
            place: Place::standing(),
        }
    }

    /// Asks to be woken when `ring` has room or closes. The caller must try once more to push.
    pub(crate) fn enlist(&mut self, ring: &Arc<Core>, waker: &Waker) {
        let ring = self.ring.get_or_insert_with(|| Arc::clone(ring));
        ring.room.enlist(&mut self.place, waker);
    }

    fn leave(&mut self) {
        if let Some(ring) = &self.ring
            && ring.room.withdraw(&mut self.place)
            && ring.has_room()
        {
            ring.room.wake(1);
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if self.ring.is_some() {
            self.leave();
        }
    }
}
