//! The memory of a ring. It does not know which slots are filled, and never drops an item.

use std::{mem::MaybeUninit, sync::Arc};

use super::sync::UnsafeCell;

struct Slot<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: the cursors give each slot to one thread at a time, which moves an item in or out. No
// reference to an item is ever shared, so `T: Send` is enough.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    /// # Safety
    ///
    /// The caller owns the slot.
    #[inline]
    unsafe fn put(&self, item: T) {
        // SAFETY: nobody else accesses a slot that the caller owns.
        self.0
            .with_mut(|slot| unsafe { slot.cast::<T>().write(item) });
    }

    /// # Safety
    ///
    /// The caller owns the slot, and it is filled. It is empty afterwards.
    #[inline]
    unsafe fn take(&self) -> T {
        // SAFETY: the slot holds an item that nobody else accesses or will take again.
        self.0.with_mut(|slot| unsafe { slot.cast::<T>().read() })
    }
}

/// A power-of-two number of slots, addressed by position.
pub(super) struct Slots<T>(Arc<[Slot<T>]>);

impl<T> Clone for Slots<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Slots<T> {
    pub(super) fn new(capacity: usize) -> Self {
        assert!(capacity.is_power_of_two());
        let empty = |_| Slot(UnsafeCell::new(MaybeUninit::uninit()));
        Self((0..capacity).map(empty).collect())
    }

    #[inline]
    pub(super) fn index(&self, position: u64) -> usize {
        position as usize & (self.0.len() - 1)
    }

    #[inline]
    fn at(&self, position: u64) -> &Slot<T> {
        // SAFETY: the length is not 0, so an index masked by `length - 1` is below it.
        unsafe { self.0.get_unchecked(self.index(position)) }
    }

    /// The slots of `count` positions from `position`: before the wrap, and after it.
    #[inline]
    fn runs(&self, position: u64, count: usize) -> [&[Slot<T>]; 2] {
        let (wrapped, onward) = self.0.split_at(self.index(position));
        let first = count.min(onward.len());
        [&onward[..first], &wrapped[..count - first]]
    }

    /// # Safety
    ///
    /// The caller owns the slot of `position`.
    #[inline]
    pub(super) unsafe fn put(&self, position: u64, item: T) {
        // SAFETY: the caller's promise.
        unsafe { self.at(position).put(item) }
    }

    /// # Safety
    ///
    /// The caller owns the slot of `position`, and it is filled. It is empty afterwards.
    #[inline]
    pub(super) unsafe fn take(&self, position: u64) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.at(position).take() }
    }

    /// Copies `items` bit for bit into the slots from `position` on.
    ///
    /// # Safety
    ///
    /// The caller owns those slots, and sees to it that either the originals or the copies are
    /// never used or dropped.
    #[inline]
    pub(super) unsafe fn copy_in(&self, position: u64, items: &[T]) {
        let [first, second] = self.runs(position, items.len());
        let (before, after) = items.split_at(first.len());
        for (run, items) in [(first, before), (second, after)] {
            for (slot, item) in run.iter().zip(items) {
                // SAFETY: the caller owns the slot and forgets one of the two copies.
                unsafe { slot.put(std::ptr::read(item)) }
            }
        }
    }

    /// Moves `count` items from `position` on to the end of `out`. If it panics, it has moved none.
    ///
    /// # Safety
    ///
    /// The caller owns those slots, and they are filled. They are empty afterwards.
    #[inline]
    pub(super) unsafe fn move_out(&self, position: u64, count: usize, out: &mut Vec<T>) {
        out.reserve(count);
        for run in self.runs(position, count) {
            // SAFETY: the caller's promise, and each slot is visited once.
            out.extend(run.iter().map(|slot| unsafe { slot.take() }));
        }
    }
}
