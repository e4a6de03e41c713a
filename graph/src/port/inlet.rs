//! The receiving handle of a hosted node.

use std::{
    fmt,
    future::poll_fn,
    iter::{self, FusedIterator},
    pin::Pin,
    task::{Context, Poll},
};

use futures_core::Stream;

use super::Receiver;
use crate::edge::TryRecvError;

/// Receives the items of one edge. It is a [`Stream`], and a `for` loop blocks on it.
///
/// The edge ends once its producers have closed it and it is drained. It also ends, at once, when
/// the graph aborts or fails; [`Monitor::failure`](crate::Monitor::failure) tells a failure from a
/// clean end. Dropping the inlet closes the edge and drops the items in it. Until the graph is
/// built, the edge is empty.
pub struct Inlet<T> {
    receiver: Receiver<T>,
}

impl<T> Inlet<T> {
    pub(crate) fn new(receiver: Receiver<T>) -> Self {
        Self { receiver }
    }

    /// Blocks for each item in turn, until the end.
    pub fn iter(&mut self) -> impl Iterator<Item = T> {
        iter::from_fn(|| self.blocking_recv())
    }

    /// Takes the next item if it is ready.
    ///
    /// # Errors
    ///
    /// Says whether one may still come.
    #[inline]
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        if let Some(item) = self.receiver.pop() {
            return Ok(item);
        }
        match self.receiver.poll_recv(None) {
            Poll::Ready(item) => item.ok_or(TryRecvError::Closed),
            Poll::Pending => Err(TryRecvError::Empty),
        }
    }

    /// Polls for the next item, which is `None` at the end. Only the latest waker is woken.
    #[inline]
    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        match self.receiver.pop() {
            None => self.receiver.poll_recv(Some(cx.waker())),
            item => Poll::Ready(item),
        }
    }

    /// Waits for the next item, and returns `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn recv(&mut self) -> Option<T> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// [`Self::recv`] for a thread that may block.
    #[inline]
    pub fn blocking_recv(&mut self) -> Option<T> {
        self.receiver.pop().or_else(|| self.block_on_recv())
    }

    #[cold]
    #[inline(never)]
    fn block_on_recv(&mut self) -> Option<T> {
        self.receiver
            .wait()
            .until(|waker| self.receiver.poll_recv(waker))
    }

    /// The polling form of [`Self::recv_many`]. Only the latest waker is woken.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    pub fn poll_recv_many(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<T>,
        limit: usize,
    ) -> Poll<usize> {
        self.receiver.poll_recv_many(out, limit, Some(cx.waker()))
    }

    /// Waits for an item, appends up to `limit` that are ready to `out`, and returns how many.
    /// That is 0 only at the end.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn recv_many(&mut self, out: &mut Vec<T>, limit: usize) -> usize {
        poll_fn(|cx| self.poll_recv_many(cx, out, limit)).await
    }

    /// [`Self::recv_many`] for a thread that may block.
    ///
    /// # Panics
    ///
    /// If `limit` is 0.
    pub fn blocking_recv_many(&mut self, out: &mut Vec<T>, limit: usize) -> usize {
        self.receiver
            .wait()
            .until(|waker| self.receiver.poll_recv_many(out, limit, waker))
    }
}

impl<T> Stream for Inlet<T> {
    type Item = T;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.get_mut().poll_recv(cx)
    }
}

impl<T> IntoIterator for Inlet<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}

/// An [`Inlet`] as an iterator, which blocks for each item.
#[derive(Debug)]
pub struct IntoIter<T>(Inlet<T>);

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.blocking_recv()
    }
}

impl<T> FusedIterator for IntoIter<T> {}

impl<T> fmt::Debug for Inlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inlet").finish_non_exhaustive()
    }
}
