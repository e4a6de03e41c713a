//! One node's way into an edge that many threads may send to at once.

use super::policy::Policy;
use crate::{
    edge::Sent,
    ring::{Backlog, LockedProducer, SendError, SharedProducer},
};

pub(super) struct SharedSender<T> {
    pub(super) ring: SharedRing<T>,
    pub(super) policy: Policy<T>,
}

pub(super) enum SharedRing<T> {
    Slots(SharedProducer<T>),
    Locked(LockedProducer<T>),
}

impl<T> SharedSender<T> {
    /// A sender into the same edge, with a writer of its own.
    pub(super) fn fork(&self) -> Self {
        Self {
            ring: match &self.ring {
                SharedRing::Slots(ring) => SharedRing::Slots(ring.clone()),
                SharedRing::Locked(ring) => SharedRing::Locked(ring.clone()),
            },
            policy: self.policy.fork(),
        }
    }

    #[inline]
    pub(super) fn offer(&self, item: T) -> Result<Sent, SendError<T>> {
        match &self.ring {
            SharedRing::Slots(ring) if self.policy.writer.is_plain() => match ring.push(item) {
                Ok(()) => Ok(Sent::Enqueued),
                Err(refusal) => self.policy.overflow(refusal),
            },
            _ => self.offer_slowly(item),
        }
    }

    #[inline(never)]
    fn offer_slowly(&self, item: T) -> Result<Sent, SendError<T>> {
        self.policy.offer(item, |item| match &self.ring {
            SharedRing::Slots(ring) => ring.push(item).map(|()| None),
            SharedRing::Locked(ring) => {
                ring.push(item, |queue, item| self.policy.victim(queue, item))
            }
        })
    }

    pub(super) fn offer_many(
        &self,
        items: &mut Backlog<'_, T>,
    ) -> Option<Result<(), SendError<()>>> {
        match &self.ring {
            SharedRing::Slots(ring) => self.policy.offer_many(items, |items| ring.push_many(items)),
            SharedRing::Locked(_) => None,
        }
    }
}
