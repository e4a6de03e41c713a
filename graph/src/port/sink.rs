//! The sending handles as a [`Sink`].

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_sink::Sink;

use super::{
    Emitter, MaxWait, Outlet, Sender,
    send::{SendEnd, SendState},
};
use crate::ring::SendError;

/// A [`Sink`] that sends by the edge's policy. Make one with [`Emitter::into_sink`] or
/// [`Outlet::into_sink`].
///
/// It holds one item until it is flushed, and a refusal hands that item back. Closing it flushes
/// and then drops the handle. Dropping it unflushed drops that item unsent.
pub struct SendSink<T> {
    end: Option<End<T>>,
    slot: Option<T>,
    waiting: SendState,
}

enum End<T> {
    Sole(Sender<T>),
    Shared(Emitter<T>),
}

impl<T> Emitter<T> {
    /// Turns this handle into a `Sink`. Closing that leaves the other clones open.
    pub fn into_sink(self) -> SendSink<T> {
        SendSink::new(End::Shared(self))
    }
}

impl<T> Outlet<T> {
    /// Turns this handle into a `Sink`.
    pub fn into_sink(self) -> SendSink<T> {
        SendSink::new(End::Sole(self.sender))
    }
}

impl<T> SendSink<T> {
    fn new(end: End<T>) -> Self {
        Self {
            end: Some(end),
            slot: None,
            waiting: SendState::non_exclusive(),
        }
    }
}

// The item is only ever moved, never pinned.
impl<T> Unpin for SendSink<T> {}

impl<T> Sink<T> for SendSink<T> {
    type Error = SendError<T>;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.poll_flush(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, item: T) -> Result<(), Self::Error> {
        match (&self.end, &self.slot) {
            (None, _) => return Err(SendError::Closed(item)),
            (_, Some(_)) => return Err(SendError::Full(item)),
            _ => self.slot = Some(item),
        }
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let Self { end, slot, waiting } = self.get_mut();
        let sent = match end.as_mut().filter(|_| slot.is_some()) {
            Some(End::Sole(sender)) => sender.poll_send(cx, slot, waiting, MaxWait::Policy),
            Some(End::Shared(emitter)) => (&*emitter).poll_send(cx, slot, waiting, MaxWait::Policy),
            None => return Poll::Ready(Ok(())),
        };
        sent.map_ok(drop)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let flushed = ready!(self.as_mut().poll_flush(cx));
        self.end = None;
        Poll::Ready(flushed)
    }
}

impl<T> fmt::Debug for SendSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendSink").finish_non_exhaustive()
    }
}
