//! The producing end of an edge, as a node holds it.

use std::{fmt, sync::Arc, task::Poll};

use super::{
    Claim, EdgeState, Receiver, SendError, Sent,
    late::{Late, late},
    lease::Lease,
    offer::Offer,
};
use crate::{
    ring::{self, Backlog, Core, Producer, ProducerEnd, SharedProducer},
    wait::Wait,
};

/// One node's way into an edge of any kind. Dropping it closes that node's output.
pub struct Sender<T> {
    /// The fast path. On any route but `Sole` this ring is closed, and refuses everything.
    sole: Producer<T>,
    route: Route<T>,
}

enum Route<T> {
    Sole(Lease),
    Shared(SharedSender<T>),
    Unbound(Late<Box<Sender<T>>>),
}

/// One node's way into an edge with several producers, usable from many threads at once.
pub(super) struct SharedSender<T> {
    ring: SharedProducer<T>,
    pub(super) lease: Lease,
}

impl<T> Sender<T> {
    /// Makes the ring of `edge`, and returns its two ends.
    pub(crate) fn open(edge: &Arc<EdgeState>) -> (Self, Receiver<T>) {
        let (producer, consumer) = ring::open(&edge.ring);
        let lease = Lease::new(edge);
        let sender = match producer {
            ProducerEnd::Sole(sole) => Self {
                sole,
                route: Route::Sole(lease),
            },
            ProducerEnd::Shared(ring) => Self::by(Route::Shared(SharedSender { ring, lease })),
        };
        (sender, Receiver::new(consumer))
    }

    /// A sender that refuses everything until it is given a real one through the function.
    pub(crate) fn unbound() -> (Self, impl FnOnce(Self)) {
        let (promise, late) = late();
        let bind = move |sender| promise.keep(Box::new(sender));
        (Self::by(Route::Unbound(late)), bind)
    }

    fn by(route: Route<T>) -> Self {
        Self {
            sole: ring::closed().0,
            route,
        }
    }

    /// A sender into the same edge, which has several producers, for another node.
    pub(crate) fn fork(&self) -> Self {
        Self::by(Route::Shared(self.share()))
    }

    pub(super) fn share(&self) -> SharedSender<T> {
        let Route::Shared(shared) = &self.route else {
            unreachable!("the plan gives an edge with several producers a shared ring");
        };
        SharedSender {
            ring: shared.ring.clone(),
            lease: Lease::new(&shared.lease.edge),
        }
    }

    /// The claim through which the graph can close this sender.
    pub(crate) fn claim(&self) -> Option<&Arc<Claim>> {
        match &self.route {
            Route::Sole(lease) | Route::Shared(SharedSender { lease, .. }) => Some(lease),
            Route::Unbound(_) => None,
        }
    }

    #[inline]
    pub(super) fn try_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        match self.sole.push_cached(item) {
            Ok(()) => Ok(Sent::Enqueued),
            Err(item) => self.offer(item),
        }
    }

    #[inline]
    pub(crate) fn blocking_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        match self.sole.push_cached(item) {
            Ok(()) => Ok(Sent::Enqueued),
            Err(item) => self.blocking_send_slowly(item),
        }
    }

    #[cold]
    #[inline(never)]
    fn blocking_send_slowly(&mut self, item: T) -> Result<Sent, SendError<T>> {
        match self.offer(item) {
            Err(SendError::Full(item)) => self.block_on_send(item),
            outcome => outcome,
        }
    }

    #[inline]
    fn bind(&mut self) {
        if let Route::Unbound(late) = &self.route
            && let Poll::Ready(Some(sender)) = late.poll_take(None)
        {
            *self = *sender;
        }
    }
}

impl<T> Offer<T> for Sender<T> {
    #[inline(never)]
    fn offer(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.bind();
        match &self.route {
            Route::Sole(lease) if lease.refuses() => Err(SendError::Closed(item)),
            Route::Sole(lease) => lease.edge.settle(self.sole.push(item)),
            Route::Shared(shared) => { shared }.offer(item),
            Route::Unbound(_) => Err(SendError::Closed(item)),
        }
    }

    fn offer_many(&mut self, items: &mut Backlog<'_, T>) -> Result<(), SendError<()>> {
        self.bind();
        match &self.route {
            Route::Sole(lease) if lease.refuses() => Err(SendError::Closed(())),
            Route::Sole(lease) => lease.edge.settle_many(self.sole.push_many(items), items),
            Route::Shared(shared) => { shared }.offer_many(items),
            Route::Unbound(_) => Err(SendError::Closed(())),
        }
    }

    fn ring(&self) -> &Arc<Core> {
        match &self.route {
            Route::Shared(shared) => shared.ring.core(),
            Route::Sole(_) | Route::Unbound(_) => self.sole.core(),
        }
    }

    fn wait(&self) -> Wait {
        self.claim().map_or(Wait::PHASED, |claim| claim.edge.wait)
    }
}

impl<T> Offer<T> for &SharedSender<T> {
    #[inline]
    fn offer(&mut self, item: T) -> Result<Sent, SendError<T>> {
        if self.lease.refuses() {
            return Err(SendError::Closed(item));
        }
        self.lease.edge.settle(self.ring.push(item))
    }

    fn offer_many(&mut self, items: &mut Backlog<'_, T>) -> Result<(), SendError<()>> {
        if self.lease.refuses() {
            return Err(SendError::Closed(()));
        }
        self.lease
            .edge
            .settle_many(self.ring.push_many(items), items)
    }

    fn ring(&self) -> &Arc<Core> {
        self.ring.core()
    }

    fn wait(&self) -> Wait {
        self.lease.edge.wait
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}
