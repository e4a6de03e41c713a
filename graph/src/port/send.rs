//! Every way of sending, written once in terms of [`SendEnd::offer`], which never waits.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use futures_core::Stream;

use super::{MaxWait, blocked::Blocked};
use crate::{
    control::BlockedGuard,
    edge::{EdgeState, Sent},
    ring::{Backlog, RoomWaiter, SendError},
};

/// The outcome of a send whose items stay with the caller if it is refused.
type Attempt<R> = Result<R, SendError<()>>;

/// What a task's send keeps between polls.
#[derive(Default)]
pub(super) struct SendState {
    room: RoomWaiter,
    blocked: Option<Blocked>,
}

impl SendState {
    /// For a handle that is polled, and may be left alone at any time. See
    /// [`RoomWaiter::non_exclusive`].
    pub(super) fn non_exclusive() -> Self {
        Self {
            room: RoomWaiter::non_exclusive(),
            blocked: None,
        }
    }
}

/// The sending end of an edge. It supplies the first three methods.
pub(super) trait SendEnd<T>: Sized {
    /// Pushes, or applies the overflow policy. `Full` means that the policy is to wait or refuse.
    fn offer(&mut self, item: T) -> Result<Sent, SendError<T>>;

    /// Offers a run of `items`, which is not empty. With `None`, they have to go one by one.
    fn offer_many(&mut self, items: &mut Backlog<'_, T>) -> Option<Attempt<()>>;

    /// The edge, once there is one.
    fn edge(&self) -> Option<&Arc<EdgeState>>;

    /// Offers the item in `slot`, and leaves it there if it is refused.
    fn offer_slot(&mut self, slot: &mut Option<T>) -> Attempt<Sent> {
        let item = slot.take().expect("a finished send is not polled");
        self.offer(item)
            .map_err(|refusal| refusal.map(|item| *slot = Some(item)))
    }

    /// Offers at least one of `items`, which is not empty.
    fn offer_some(&mut self, items: &mut Backlog<'_, T>) -> Attempt<()> {
        self.offer_many(items)
            .unwrap_or_else(|| items.offer_first(|item| self.offer(item)))
    }

    /// Sends from a thread that may block.
    #[inline]
    fn send_blocking(&mut self, item: T, max_wait: MaxWait) -> Result<Sent, SendError<T>> {
        self.offer(item)
            .or_else(|refusal| self.persist(refusal, max_wait))
    }

    #[cold]
    #[inline(never)]
    fn persist(&mut self, refusal: SendError<T>, max_wait: MaxWait) -> Result<Sent, SendError<T>> {
        let mut slot = None;
        let refusal = refusal.map(|item| slot = Some(item));
        let outcome = self.block_on(refusal, max_wait, |this| this.offer_slot(&mut slot));
        hand_back(outcome, &mut slot)
    }

    fn send_all_blocking(&mut self, items: &mut Vec<T>) -> Attempt<()> {
        let mut items = Backlog::new(items);
        while !items.is_empty() {
            if let Err(refusal) = self.offer_some(&mut items) {
                self.block_on(refusal, MaxWait::Policy, |this| this.offer_some(&mut items))?;
            }
        }
        Ok(())
    }

    /// Repeats an attempt that has met `refusal`, for as long as that is worth it and allowed.
    fn block_on<R>(
        &mut self,
        refusal: SendError<()>,
        max_wait: MaxWait,
        mut attempt: impl FnMut(&mut Self) -> Attempt<R>,
    ) -> Attempt<R> {
        let Some(Blocked { edge, deadline, .. }) = &self.block(refusal, max_wait) else {
            return self.conclude(Err(refusal));
        };
        let _worker = BlockedGuard::on(edge, deadline.is_some());
        let mut room = RoomWaiter::default();
        let outcome = edge.wait.until_deadline(*deadline, |waker| {
            self.retry(edge, &mut room, waker, &mut attempt)
        });
        self.conclude(outcome.unwrap_or(Err(SendError::Timeout(()))))
    }

    /// Sends the item in `slot`, which stays there while this is pending.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        slot: &mut Option<T>,
        waiting: &mut SendState,
        max_wait: MaxWait,
    ) -> Poll<Result<Sent, SendError<T>>> {
        self.poll_attempt(cx, waiting, max_wait, |this| this.offer_slot(slot))
            .map(|outcome| hand_back(outcome, slot))
    }

