//! The producing end of an edge, as a node holds it.

use std::{fmt, sync::Arc, task::Poll};

use super::{
    MaxWait, Receiver, TypedPolicy,
    late::{Late, late},
    policy::Policy,
    receiver::AnyConsumer,
    send::SendEnd,
    shared::{SharedRing, SharedSender},
};
use crate::{
    control::{Halt, NodeContext},
    edge::{EdgeState, Sent, Writer, WriterGuard},
    ring::{self, Backlog, Producer, ProducerEnd, SendError},
};

/// One node's way into an edge of any kind. Dropping it closes that node's output.
pub struct Sender<T> {
    /// The fast path. On any route but `Sole` this ring is closed, and refuses everything.
    sole: Producer<T>,
    route: Route<T>,
}

enum Route<T> {
    Sole(Policy<T>),
    Shared(SharedSender<T>),
    Unbound(Late<Box<Sender<T>>>),
}

impl<T> Sender<T> {
    /// Makes the ring of `edge`, which is an output of `node`, and returns its two ends.
    pub(crate) fn open(edge: &Arc<EdgeState>, node: NodeContext) -> (Self, Receiver<T>) {
        if edge.is_watched() {
            edge.ring.divert(true);
        }
        let policy = Policy {
            writer: WriterGuard::new(edge),
            node,
            typed: None,
        };
        let shared = |ring, policy| Self::by(Route::Shared(SharedSender { ring, policy }));
        if edge.overflow.evicts() {
            let (producer, consumer) = ring::open_locked(&edge.ring);
            let receiver = Receiver::new(edge, AnyConsumer::Locked(consumer));
            return (shared(SharedRing::Locked(producer), policy), receiver);
        }
        let (producer, consumer) = ring::open(&edge.ring);
        let sender = match producer {
            ProducerEnd::Sole(sole) => Self {
                sole,
                route: Route::Sole(policy),
            },
            ProducerEnd::Shared(ring) => shared(SharedRing::Slots(ring), policy),
        };
        (sender, Receiver::new(edge, AnyConsumer::Slots(consumer)))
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

    /// A sender into the same edge, which has several producers, for `node`.
    pub(crate) fn fork(&self, node: NodeContext) -> Self {
        let mut shared = self.share();
        shared.policy.node = node;
        Self::by(Route::Shared(shared))
    }

    pub(super) fn share(&self) -> SharedSender<T> {
        let Route::Shared(shared) = &self.route else {
            unreachable!("the plan gives an edge with several producers a shared ring");
        };
        shared.fork()
    }

    /// Completes the edge's overflow policy, before the sender is forked or used.
    pub(crate) fn with_policy(mut self, typed: TypedPolicy<T>) -> Self {
        if let Route::Sole(policy) | Route::Shared(SharedSender { policy, .. }) = &mut self.route {
            policy.typed = Some(Arc::new(typed));
        }
        self
    }

    fn policy(&self) -> Option<&Policy<T>> {
        match &self.route {
            Route::Sole(policy) | Route::Shared(SharedSender { policy, .. }) => Some(policy),
            _ => None,
        }
    }

    /// The writer through which the graph can close this sender.
    pub(crate) fn writer(&self) -> Option<&Arc<Writer>> {
        self.policy().map(|policy| &*policy.writer)
    }

    #[inline]
    pub(crate) fn try_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.send_blocking(item, MaxWait::Zero)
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
        self.offer_slowly(item)
            .or_else(|refusal| self.persist(refusal, MaxWait::Policy))
    }

    /// Drops a refused item for a node that cannot take it back, and that must count it. Unless the
    /// edge has closed, the node fails.
    #[cold]
    pub(crate) fn give_up(&self, refusal: SendError<T>) -> Halt {
        if !matches!(refusal, SendError::Closed(_))
            && let Some(policy) = self.policy()
        {
            policy.give_up(refusal.map(drop));
        }
        Halt
    }

    #[inline]
    fn bind(&mut self) {
        if let Route::Unbound(late) = &self.route
            && let Poll::Ready(Some(sender)) = late.poll_take(None)
        {
            *self = *sender;
        }
    }

    #[inline(never)]
    fn offer_slowly(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.bind();
        match &mut self.route {
            Route::Sole(policy) => policy.offer(item, |item| self.sole.push(item).map(|()| None)),
            Route::Shared(shared) => shared.offer(item),
            Route::Unbound(_) => Err(SendError::Closed(item)),
        }
    }
}

impl<T> SendEnd<T> for Sender<T> {
    #[inline]
    fn offer(&mut self, item: T) -> Result<Sent, SendError<T>> {
        match self.sole.push_cached(item) {
            Ok(()) => Ok(Sent::Enqueued),
            Err(item) => self.offer_slowly(item),
        }
    }

    fn offer_many(&mut self, items: &mut Backlog<'_, T>) -> Option<Result<(), SendError<()>>> {
        match &self.route {
            Route::Sole(policy) => policy.offer_many(items, |items| self.sole.push_many(items)),
            Route::Shared(shared) => shared.offer_many(items),
            _ => None,
        }
    }

    fn edge(&self) -> Option<&Arc<EdgeState>> {
        self.writer().map(|writer| &writer.edge)
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}
