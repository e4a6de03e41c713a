//! Making a pool, and taking slots from it.

use std::{
    convert::identity,
    fmt,
    future::poll_fn,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Statistics, Unique, Vacancy, handle::Slab};
use crate::{edge::Edge, wait::Wait};

/// A fixed number of slots for payloads. Its clones share them.
///
/// Acquiring gives an `A`: a [`Vacancy`] to move a payload into or, from a [`FilledPool`], a
/// [`Unique`] payload to reuse. Waiters are woken in order of arrival, but a newcomer may overtake.
pub struct Pool<T, A = Vacancy<T>> {
    name: Arc<str>,
    slab: Arc<Slab<T>>,
    present: fn(Vacancy<T>) -> A,
}

/// A pool whose payloads are made once and reused. See [`Pool::filled`].
pub type FilledPool<T> = Pool<T, Unique<T>>;

/// A pool's capacity is out of range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("pool `{pool}` has capacity {capacity}; use 1 to {max}", max = Edge::MAX_CAPACITY)]
#[non_exhaustive]
pub struct CapacityError {
    /// The pool's name.
    pub pool: String,
    /// What was asked for.
    pub capacity: usize,
}

impl<T> Pool<T> {
    /// A pool of empty slots.
    ///
    /// # Errors
    ///
    /// Unless `capacity` is from 1 to [`Edge::MAX_CAPACITY`].
    pub fn new(name: impl Into<String>, capacity: usize) -> Result<Self, CapacityError> {
        Self::with(name.into(), capacity, || None, identity)
    }
}

impl<T> FilledPool<T> {
    /// A pool of `capacity` payloads, which `factory` makes now. They are dropped once the pool and
    /// all of its handles have been.
    ///
    /// # Errors
    ///
    /// Unless `capacity` is from 1 to [`Edge::MAX_CAPACITY`].
    pub fn filled(
        name: impl Into<String>,
        capacity: usize,
        mut factory: impl FnMut() -> T,
    ) -> Result<Self, CapacityError> {
        Self::with(name.into(), capacity, || Some(factory()), Vacancy::reuse)
    }
}

impl<T, A> Pool<T, A> {
    fn with(
        pool: String,
        capacity: usize,
        initial: impl FnMut() -> Option<T>,
        present: fn(Vacancy<T>) -> A,
    ) -> Result<Self, CapacityError> {
        if !(1..=Edge::MAX_CAPACITY).contains(&capacity) {
            return Err(CapacityError { pool, capacity });
        }
        Ok(Self {
            name: pool.into(),
            slab: Arc::new(Slab::new(capacity, initial)),
            present,
        })
    }

    /// Takes a slot if one is free.
    pub fn try_acquire(&self) -> Option<A> {
        self.slab.take().map(self.present)
    }

    /// Waits for a free slot, on any async runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future takes no slot, and costs no other waiter its turn.
    pub async fn acquire(&self) -> A {
        let mut waiter = self.slab.free_list.queue();
        poll_fn(|cx| waiter.poll(Some(cx.waker()), || self.try_acquire())).await
    }

    /// [`Self::acquire`] for a thread that may block.
    pub fn blocking_acquire(&self) -> A {
        self.block_until(None)
            .expect("only a deadline ends a wait early")
    }

    /// [`Self::blocking_acquire`] that gives up after `timeout`.
    pub fn blocking_acquire_timeout(&self, timeout: Duration) -> Option<A> {
        self.try_acquire()
            .or_else(|| self.block_until(Instant::now().checked_add(timeout)))
    }

    fn block_until(&self, deadline: Option<Instant>) -> Option<A> {
        let mut waiter = self.slab.free_list.queue();
        Wait::PHASED.until_deadline(deadline, |waker| waiter.poll(waker, || self.try_acquire()))
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many slots it has.
    pub fn capacity(&self) -> usize {
        self.slab.capacity()
    }

    /// How its slots have been used so far.
    pub fn statistics(&self) -> Statistics {
        self.slab.free_list.statistics()
    }
}

impl<T, A> Clone for Pool<T, A> {
    fn clone(&self) -> Self {
        Self {
            name: Arc::clone(&self.name),
            slab: Arc::clone(&self.slab),
            present: self.present,
        }
    }
}

impl<T, A> fmt::Debug for Pool<T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("name", &self.name)
            .field("statistics", &self.statistics())
            .finish()
    }
}
