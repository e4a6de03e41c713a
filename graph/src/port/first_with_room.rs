//! Sending into whichever of several edges can take the item.

use std::task::{Context, Poll, Waker};

use super::{
    MaxWait, Push, Sender,
    send::{SendEnd, SendState, hand_back},
};
use crate::{
    control::{BlockedGuard, Halt, NodeContext},
    ring::SendError,
    wait::Wait,
};

/// Deals items to blocking edges in turn, passing over those that are full. If all are, it waits on
/// all of them, so that one slow consumer leaves no other idle.
pub(crate) struct FirstWithRoom<T> {
    edges: Vec<(Sender<T>, SendState)>,
    turn: usize,
    node: NodeContext,
}

impl<T> FirstWithRoom<T> {
    pub(crate) fn new(senders: Vec<Sender<T>>, node: NodeContext) -> Self {
        let edges = senders
            .into_iter()
            .map(|sender| (sender, SendState::default()));
        Self {
            edges: edges.collect(),
            turn: 0,
            node,
        }
    }

    /// Offers the item in `slot` to each edge once.
    #[inline]
    fn poll(&mut self, slot: &mut Option<T>, waker: Option<&Waker>) -> Poll<Result<(), Halt>> {
        let count = self.edges.len();
        for _ in 0..count {
            let (sender, waiting) = &mut self.edges[self.turn];
            self.turn = if self.turn + 1 < count {
                self.turn + 1
            } else {
                0
            };
            let outcome = match waker.map(Context::from_waker) {
                Some(mut cx) => sender.poll_send(&mut cx, slot, waiting, MaxWait::Policy),
                None => match sender.offer_slot(slot) {
                    Err(SendError::Full(())) => Poll::Pending,
                    outcome => Poll::Ready(hand_back(outcome, slot)),
                },
            };
            if let Poll::Ready(outcome) = outcome {
                return Poll::Ready(outcome.map(drop).map_err(|refusal| {
                    self.node.shed(1);
                    sender.give_up(refusal)
                }));
            }
        }
        Poll::Pending
    }
}

impl<T: Send + 'static> Push<T> for FirstWithRoom<T> {
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        let mut slot = Some(item);
        if let Poll::Ready(outcome) = self.poll(&mut slot, None) {
            return outcome;
        }
        // All are full, so any one of them shows an observer what the thread waits for.
        let edge = self.edges[self.turn].0.edge();
        let _worker = edge.map(|edge| BlockedGuard::on(edge, false));
        let outcome = Wait::PHASED.until(|waker| self.poll(&mut slot, waker));
        for (_, waiting) in &mut self.edges {
            *waiting = SendState::default();
        }
        outcome
    }
}
