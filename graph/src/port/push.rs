//! Where a node puts its items: into an edge or, if that is fused, straight into the next node.

use std::time::Instant;

use super::{MaxWait, Sender, send::SendEnd};
use crate::{control::Halt, edge::Sent, ring::SendError};

/// A node's logic together with all that is fused after it. After a [`Halt`] it is only dropped,
/// which closes its outputs.
pub trait Push<T>: Send + 'static {
    /// Handles one item.
    fn push(&mut self, item: T) -> Result<(), Halt>;

    /// [`Self::push`] that hands the item back if a ring refuses it. A direct call never does.
    #[inline]
    fn offer(&mut self, item: T, max_wait: MaxWait) -> Result<Result<Sent, SendError<T>>, Halt> {
        let _ = max_wait;
        self.push(item).map(|()| Ok(Sent::Enqueued))
    }

    /// Whether this is an edge, which refuses the item that it halts on. A node has taken that item,
    /// and accounts for it.
    fn is_edge(&self) -> bool {
        false
    }

    /// The input has ended cleanly.
    fn finish(&mut self) -> Result<(), Halt> {
        Ok(())
    }

    /// When [`Self::tick`] is next due. With `None`, the worker reads no clock.
    #[inline]
    fn deadline(&self) -> Result<Option<Instant>, Halt> {
        Ok(None)
    }

    /// Runs the timers that are due at `now`.
    fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        let _ = now;
        Ok(())
    }

    /// Runs any timers that are due, and returns when to call this again.
    #[inline]
    fn tick_if_due(&mut self) -> Result<Option<Instant>, Halt> {
        let deadline = self.deadline()?;
        if let Some(deadline) = deadline {
            let now = Instant::now();
            if deadline <= now {
                self.tick(now)?;
            }
        }
        Ok(deadline)
    }
}

impl<T: Send + 'static> Push<T> for Sender<T> {
    #[inline(always)]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        self.blocking_send(item)
            .map(drop)
            .map_err(|refusal| self.give_up(refusal))
    }

    #[inline]
    fn offer(&mut self, item: T, max_wait: MaxWait) -> Result<Result<Sent, SendError<T>>, Halt> {
        Ok(self.send_blocking(item, max_wait))
    }

    fn is_edge(&self) -> bool {
        true
    }
}

impl<T: 'static> Push<T> for Box<dyn Push<T>> {
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        (**self).push(item)
    }

    fn offer(&mut self, item: T, max_wait: MaxWait) -> Result<Result<Sent, SendError<T>>, Halt> {
        (**self).offer(item, max_wait)
    }

    fn is_edge(&self) -> bool {
        (**self).is_edge()
    }

    fn finish(&mut self) -> Result<(), Halt> {
        (**self).finish()
    }

    fn deadline(&self) -> Result<Option<Instant>, Halt> {
        (**self).deadline()
    }

    fn tick(&mut self, now: Instant) -> Result<(), Halt> {
        (**self).tick(now)
    }
}
