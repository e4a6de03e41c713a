//! The sending handle that many threads and tasks can share.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_core::Stream;

use super::{
    MaxWait, Sender, Stamped, TypedPolicy,
    policy::OfferFn,
    send::{self, SendEnd},
    shared::SharedSender,
    stamp::stamper,
};
use crate::{
    edge::{EdgeState, Sent, Writer},
    ring::{Backlog, SendError},
};

/// Sends items into a graph from any number of threads and tasks.
///
/// Each sender's items keep their order; nothing is promised between senders. Dropping the last
/// clone closes this output. A source's emitter refuses items until the graph has started, and a
/// hosted node's until it is built.
///
/// Any number of tasks may wait for room at once. They are woken in order of arrival as slots are
/// freed, though a sender that has not waited may take a slot first.
pub struct Emitter<T>(Arc<OnceLock<Binding<T>>>);

enum Binding<T> {
    Direct(SharedSender<T>),
    Stamping(OfferFn<T>, Arc<Writer>),
    /// It was closed before it was opened.
    Closed,
}

impl<T> Binding<T> {
    fn writer(&self) -> Option<&Writer> {
        match self {
            Self::Direct(sender) => Some(&sender.policy.writer),
            Self::Stamping(_, writer) => Some(writer),
            Self::Closed => None,
        }
    }
}

impl<T> Emitter<T> {
    /// An emitter that refuses everything until `bind` is called.
    pub(crate) fn unbound() -> Self {
        Self(Arc::default())
    }

    /// Joins the edge of `sender`. Returns the writer through which the graph can close this
    /// emitter, and the function that lets it send.
    pub(crate) fn bind(self, sender: &Sender<T>) -> (Arc<Writer>, impl FnOnce() + use<T>) {
        let shared = sender.share();
        let writer = Arc::clone(&shared.policy.writer);
        (writer, move || self.open(Binding::Direct(shared)))
    }

    /// If the emitter is closed already, this drops `binding` and so closes its writer.
    fn open(&self, binding: Binding<T>) {
        drop(self.0.set(binding));
    }

    /// Sends `item` if that takes no waiting. A policy that sheds or redirects still applies.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed or full.
    #[inline]
    pub fn try_send(&self, item: T) -> Result<Sent, SendError<T>> {
        { self }.send_blocking(item, MaxWait::Zero)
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
    pub async fn send(&self, item: T) -> Result<Sent, SendError<T>> {
        send::send(&mut { self }, item, MaxWait::Policy).await
    }

    /// [`Self::send`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, or its policy refuses it.
    #[inline]
    pub fn blocking_send(&self, item: T) -> Result<Sent, SendError<T>> {
        { self }.send_blocking(item, MaxWait::Policy)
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
    pub async fn send_timeout(&self, item: T, timeout: Duration) -> Result<Sent, SendError<T>> {
        send::send(&mut { self }, item, MaxWait::Within(timeout)).await
    }

    /// [`Self::send_timeout`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// Hands the item back if the edge is closed, fails fast, or stays full.
    pub fn blocking_send_timeout(&self, item: T, timeout: Duration) -> Result<Sent, SendError<T>> {
        { self }.send_blocking(item, MaxWait::Within(timeout))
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
    pub async fn send_all(&self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        send::send_all(&mut { self }, items).await
    }

    /// [`Self::send_all`] for a thread that may block.
    ///
    /// # Errors
    ///
    /// The first refusal. What is unsent stays in `items`.
    pub fn blocking_send_all(&self, items: &mut Vec<T>) -> Result<(), SendError<()>> {
        { self }.send_all_blocking(items)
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
    pub async fn send_stream(&self, items: impl Stream<Item = T>) -> Result<(), SendError<T>> {
        send::send_stream(&mut { self }, items).await
    }

    /// [`Self::send_stream`] for an iterator, on a thread that may block.
    ///
    /// # Errors
    ///
    /// The first refusal, with its item.
    pub fn blocking_send_iter(
        &self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<(), SendError<T>> {
        items
            .into_iter()
            .try_for_each(|item| self.blocking_send(item).map(drop))
    }

    /// Closes this output for every clone, for good. What they have sent is still delivered, and a
    /// send that races this is either delivered or refused with its item.
    pub fn close(&self) {
        if let Some(writer) = self.0.get_or_init(|| Binding::Closed).writer() {
            writer.close();
        }
    }
}

impl<T: Send + 'static> Emitter<T> {
    /// [`Self::bind`] for an edge of stamped items.
    pub(crate) fn bind_stamping(
        self,
        sender: &Sender<Stamped<T>>,
    ) -> (Arc<Writer>, impl FnOnce() + use<T>) {
        let shared = sender.share();
        let writer = Arc::clone(&shared.policy.writer);
        let binding = Binding::Stamping(stamper(shared), Arc::clone(&writer));
        (writer, move || self.open(binding))
    }

    /// This emitter as the target of another edge's overflow.
    pub(crate) fn into_redirect(self) -> TypedPolicy<T> {
        TypedPolicy::Redirect(Box::new(move |item| (&self).offer(item)))
    }
}

impl<T> SendEnd<T> for &Emitter<T> {
    #[inline]
    fn offer(&mut self, item: T) -> Result<Sent, SendError<T>> {
        match self.0.get() {
            Some(Binding::Direct(sender)) => sender.offer(item),
            Some(Binding::Stamping(stamper, _)) => stamper(item),
            Some(Binding::Closed) | None => Err(SendError::Closed(item)),
        }
    }

    fn offer_many(&mut self, items: &mut Backlog<'_, T>) -> Option<Result<(), SendError<()>>> {
        match self.0.get()? {
            Binding::Direct(sender) => sender.offer_many(items),
            Binding::Stamping(..) | Binding::Closed => None,
        }
    }

    fn edge(&self) -> Option<&Arc<EdgeState>> {
        Some(&self.0.get()?.writer()?.edge)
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
