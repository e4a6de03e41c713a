//! Numbering items as they enter an edge.

use super::{policy::OfferFn, shared::SharedSender};
use crate::ring::sync::Mutex;

/// An item of a [stamped source](crate::GraphBuilder::stamped_source), with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamped<T> {
    /// How many items the source accepted before this one.
    pub stamp: u64,
    /// What was sent.
    pub item: T,
}

impl<T> Stamped<T> {
    /// Replaces the item and keeps the stamp, by which a [`join`](crate::join) can find it again.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Stamped<U> {
        Stamped {
            stamp: self.stamp,
            item: convert(self.item),
        }
    }
}

/// Stamps and offers under one lock, so that the edge's order is that of the stamps. Offering never
/// waits, so nobody waits under the lock.
pub(super) fn stamper<T: Send + 'static>(sender: SharedSender<Stamped<T>>) -> OfferFn<T> {
    let next = Mutex::new(0);
    Box::new(move |item| {
        let mut next = next.lock();
        let stamp = *next;
        // Used up first, in case the offer queues the item and then unwinds.
        *next += 1;
        sender.offer(Stamped { stamp, item }).map_err(|refusal| {
            *next = stamp;
            refusal.map(|stamped| stamped.item)
        })
    })
}
