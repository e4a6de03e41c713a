//! The sending handle that many threads and tasks can share.

use std::{
    fmt,
    future::poll_fn,
    sync::{Arc, OnceLock},
};

use super::{Claim, SendError, Sender, Sent, offer::Offer, sender::SharedSender};
use crate::ring::{Backlog, Ticket};

/// Sends items into a graph from any number of threads and tasks.
///
/// Each sender's items keep their order; nothing is promised between senders. Dropping the last
/// clone closes this output. A source's emitter refuses items until the graph has started, and a
/// hosted node's until it is built.
///
/// Any number of tasks may wait for room at once. They are woken in order of arrival as slots are
/// freed, though a sender that has not waited may take a slot first.
pub struct Emitter<T>(Arc<OnceLock<SharedSender<T>>>);

impl<T> Emitter<T> {
    /// An emitter that refuses everything until `bind` is called.
    pub(crate) fn unbound() -> Self {
        Self(Arc::default())
    }

    /// Joins the edge of `sender`. Returns the claim through which the graph can close this
    /// emitter, and the function that lets it send.
    pub(crate) fn bind(self, sender: &Sender<T>) -> (Arc<Claim>, impl FnOnce() + use<T>) {
        let shared = sender.share();
        let claim = Arc::clone(&shared.lease);
        (claim, move || {
            self.0.get_or_init(|| shared);
        })
    }

    /// Sends `item` if that takes no waiting.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, or is full and would block.
    #[inline]
    pub fn try_send(&self, item: T) -> Result<Sent, SendError<T>> {
        match self.0.get() {
            Some(mut sender) => sender.offer(item),
            None => Err(SendError::Closed(item)),
        }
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
    pub async fn send(&self, item: T) -> Result<Sent, SendError<T>> {
        let Some(mut sender) = self.0.get() else {
            return Err(SendError::Closed(item));
        };
        let (mut slot, mut ticket) = (Some(item), Ticket::default());
        poll_fn(|cx| sender.poll_send(&mut slot, &mut ticket, Some(cx.waker()))).await
    }

    /// [`Self::send`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed.
    #[inline]
    pub fn blocking_send(&self, item: T) -> Result<Sent, SendError<T>> {
        let Some(mut sender) = self.0.get() else {
            return Err(SendError::Closed(item));
        };
        match sender.offer(item) {
            Err(SendError::Full(item)) => sender.block_on_send(item),
            outcome => outcome,
        }
    }

    /// Sends all of `items` in order, leaving the `Vec` empty. Other senders' items may come
    /// between them.
    ///
    /// # Errors
    ///
    /// If the edge is closed. What is unsent stays in `items`.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, what is unsent stays in `items`.
    pub async fn send_all(&self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        let mut sender = self.0.get().ok_or(SendError::Closed(()))?;
        let (mut items, mut ticket) = (Backlog::new(items), Ticket::default());
        poll_fn(|cx| sender.poll_send_all(&mut items, &mut ticket, cx.waker())).await
    }

    /// [`Self::send_all`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// If the edge is closed. What is unsent stays in `items`.
    pub fn blocking_send_all(&self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        self.0
            .get()
            .ok_or(SendError::Closed(()))?
            .block_on_send_all(items)
    }
}

impl<T> Clone for Emitter<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Emitter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}
