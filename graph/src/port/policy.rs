//! What happens around a push: the writer is checked, the overflow policy applied, and all counted.
//! Nothing here waits. `Full` leaves it to the send to wait or to refuse.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use crate::{
    control::{Halt, NodeContext},
    edge::{Overflow, Sent, WriterGuard},
    ring::{Backlog, SendError, Victim},
};

/// Finds the queued item that an offered one may replace.
pub(crate) type Matcher<T> = Box<dyn Fn(&VecDeque<T>, &T) -> Option<usize> + Send + Sync>;

/// Offers an item to an edge, by way of a sender whose type is not known here.
pub(crate) type OfferFn<T> = Box<dyn Fn(T) -> Result<Sent, SendError<T>> + Send + Sync>;

/// The part of an overflow policy that depends on the item type.
pub(crate) enum TypedPolicy<T> {
    Coalesce(Matcher<T>),
    Redirect(OfferFn<T>),
}

/// One node's use of an edge, whatever the kind of ring.
pub(super) struct Policy<T> {
    pub(super) writer: WriterGuard,
    /// The producing node, which answers for a key function and for an item that is given up.
    pub(super) node: NodeContext,
    pub(super) typed: Option<Arc<TypedPolicy<T>>>,
}

impl<T> Policy<T> {
    /// The same policy, with a writer of its own.
    pub(super) fn fork(&self) -> Self {
        Self {
            writer: WriterGuard::new(&self.writer.edge),
            node: self.node.clone(),
            typed: self.typed.clone(),
        }
    }

    /// Offers `item` by `push`, which returns the item that it has displaced, if any.
    pub(super) fn offer(
        &self,
        item: T,
        push: impl FnOnce(T) -> Result<Option<T>, SendError<T>>,
    ) -> Result<Sent, SendError<T>> {
        if self.writer.refuses() {
            return Err(SendError::Closed(item));
        }
        let edge = &*self.writer.edge;
        let mut arrivals = edge.residence.get().map(|timer| timer.arrivals.lock());
        let displaced = match push(item) {
            Ok(displaced) => displaced,
            Err(refusal) => {
                drop(arrivals);
                return self.overflow(refusal);
            }
        };
        let sent = match displaced {
            None => {
                edge.note_depth();
                Sent::Enqueued
            }
            Some(_) if edge.overflow == Overflow::Coalesce => {
                edge.overflows.coalesced.add(1);
                Sent::Coalesced
            }
            Some(_) => {
                edge.overflows.dropped_oldest.add(1);
                Sent::Enqueued
            }
        };
        if let (Some(arrivals), Sent::Enqueued) = (&mut arrivals, sent) {
            if displaced.is_some() {
                arrivals.pop_front();
            }
            arrivals.push_back(Instant::now());
        }
        // The displaced item's `Drop` is foreign code, so it runs after the count and the lock.
        drop(arrivals);
        Ok(sent)
    }

    /// Offers a run of `items` by `push`. With `None`, they have to be offered one by one.
    pub(super) fn offer_many(
        &self,
        items: &mut Backlog<'_, T>,
        push: impl FnOnce(&mut Backlog<'_, T>) -> Result<(), SendError<()>>,
    ) -> Option<Result<(), SendError<()>>> {
        let edge = &*self.writer.edge;
        if self.writer.refuses() || edge.residence.get().is_some() {
            return None;
        }
        match (push(items), edge.overflow) {
            (Ok(()), _) => edge.note_depth(),
            (Err(SendError::Full(())), Overflow::DropLatest) => {
                edge.overflows.dropped_latest.add(items.len() as u64);
                items.clear();
            }
            (Err(SendError::Full(())), Overflow::Redirect) => return None,
            (refusal, _) => return Some(refusal),
        }
        Some(Ok(()))
    }

    /// Applies the policy to the ring's refusal.
    #[cold]
    pub(super) fn overflow(&self, refusal: SendError<T>) -> Result<Sent, SendError<T>> {
        let SendError::Full(item) = refusal else {
            return Err(refusal);
        };
        let edge = &*self.writer.edge;
        if let Some(TypedPolicy::Redirect(target)) = self.typed.as_deref() {
            let sent = target(item)?;
            edge.overflows.redirected.add(1);
            return Ok(match sent {
                Sent::Enqueued => Sent::Redirected,
                other => other,
            });
        }
        if edge.overflow == Overflow::DropLatest {
            edge.overflows.dropped_latest.add(1);
            return Ok(Sent::Dropped);
        }
        Err(SendError::Full(item))
    }

    /// Chooses who makes way for `item` in the full `queue` of an edge that evicts.
    pub(super) fn victim(&self, queue: &VecDeque<T>, item: &T) -> Result<Victim, SendError<()>> {
        let Some(TypedPolicy::Coalesce(matcher)) = self.typed.as_deref() else {
            return match self.writer.edge.overflow {
                Overflow::DropOldest => Ok(Victim::Oldest),
                _ => Err(SendError::Full(())),
            };
        };
        match self.node.guard(|| Ok(matcher(queue, item))) {
            Ok(Some(index)) => Ok(Victim::At(index)),
            Ok(None) => Err(SendError::Full(())),
            Err(Halt) => Err(SendError::Closed(())),
        }
    }

    /// Fails the node, which cannot take back an item that the full edge has refused.
    pub(super) fn give_up(&self, refusal: SendError<()>) {
        let _ = self.node.guard::<()>(|| {
            Err(format!(
                "its output refused an item, as {refusal}; give that edge a policy that waits or \
                 sheds, or take the item back with `Output::try_push`"
            )
            .into())
        });
    }
}
