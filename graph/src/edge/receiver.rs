//! The consuming end of an edge, as a node holds it.

use std::task::{Poll, Waker, ready};

use super::late::{Late, late};
use crate::{
    ring::{self, Consumer},
    run::Presence,
};

/// Dropping it closes the edge and drops the items in it.
pub(crate) struct Receiver<T> {
    /// The fast path. While `unbound`, this ring is closed and empty.
    ring: Consumer<T>,
    unbound: Option<Late<Box<Receiver<T>>>>,
    /// Keeps the graph from finishing until this end has been read to its end or dropped.
    presence: Option<Presence>,
}

impl<T> Receiver<T> {
    pub(super) fn new(ring: Consumer<T>) -> Self {
        Self {
            ring,
            unbound: None,
            presence: None,
        }
    }

    /// A receiver that is pending until it is given a real one through the function, and ends if
    /// the function is dropped.
    pub(crate) fn unbound() -> (Self, impl FnOnce(Self, Presence)) {
        let (promise, late) = late();
        let mut receiver = Self::new(ring::closed().1);
        receiver.unbound = Some(late);
        let bind = move |mut bound: Self, presence| {
            bound.presence = Some(presence);
            promise.keep(Box::new(bound));
        };
        (receiver, bind)
    }

    /// Takes an item that an earlier [`Self::poll_ready`] found.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.ring.pop_cached()
    }

    /// Looks for up to `wanted` items. Ready with true if there is one, and with false if there
    /// never will be.
    pub(crate) fn poll_ready(&mut self, wanted: usize, waker: Option<&Waker>) -> Poll<bool> {
        if let Some(late) = &self.unbound
            && let Some(bound) = ready!(late.poll_take(waker))
        {
            *self = *bound;
        }
        let more = ready!(self.ring.poll_ready(wanted, waker));
        if !more {
            self.presence = None;
        }
        Poll::Ready(more)
    }

    pub(super) fn poll_recv(&mut self, waker: Option<&Waker>) -> Poll<Option<T>> {
        while ready!(self.poll_ready(1, waker)) {
            // An abort may come between the two calls.
            if let Some(item) = self.pop() {
                return Poll::Ready(Some(item));
            }
        }
        Poll::Ready(None)
    }

    pub(super) fn poll_recv_many(
        &mut self,
        out: &mut Vec<T>,
        limit: usize,
        waker: Option<&Waker>,
    ) -> Poll<usize> {
        assert!(limit > 0, "a limit of 0 would read as the end of the edge");
        self.poll_ready(limit, waker).map(|more| {
            if more {
                self.ring.pop_many_cached(out, limit)
            } else {
                0
            }
        })
    }
}
