//! A batch on its way into a ring.

use std::{ptr, slice};

use super::SendError;

/// The items of a `Vec` that have yet to be sent. Dropping it leaves exactly those in the `Vec`.
///
/// Draining the front after each partial push would make a long batch quadratic. This moves the
/// remainder once.
pub(crate) struct Backlog<'a, T> {
    /// Its length is 0 meanwhile, so leaking the backlog leaks the items and no more.
    items: &'a mut Vec<T>,
    /// `start..end` of the buffer is initialised and owned by the backlog.
    start: usize,
    end: usize,
}

impl<'a, T> Backlog<'a, T> {
    #[inline]
    pub(crate) fn new(items: &'a mut Vec<T>) -> Self {
        let end = items.len();
        // SAFETY: shortening exposes nothing uninitialised.
        unsafe { items.set_len(0) };
        Self {
            items,
            start: 0,
            end,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Gives the first item to `offer`, and takes it back if it is refused.
    pub(crate) fn offer_first<R>(
        &mut self,
        offer: impl FnOnce(T) -> Result<R, SendError<T>>,
    ) -> Result<(), SendError<()>> {
        let index = self.start;
        self.forget(1);
        // SAFETY: this item was the backlog's, and it has just given it up.
        let item = unsafe { self.items.as_ptr().add(index).read() };
        offer(item).map(drop).map_err(|refusal| {
            refusal.map(|item| {
                // SAFETY: the index is within the buffer, and has been empty since the read.
                unsafe { self.items.as_mut_ptr().add(index).write(item) };
                self.start = index;
            })
        })
    }

    /// Gives up to `limit` items from the front to `each`, stopping at its first error.
    #[inline]
    pub(crate) fn try_take<E>(
        &mut self,
        limit: usize,
        mut each: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let buffer = self.items.as_ptr();
        for at in self.start..self.start + limit.min(self.len()) {
            self.start = at + 1;
            // SAFETY: this item was the backlog's, and it has just given it up.
            each(unsafe { buffer.add(at).read() })?;
        }
        Ok(())
    }

    /// Drops every remaining item.
    pub(crate) fn clear(&mut self) {
        let (start, count) = (self.start, self.len());
        self.start = self.end;
        // SAFETY: these items were the backlog's, and it has just given them up.
        unsafe {
            ptr::slice_from_raw_parts_mut(self.items.as_mut_ptr().add(start), count).drop_in_place()
        }
    }

    #[inline]
    pub(super) fn as_slice(&self) -> &[T] {
        // SAFETY: `start..end` is initialised and lies within the buffer.
        unsafe { slice::from_raw_parts(self.items.as_ptr().add(self.start), self.len()) }
    }

    /// Gives up the first `count` items without dropping them.
    #[inline]
    pub(super) fn forget(&mut self, count: usize) {
        assert!(count <= self.len());
        self.start += count;
    }
}

impl<T> Drop for Backlog<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let buffer = self.items.as_mut_ptr();
        let count = self.len();
        // SAFETY: `start..end` is initialised. Once moved to the front, it is all the `Vec` owns.
        unsafe {
            if self.start > 0 {
                ptr::copy(buffer.add(self.start), buffer, count);
            }
            self.items.set_len(count);
        }
    }
}