    fn poll_send_all(
        &mut self,
        cx: &mut Context<'_>,
        items: &mut Backlog<'_, T>,
        waiting: &mut SendState,
    ) -> Poll<Attempt<()>> {
        while !items.is_empty() {
            ready!(self.poll_attempt(cx, waiting, MaxWait::Policy, |this| this.offer_some(items)))?;
        }
        Poll::Ready(Ok(()))
    }

    /// A task's form of [`Self::block_on`].
    fn poll_attempt<R>(
        &mut self,
        cx: &mut Context<'_>,
        waiting: &mut SendState,
        max_wait: MaxWait,
        mut attempt: impl FnMut(&mut Self) -> Attempt<R>,
    ) -> Poll<Attempt<R>> {
        let mut outcome = attempt(self);
        if let Err(refusal @ SendError::Full(())) = outcome
            && let Some(mut blocked) =
                (waiting.blocked.take()).or_else(|| self.block(refusal, max_wait))
        {
            let waker = Some(cx.waker());
            outcome = match self.retry(&blocked.edge, &mut waiting.room, waker, &mut attempt) {
                Poll::Ready(outcome) => outcome,
                Poll::Pending if blocked.poll_expired(cx).is_ready() => Err(SendError::Timeout(())),
                Poll::Pending => {
                    waiting.blocked = Some(blocked);
                    return Poll::Pending;
                }
            };
        }
        waiting.blocked = None;
        Poll::Ready(self.conclude(outcome))
    }

    fn block(&self, refusal: SendError<()>, max_wait: MaxWait) -> Option<Blocked> {
        let edge = self.edge().filter(|_| refusal == SendError::Full(()))?;
        Blocked::begin(edge, max_wait)
    }

    /// Registers `waker` for room in `edge`, and makes the attempt that catches room freed before.
    fn retry<R>(
        &mut self,
        edge: &EdgeState,
        room: &mut RoomWaiter,
        waker: Option<&Waker>,
        attempt: &mut impl FnMut(&mut Self) -> Attempt<R>,
    ) -> Poll<Attempt<R>> {
        if let Some(waker) = waker {
            room.register(&edge.ring, waker);
        }
        match attempt(self) {
            Err(SendError::Full(())) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        }
    }

    /// Counts a send that ends in a refusal.
    #[inline]
    fn conclude<R>(&self, outcome: Attempt<R>) -> Attempt<R> {
        if outcome.is_err()
            && let Some(counters) = self.edge().and_then(|edge| edge.counters.get())
        {
            counters.failed_sends.add(1);
        }
        outcome
    }
}

pub(super) fn hand_back<T>(
    outcome: Attempt<Sent>,
    slot: &mut Option<T>,
) -> Result<Sent, SendError<T>> {
    outcome.map_err(|refusal| refusal.map(|()| slot.take().expect("a refused item is kept")))
}

#[inline]
pub(super) async fn send<T>(
    end: &mut impl SendEnd<T>,
    item: T,
    max_wait: MaxWait,
) -> Result<Sent, SendError<T>> {
    let mut slot = match end.offer(item) {
        Ok(sent) => return Ok(sent),
        Err(SendError::Full(item)) => Some(item),
        Err(refusal) => return end.persist(refusal, MaxWait::Zero),
    };
    let mut waiting = SendState::default();
    poll_fn(|cx| end.poll_send(cx, &mut slot, &mut waiting, max_wait)).await
}

pub(super) async fn send_all<T>(end: &mut impl SendEnd<T>, items: &mut Vec<T>) -> Attempt<()> {
    let (mut items, mut waiting) = (Backlog::new(items), SendState::default());
    poll_fn(|cx| end.poll_send_all(cx, &mut items, &mut waiting)).await
}

pub(super) async fn send_stream<T>(
    end: &mut impl SendEnd<T>,
    items: impl Stream<Item = T>,
) -> Result<(), SendError<T>> {
    let mut items = pin!(items);
    while let Some(item) = poll_fn(|cx| items.as_mut().poll_next(cx)).await {
        send(end, item, MaxWait::Policy).await?;
    }
    Ok(())
}
