//! The two ends of each contender's queue.

use std::ops::Range;

use anyhow::Result;
use braidway_benches::numbers::Checksum;
use braidway_benches::pause::Pause;
use braidway_graph::{Edge, Flow, Graph, GraphBuilder, Inlet, Running};
use disruptor::Producer;

use crate::transfer::BATCH;

/// Starts a graph of one edge, from the source that `source` declares.
pub(crate) fn edge<S, T: Send + 'static>(
    options: Edge,
    source: impl FnOnce(&mut GraphBuilder, &'static str) -> (S, Flow<T>),
) -> Result<(S, Inlet<T>, Running)> {
    let mut graph = Graph::builder("edge");
    let (sender, flow) = source(&mut graph, "producer");
    let inlet = graph.hosted("consumer").input(flow.edge(options));
    Ok((sender, inlet, graph.build()?.start()?))
}

/// Reads an inlet to its end, up to `limit` at a time.
pub(crate) fn read_batches(mut inlet: Inlet<u64>, limit: usize) -> Checksum {
    let (mut checksum, mut batch) = (Checksum::default(), Vec::with_capacity(limit));
    while inlet.blocking_recv_many(&mut batch, limit) > 0 {
        checksum = checksum.with(batch.drain(..));
    }
    checksum
}

/// Adds the channels that can sleep as peers. They share no trait, only the names of their methods.
macro_rules! with_channels {
    ($row:expr, $capacity:expr, $transfer:expr) => {{
        macro_rules! channel {
            ($bounded:path) => {
                || {
                    let (sender, receiver) = $bounded($capacity);
                    $transfer(
                        move |item| sender.send(item).is_ok(),
                        move || receiver.recv().ok(),
                    )
                }
            };
        }
        $row.peer("kanal", channel!(kanal::bounded))
            .peer("std", channel!(std::sync::mpsc::sync_channel))
            .peer("crossbeam", channel!(crossbeam_channel::bounded))
    }};
}
pub(crate) use with_channels;

/// An rtrb ring whose ends wait by `pause`.
pub(crate) fn rtrb<T: Copy + Send>(
    capacity: usize,
    pause: impl Pause,
) -> (
    impl FnMut(T) -> bool + Send,
    impl FnMut() -> Option<T> + Send,
) {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(capacity);
    let send = move |item| pause.until(|| producer.push(item).is_ok());
    let receive = move || {
        loop {
            match consumer.pop() {
                Ok(item) => return Some(item),
                Err(_) if rtrb_has_ended(&consumer) => return None,
                Err(_) => pause.pause(),
            }
        }
    };
    (send, receive)
}

pub(crate) fn rtrb_has_ended<T>(consumer: &rtrb::Consumer<T>) -> bool {
    consumer.is_abandoned() && {
        // `is_abandoned` does not order the producer's last push before the look that follows.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        consumer.is_empty()
    }
}

/// Reads a disruptor to its end, taking all that is ready at each look. The bound on its barrier
/// cannot be named, so a function cannot do this.
macro_rules! read_disruptor {
    ($poller:expr, $pause:expr) => {{
        let mut checksum = braidway_benches::numbers::Checksum::default();
        loop {
            match $poller.poll() {
                Ok(mut events) => checksum = checksum.with((&mut events).copied()),
                Err(disruptor::Polling::NoEvents) => $pause.pause(),
                Err(disruptor::Polling::Shutdown) => break checksum,
            }
        }
    }};
}
pub(crate) use read_disruptor;

/// Publishes one number.
pub(crate) fn publish(producer: &mut impl Producer<u64>, n: u64, pause: impl Pause) -> bool {
    pause.until(|| producer.try_publish(|slot| *slot = n).is_ok())
}

/// Publishes one batch, written in place.
pub(crate) fn publish_all(
    producer: &mut impl Producer<u64>,
    batch: Range<u64>,
    pause: impl Pause,
) -> bool {
    pause.until(|| {
        let published = producer.try_batch_publish(BATCH, |slots| {
            slots.zip(batch.clone()).for_each(|(slot, n)| *slot = n);
        });
        published.is_ok()
    })
}
