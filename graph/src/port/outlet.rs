//! The sending handle that has one owner.

use std::{
    fmt,
    task::{Context, Poll},
    time::Duration,
};

use futures_core::Stream;

use super::{
    MaxWait, Sender,
    send::{self, SendEnd, SendState},
};
use crate::{
    edge::Sent,
    ring::{Backlog, SendError},
};

/// Sends items into a graph from one thread or task at a time, in order.
///
/// This is the fastest way in: a send takes no lock and no compare-and-swap, unless the flow is
/// merged. Dropping the outlet closes this output. A source's outlet refuses items until the graph
/// has started, and a hosted node's until it is built.
///
/// A second producer does not compile:
///
/// ```compile_fail,E0599
/// let mut graph = braidway_graph::Graph::builder("g");
/// let (outlet, _flow) = graph.single_source::<u8>("in");
/// let second = outlet.clone();
/// ```
pub struct Outlet<T> {
    pub(super) sender: Sender<T>,
    /// For [`Self::poll_send_all`], which has no future to keep one in.
    waiting: SendState,
}

impl<T> Outlet<T> {
    pub(crate) fn new(sender: Sender<T>) -> Self {
        Self {
            sender,
            waiting: SendState::non_exclusive(),
        }
    }

    /// Sends `item` if that takes no waiting. A policy that sheds or redirects still applies.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed or full.
    #[inline]
    pub fn try_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.sender.send_blocking(item, MaxWait::Zero)
    }

    /// Sends `item`, waiting for room if the edge's policy says so. It runs on any executor, also
    /// with a time limit.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, or its policy refuses it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `item` unsent. [`Self::send_all`] keeps it.
    #[inline]
    pub async fn send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        send::send(&mut self.sender, item, MaxWait::Policy).await
    }

    /// [`Self::send`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, or its policy refuses it.
    #[inline]
    pub fn blocking_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.sender.blocking_send(item)
    }

    /// [`Self::send`] that waits up to `timeout`, in place of the policy's own wait.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, fails fast, or stays full.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `item` unsent.
    pub async fn send_timeout(&mut self, item: T, timeout: Duration) -> Result<Sent, SendError<T>> {
        send::send(&mut self.sender, item, MaxWait::Within(timeout)).await
    }

    /// [`Self::send_timeout`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, fails fast, or stays full.
    pub fn blocking_send_timeout(
        &mut self,
        item: T,
        timeout: Duration,
    ) -> Result<Sent, SendError<T>> {
        self.sender.send_blocking(item, MaxWait::Within(timeout))
    }

    /// Sends all of `items` in order, each by the edge's policy, and leaves the `Vec` empty.
    ///
    /// # Errors
    ///
    /// The first refusal. What is unsent stays in `items`.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, what is unsent stays in `items`.
    pub async fn send_all(&mut self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        send::send_all(&mut self.sender, items).await
    }

    /// [`Self::send_all`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// The first refusal. What is unsent stays in `items`.
    pub fn blocking_send_all(&mut self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        self.sender.send_all_blocking(items)
    }

    /// Sends each item of a stream as it comes. Lend the stream to keep the rest after a refusal.
    ///
    /// # Errors
    ///
    /// The first refusal, with its item. A close is noticed at the stream's next item.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the item that waits for room, if there is one.
    pub async fn send_stream(&mut self, items: impl Stream<Item = T>) -> Result<(), SendError<T>> {
        send::send_stream(&mut self.sender, items).await
    }

    /// [`Self::send_stream`] for an iterator, on a thread that may block.
    ///
    /// # Errors
    ///
    /// The first refusal, with its item.
    pub fn blocking_send_iter(
        &mut self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<(), SendError<T>> {
        items
            .into_iter()
            .try_for_each(|item| self.blocking_send(item).map(drop))
    }

    /// Sends from the front of `items` what fits, and is ready once `items` is empty.
    ///
    /// Each call moves the remainder to the front of the `Vec`, so prefer [`Self::send_all`] for a
    /// batch many times longer than the edge.
    ///
    /// # Errors
    ///
    /// The first refusal. What is unsent stays in `items`.
    pub fn poll_send_all(
        &mut self,
        cx: &mut Context<'_>,
        items: &mut Vec<T>,
    ) -> Poll<Result<(), SendError<()>>> {
        self.sender
            .poll_send_all(cx, &mut Backlog::new(items), &mut self.waiting)
    }

    /// Closes this output, as dropping it does. What it has sent is still delivered.
    ///
    /// A close cannot race a send:
    ///
    /// ```compile_fail,E0505
    /// let (mut outlet, _inlet) = braidway_graph::Edge::new(1).single_channel().unwrap();
    /// let send = outlet.send(1);
    /// outlet.close();
    /// drop(send);
    /// ```
    pub fn close(self) {}
}

impl<T> fmt::Debug for Outlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outlet").finish_non_exhaustive()
    }
}
