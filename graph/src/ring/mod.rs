//! Bounded rings with one consumer and either one producer or many. The module uses `unsafe`, and
//! its interface is safe.
//!
//! A *position* counts the items that came before, from 0; position `p` lives in slot
//! `p % capacity`. Positions are 64 bits wide and do not wrap (that takes centuries). Who may touch
//! a slot follows from the two cursors:
//!
//! - `head..tail` is written, or on a shared ring at least reserved. The consumer owns the part
//!   that has been published.
//! - `tail..head + capacity` is empty and belongs to the producers.
//!
//! A ring knows nothing of overflow policies or graphs, and never blocks. [`WaitQueue`] tells how a
//! side sleeps without missing its wake-up, and [`Core::fix_end`] how a close that races a push
//! loses nothing.

#![allow(unsafe_code)]

mod backlog;
mod barrier;
mod biased;
mod consumer;
mod core;
mod error;
mod locked;
mod mpsc;
mod pace;
mod room;
mod slots;
mod spsc;
pub(crate) mod sync;
mod wait_queue;

pub use self::error::SendError;
pub(crate) use self::{
    backlog::Backlog,
    biased::{FastSide, SlowSide, biased_lock},
    consumer::Consumer,
    core::{Core, Producers},
    locked::{LockedConsumer, LockedProducer, Victim, open_locked},
    mpsc::SharedProducer,
    room::RoomWaiter,
    spsc::Producer,
    wait_queue::{WaitEntry, WaitQueue},
};

use std::sync::Arc;

use slots::Slots;

/// The producing end of a new ring.
pub(crate) enum ProducerEnd<T> {
    Sole(Producer<T>),
    Shared(SharedProducer<T>),
}

/// Gives `core` its slots and returns the ring's two ends.
///
/// # Panics
///
/// If `core` has been opened before.
pub(crate) fn open<T>(core: &Arc<Core>) -> (ProducerEnd<T>, Consumer<T>) {
    core.mark_opened();
    let slots = Slots::new(core.capacity);
    let consumer = Consumer::new(Arc::clone(core), slots.clone());
    let producer = match core.run_ends {
        None => ProducerEnd::Sole(Producer::new(Arc::clone(core), slots)),
        Some(_) => ProducerEnd::Shared(SharedProducer::new(Arc::clone(core), slots)),
    };
    (producer, consumer)
}

/// The ends of a ring that is closed and empty.
///
/// A handle that has no single-producer ring holds one of these in its place. Its fast path then
/// needs no test for that case: it fails as if the ring were full or empty.
pub(crate) fn closed<T>() -> (Producer<T>, Consumer<T>) {
    let core = Arc::new(Core::new(1, Producers::One));
    core.close();
    let slots = Slots::new(core.capacity);
    (
        Producer::new(Arc::clone(&core), slots.clone()),
        Consumer::new(core, slots),
    )
}
