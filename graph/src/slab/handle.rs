//! The owners of a slot.
//!
//! A slot's value is touched only through an [`Owner`]. The first owner takes the slot's index from
//! [`FreeList`], each further one is made from an existing one, and the last gives the index back.
//! So an owner that finds the count at 1 while it is mutably borrowed has the slot to itself.

#![allow(unsafe_code)]

use std::{
    cell::UnsafeCell,
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{
            AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
    },
};

use crossbeam_utils::CachePadded;

use super::free_list::FreeList;

pub(super) struct Slab<T> {
    pub(super) free_list: FreeList,
    slots: Box<[CachePadded<Slot<T>>]>,
    /// Values outlive their owners.
    reuses: bool,
}

struct Slot<T> {
    owners: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: Like a mutex, a slot passes its value from thread to thread. Only `Handle` and a borrowed
// `Unique` let several threads see it at once, and their markers demand `T: Sync` for that.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slab<T> {
    /// If `initial` gives values, they are reused.
    pub(super) fn new(capacity: usize, mut initial: impl FnMut() -> Option<T>) -> Self {
        let slot = |_| {
            CachePadded::new(Slot {
                owners: AtomicUsize::new(0),
                value: UnsafeCell::new(initial()),
            })
        };
        let mut slots: Box<[_]> = (0..capacity).map(slot).collect();
        Self {
            free_list: FreeList::new(capacity),
            reuses: slots[0].value.get_mut().is_some(),
            slots,
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// A free slot, whose value is there only if it is reused.
    pub(super) fn take(self: &Arc<Self>) -> Option<Vacancy<T>> {
        let index = self.free_list.take()?;
        self.slots[index].owners.store(1, Relaxed);
        let slab = Arc::clone(self);
        Some(Vacancy(Owner { slab, index }))
    }
}

struct Owner<T> {
    slab: Arc<Slab<T>>,
    index: usize,
}

impl<T> Owner<T> {
    fn slot(&self) -> &Slot<T> {
        &self.slab.slots[self.index]
    }

    fn payload(&self) -> &T {
        // SAFETY: The value is written only by a sole owner that is mutably borrowed. This owner is
        // borrowed immutably, and while it exists no other is sole.
        let value = unsafe { &*self.slot().value.get() };
        value.as_ref().expect("only a vacancy has no payload")
    }

    /// # Safety
    ///
    /// No other owner of the slot may exist, and the drops of earlier ones must have been acquired.
    unsafe fn value_mut(&mut self) -> &mut Option<T> {
        // SAFETY: By the contract, nothing else can reach the value while `self` is borrowed.
        unsafe { &mut *self.slot().value.get() }
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        /// Frees the slot after the payload has gone, even if its `Drop` panics.
        struct GiveBack<'a>(&'a FreeList, usize);

        impl Drop for GiveBack<'_> {
            fn drop(&mut self) {
                self.0.give_back(self.1);
            }
        }

        // Releases this owner's reads to whoever is sole next, and acquires those of the others.
        if self.slot().owners.fetch_sub(1, AcqRel) > 1 {
            return;
        }
        // SAFETY: The count has just shown that this is the last owner.
        let payload = (!self.slab.reuses).then(|| unsafe { self.value_mut() }.take());
        let _give_back = GiveBack(&self.slab.free_list, self.index);
        drop(payload);
    }
}

/// A slot that is yet to get its payload. Dropping it frees the slot.
pub struct Vacancy<T>(Owner<T>);

impl<T> Vacancy<T> {
    /// Moves `payload` in. It is dropped with its last handle.
    pub fn fill(mut self, payload: T) -> Handle<T> {
        // SAFETY: A vacancy is the first owner of its slot, and makes no other.
        *unsafe { self.0.value_mut() } = Some(payload);
        Handle(self.0, PhantomData)
    }

    pub(super) fn reuse(self) -> Unique<T> {
        Unique(self.0, PhantomData)
    }
}

/// The only owner of a reused payload, which it may change. Dropping it frees the slot.
///
/// The payload is as its previous owner left it.
pub struct Unique<T>(Owner<T>, PhantomData<T>);

impl<T> Unique<T> {
    /// Gives up the right to change the payload, for the right to [retain](Handle::retain) it.
    pub fn share(self) -> Handle<T> {
        Handle(self.0, PhantomData)
    }
}

impl<T> Deref for Unique<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.payload()
    }
}

impl<T> DerefMut for Unique<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: A `Unique` is the first owner of its slot, and makes no other.
        let value = unsafe { self.0.value_mut() };
        value.as_mut().expect("only a vacancy has no payload")
    }
}

/// One owner of a read-only payload. Dropping the last one frees the slot.
///
/// There is no other way to release it, so a use after release does not compile:
///
/// ```compile_fail,E0382
/// let pool = braidway_graph::slab::Pool::new("texts", 1).unwrap();
/// let text = pool.blocking_acquire().fill("gone");
/// drop(text);
/// text.len();
/// ```
///
/// Nor does sharing a payload between threads unless it is `Sync`:
///
/// ```compile_fail,E0277
/// let pool = braidway_graph::slab::Pool::new("cells", 1).unwrap();
/// let cell = pool.blocking_acquire().fill(std::cell::Cell::new(0));
/// std::thread::spawn(move || cell.set(1));
/// ```
pub struct Handle<T>(Owner<T>, PhantomData<Arc<T>>);

impl<T> Handle<T> {
    /// Makes another owner of the same payload. `clone` does the same.
    #[must_use]
    pub fn retain(&self) -> Self {
        // The `Arc` aborts long before it overflows, and counts at least as many.
        let slab = Arc::clone(&self.0.slab);
        self.0.slot().owners.fetch_add(1, Relaxed);
        let index = self.0.index;
        Self(Owner { slab, index }, PhantomData)
    }

    /// The payload for changing, if `this` is its only owner.
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        // Pairs with the decrements of the owners that have gone.
        if this.0.slot().owners.load(Acquire) > 1 {
            return None;
        }
        // SAFETY: There is no other owner, and none can be made while this one is borrowed.
        unsafe { this.0.value_mut() }.as_mut()
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        self.retain()
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.payload()
    }
}

impl<T> fmt::Debug for Vacancy<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vacancy").finish_non_exhaustive()
    }
}

impl<T: fmt::Debug> fmt::Debug for Unique<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: fmt::Debug> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
