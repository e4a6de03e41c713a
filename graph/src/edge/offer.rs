//! Every way of sending, written once in terms of an offer that never waits.

use std::{
    sync::Arc,
    task::{Poll, Waker, ready},
};

use super::{SendError, Sent};
use crate::{
    ring::{Backlog, Core, Ticket},
    wait::Wait,
};

pub(super) trait Offer<T>: Sized {
    /// Pushes, or applies the overflow policy. `Full` means that the policy is to wait.
    fn offer(&mut self, item: T) -> Result<Sent, SendError<T>>;

    /// Like [`Self::offer`] for at least one of `items`, which is not empty.
    fn offer_many(&mut self, items: &mut Backlog<'_, T>) -> Result<(), SendError<()>>;

    /// The ring on which to wait after `Full`.
    fn ring(&self) -> &Arc<Core>;

    fn wait(&self) -> Wait;

    /// Sends the item in `slot`, which stays there while this is pending.
    fn poll_send(
        &mut self,
        slot: &mut Option<T>,
        ticket: &mut Ticket,
        waker: Option<&Waker>,
    ) -> Poll<Result<Sent, SendError<T>>> {
        self.poll_attempt(ticket, waker, |this| {
            match this.offer(slot.take().expect("a finished send is not polled")) {
                Err(SendError::Full(item)) => {
                    *slot = Some(item);
                    Poll::Pending
                }
                outcome => Poll::Ready(outcome),
            }
        })
    }

    /// Ready once at least one of `items` has been sent.
    fn poll_send_some(
        &mut self,
        items: &mut Backlog<'_, T>,
        ticket: &mut Ticket,
        waker: Option<&Waker>,
    ) -> Poll<Result<(), SendError<()>>> {
        self.poll_attempt(ticket, waker, |this| match this.offer_many(items) {
            Err(SendError::Full(())) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        })
    }

    fn poll_send_all(
        &mut self,
        items: &mut Backlog<'_, T>,
        ticket: &mut Ticket,
        waker: &Waker,
    ) -> Poll<Result<(), SendError<()>>> {
        while !items.is_empty() {
            ready!(self.poll_send_some(items, ticket, Some(waker)))?;
        }
        Poll::Ready(Ok(()))
    }

    #[cold]
    #[inline(never)]
    fn block_on_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        let (mut slot, mut ticket) = (Some(item), Ticket::default());
        self.wait()
            .until(|waker| self.poll_send(&mut slot, &mut ticket, waker))
    }

    fn block_on_send_all(&mut self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        let (mut items, mut ticket) = (Backlog::new(items), Ticket::default());
        while !items.is_empty() {
            self.wait()
                .until(|waker| self.poll_send_some(&mut items, &mut ticket, waker))?;
        }
        Ok(())
    }

    /// Makes an attempt and, if it must wait, enlists `waker` and makes the second attempt that
    /// catches room freed in between.
    fn poll_attempt<R>(
        &mut self,
        ticket: &mut Ticket,
        waker: Option<&Waker>,
        mut attempt: impl FnMut(&mut Self) -> Poll<R>,
    ) -> Poll<R> {
        match (attempt(self), waker) {
            (Poll::Pending, Some(waker)) => {
                ticket.enlist(self.ring(), waker);
                attempt(self)
            }
            (outcome, _) => outcome,
        }
    }
}
