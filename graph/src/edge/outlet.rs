//! The sending handle that has one owner.

use std::{
    fmt,
    future::poll_fn,
    task::{Context, Poll},
};

use super::{SendError, Sender, Sent, offer::Offer};
use crate::ring::{Backlog, Ticket};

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
    sender: Sender<T>,
    /// For [`Self::poll_send_all`], which has no future to keep one in.
    ticket: Ticket,
}

impl<T> Outlet<T> {
    pub(crate) fn new(sender: Sender<T>) -> Self {
        Self {
            sender,
            ticket: Ticket::standing(),
        }
    }

    /// Sends `item` if that takes no waiting.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, or is full and would block.
    #[inline]
    pub fn try_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.sender.try_send(item)
    }

    /// Sends `item`, waiting for room if the edge's policy says so.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `item` unsent. [`Self::send_all`] keeps it.
    #[inline]
    pub async fn send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        let mut slot = match self.try_send(item) {
            Err(SendError::Full(item)) => Some(item),
            outcome => return outcome,
        };
        let mut ticket = Ticket::default();
        poll_fn(|cx| {
            self.sender
                .poll_send(&mut slot, &mut ticket, Some(cx.waker()))
        })
        .await
    }

    /// [`Self::send`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed.
    #[inline]
    pub fn blocking_send(&mut self, item: T) -> Result<Sent, SendError<T>> {
        self.sender.blocking_send(item)
    }

    /// Sends all of `items` in order, leaving the `Vec` empty.
    ///
    /// # Errors
    ///
    /// If the edge is closed. What is unsent stays in `items`.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, what is unsent stays in `items`.
    pub async fn send_all(&mut self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        let (mut items, mut ticket) = (Backlog::new(items), Ticket::default());
        poll_fn(|cx| {
            self.sender
                .poll_send_all(&mut items, &mut ticket, cx.waker())
        })
        .await
    }

    /// [`Self::send_all`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// If the edge is closed. What is unsent stays in `items`.
    pub fn blocking_send_all(&mut self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        self.sender.block_on_send_all(items)
    }

    /// Sends from the front of `items` what fits, and is ready once `items` is empty.
    ///
    /// Each call moves the remainder to the front of the `Vec`, so prefer [`Self::send_all`] for a
    /// batch many times longer than the edge.
    ///
    /// # Errors
    ///
    /// If the edge is closed. What is unsent stays in `items`.
    pub fn poll_send_all(
        &mut self,
        cx: &mut Context<'_>,
        items: &mut Vec<T>,
    ) -> Poll<Result<(), SendError<()>>> {
        self.sender
            .poll_send_all(&mut Backlog::new(items), &mut self.ticket, cx.waker())
    }
}

impl<T> fmt::Debug for Outlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outlet").finish_non_exhaustive()
    }
}
