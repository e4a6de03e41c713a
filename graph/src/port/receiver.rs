//! The consuming end of an edge, as a node holds it.

use std::{
    sync::Arc,
    task::{Poll, Waker, ready},
};

use super::late::{Late, late};
use crate::{
    control::KeepAlive,
    edge::EdgeState,
    ring::{self, Consumer, LockedConsumer},
    wait::Wait,
};

/// Dropping it closes the edge and drops the items in it.
pub(crate) struct Receiver<T> {
    /// The fast path. While `unbound`, or if there is a `detour`, this ring is closed and empty.
    ring: Consumer<T>,
    /// A ring that has a lock, or whose items are timed.
    detour: Option<Box<AnyConsumer<T>>>,
    edge: Option<Reading>,
    unbound: Option<Late<Box<Receiver<T>>>>,
    /// Keeps the graph from finishing until this end has been read to its end or dropped.
    keep_alive: Option<KeepAlive>,
}

pub(super) enum AnyConsumer<T> {
    Slots(Consumer<T>),
    Locked(LockedConsumer<T>),
}

/// The consumer's hold on its edge. Dropping it closes a redirect along with the ring.
struct Reading(Arc<EdgeState>);

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<T> Receiver<T> {
    pub(super) fn new(edge: &Arc<EdgeState>, consumer: AnyConsumer<T>) -> Self {
        let (ring, detour) = match consumer {
            AnyConsumer::Slots(ring) if edge.residence.get().is_none() => (ring, None),
            other => (ring::closed().1, Some(Box::new(other))),
        };
        Self {
            ring,
            detour,
            edge: Some(Reading(Arc::clone(edge))),
            unbound: None,
            keep_alive: None,
        }
    }

    /// A receiver that is pending until it is given a real one through the function, and ends if
    /// the function is dropped.
    pub(crate) fn unbound() -> (Self, impl FnOnce(Self, KeepAlive)) {
        let (promise, late) = late();
        let receiver = Self {
            ring: ring::closed().1,
            detour: None,
            edge: None,
            unbound: Some(late),
            keep_alive: None,
        };
        let bind = move |mut bound: Self, keep_alive| {
            bound.keep_alive = Some(keep_alive);
            promise.keep(Box::new(bound));
        };
        (receiver, bind)
    }

    /// Takes an item that an earlier [`Self::poll_ready`] found.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        match self.ring.pop_cached() {
            None if self.detour.is_some() => self.pop_by_detour(),
            item => item,
        }
    }

    #[cold]
    #[inline(never)]
    fn pop_by_detour(&mut self) -> Option<T> {
        let item = match self.detour.as_deref_mut()? {
            AnyConsumer::Slots(ring) => ring.pop_cached(),
            AnyConsumer::Locked(ring) => ring.pop_cached(),
        }?;
        self.time(1);
        Some(item)
    }

    fn pop_many(&mut self, out: &mut Vec<T>, limit: usize) -> usize {
        let count = match self.detour.as_deref_mut() {
            None => return self.ring.pop_many_cached(out, limit),
            Some(AnyConsumer::Slots(ring)) => ring.pop_many_cached(out, limit),
            Some(AnyConsumer::Locked(ring)) => ring.pop_many_cached(out, limit),
        };
        self.time(count);
        count
    }

    fn time(&self, taken: usize) {
        if let Some(residence) = self.edge.as_ref().and_then(|edge| edge.0.residence.get()) {
            residence.depart(taken);
        }
    }

    /// Looks for up to `wanted` items. Ready with true if there is one, and with false if there
    /// never will be.
    pub(crate) fn poll_ready(&mut self, wanted: usize, waker: Option<&Waker>) -> Poll<bool> {
        ready!(self.poll_bound(waker));
        let verdict = match self.detour.as_deref_mut() {
            None => self.ring.poll_ready(wanted, waker),
            Some(AnyConsumer::Slots(ring)) => ring.poll_ready(wanted, waker),
            Some(AnyConsumer::Locked(ring)) => ring.poll_ready(waker),
        };
        if verdict == Poll::Ready(false) {
            self.keep_alive = None;
        }
        verdict
    }

    #[inline]
    fn poll_bound(&mut self, waker: Option<&Waker>) -> Poll<()> {
        if let Some(late) = &self.unbound
            && let Some(bound) = ready!(late.poll_take(waker))
        {
            *self = *bound;
        }
        Poll::Ready(())
    }

    /// The edge's wait strategy.
    pub(super) fn wait(&mut self) -> Wait {
        let _ = self.poll_bound(None);
        self.edge.as_ref().map_or(Wait::PHASED, |edge| edge.0.wait)
    }

    pub(crate) fn poll_recv(&mut self, waker: Option<&Waker>) -> Poll<Option<T>> {
        while ready!(self.poll_ready(1, waker)) {
            // An abort may come between the two calls.
            if let Some(item) = self.pop() {
                return Poll::Ready(Some(item));
            }
        }
        Poll::Ready(None)
    }

    pub(crate) fn poll_recv_many(
        &mut self,
        out: &mut Vec<T>,
        limit: usize,
        waker: Option<&Waker>,
    ) -> Poll<usize> {
        assert!(limit > 0, "a limit of 0 would read as the end of the edge");
        self.poll_ready(limit, waker)
            .map(|more| if more { self.pop_many(out, limit) } else { 0 })
    }
}
