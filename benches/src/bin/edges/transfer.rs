//! Timing numbers on their way from one thread to another.
//!
//! A sending function says whether it succeeded, and dropping the last one must end the receiver.

use std::convert::identity;
use std::ops::Range;
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Result, ensure};
use braidway_benches::numbers::{Checksum, Run};

pub(crate) const BATCH: usize = 256;

/// A producer's whole run, which returns the numbers that it sent.
pub(crate) trait Produce: FnOnce(Run) -> Range<u64> + Send {}

impl<F: FnOnce(Run) -> Range<u64> + Send> Produce for F {}

pub(crate) fn singly(send: impl FnMut(u64) -> bool + Send) -> impl Produce {
    move |run: Run| run.items(send)
}

/// Each range has [`BATCH`] numbers.
pub(crate) fn in_batches(mut send: impl FnMut(Range<u64>) -> bool + Send) -> impl Produce {
    move |run: Run| run.blocks(|block| block.step_by(BATCH).all(|n| send(n..n + BATCH as u64)))
}

pub(crate) fn from_one(producer: impl Produce, consume: impl FnOnce() -> Checksum) -> Result<f64> {
    let run = Run::start();
    let (received, sent) = thread::scope(|scope| {
        let producer = scope.spawn(move || producer(run));
        (consume(), join(producer))
    });
    run.finish(sent, identity, received)
}

pub(crate) fn from_two(
    producers: [impl Produce; 2],
    consume: impl FnOnce() -> Checksum,
) -> Result<f64> {
    let run = Run::start();
    let (received, sent) = thread::scope(|scope| {
        let producers = producers.map(|producer| scope.spawn(move || producer(run)));
        (consume().sum, producers.map(join))
    });
    let rate = run.rate()(sent.iter().map(|sent| sent.end - sent.start).sum());
    let expected = Checksum::of(sent.into_iter().flatten()).sum;
    ensure!(
        received == expected,
        "expected the sum {expected}, received {received}"
    );
    Ok(rate)
}

/// Takes an item at a time until the end.
pub(crate) fn each(receive: impl FnMut() -> Option<u64>) -> impl FnOnce() -> Checksum {
    || Checksum::of(std::iter::from_fn(receive))
}

pub(crate) fn join<R>(thread: ScopedJoinHandle<'_, R>) -> R {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
