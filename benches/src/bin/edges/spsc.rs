//! One producer and one consumer.

use std::hint::black_box;

use anyhow::Result;
use braidway_benches::Row;
use braidway_benches::numbers::{Checksum, UNIT};
use braidway_benches::pause::{Pause, Spin};
use braidway_graph::{Edge, GraphBuilder};

use crate::ends::{
    edge, publish_all, read_batches, read_disruptor, rtrb, rtrb_has_ended, with_channels,
};
use crate::transfer::{BATCH, each, from_one, in_batches, singly};

/// As much as a default edge holds.
const CAPACITY: usize = 1024;

/// Room for 64 batches, so that the two sides need not move in step. It still fits a core's cache.
const BATCH_CAPACITY: usize = 16_384;

type Large = [u64; 32];

/// Gives `$transfer` the ends of a default edge.
macro_rules! ours {
    ($transfer:ident) => {
        || {
            let (mut outlet, mut inlet, _running) =
                edge(Edge::new(CAPACITY), GraphBuilder::single_source)?;
            $transfer(
                move |item| outlet.blocking_send(item).is_ok(),
                move || inlet.blocking_recv(),
            )
        }
    };
}

pub(crate) fn item() -> Row {
    let row = Row::new("spsc_item", UNIT, ours!(items));
    with_channels!(row, CAPACITY, items).target(8.0)
}

pub(crate) fn item_spin() -> Row {
    fn ring(pause: impl Pause) -> Result<f64> {
        let (send, receive) = rtrb(CAPACITY, pause);
        items(send, receive)
    }
    Row::new("spsc_item_spin", UNIT, ours!(items))
        .peer("rtrb, 16 pauses", || ring(Spin::<16>))
        .peer("rtrb, 64 pauses", || ring(Spin::<64>))
        .target(0.8)
}

pub(crate) fn batch() -> Row {
    Row::new("spsc_batch", UNIT, our_batches)
        .peer("rtrb, 1 pause", || rtrb_batches(Spin::<1>))
        .peer("rtrb, 64 pauses", || rtrb_batches(Spin::<64>))
        .peer("disruptor, 1 pause", || disruptor_batches(Spin::<1>))
        .peer("disruptor, 64 pauses", || disruptor_batches(Spin::<64>))
        .target(0.95)
}

pub(crate) fn large() -> Row {
    let row = Row::new("spsc_256_bytes", UNIT, ours!(large_items));
    with_channels!(row, CAPACITY, large_items).peer("rtrb, 64 pauses", || {
        let (send, receive) = rtrb(CAPACITY, Spin::<64>);
        large_items(send, receive)
    })
}

fn items(
    send: impl FnMut(u64) -> bool + Send,
    receive: impl FnMut() -> Option<u64>,
) -> Result<f64> {
    from_one(singly(send), each(receive))
}

fn large_items(
    mut send: impl FnMut(Large) -> bool + Send,
    mut receive: impl FnMut() -> Option<Large>,
) -> Result<f64> {
    items(
        move |n| send([n; _]),
        move || receive().map(|item| black_box(&item)[31]),
    )
}

fn our_batches() -> Result<f64> {
    let (mut outlet, inlet, _running) =
        edge(Edge::new(BATCH_CAPACITY), GraphBuilder::single_source)?;
    let mut batch = Vec::with_capacity(BATCH);
    let producer = in_batches(move |numbers| {
        batch.extend(numbers);
        outlet.blocking_send_all(&mut batch).is_ok()
    });
    from_one(producer, || read_batches(inlet, BATCH))
}

/// Writes and reads in place.
fn rtrb_batches(pause: impl Pause) -> Result<f64> {
    let (mut producer, mut consumer) = rtrb::RingBuffer::new(BATCH_CAPACITY);
    let producer = in_batches(move |numbers| {
        pause.until(|| {
            let chunk = producer.write_chunk_uninit(BATCH);
            chunk.is_ok_and(|chunk| chunk.fill_from_iter(numbers.clone()) == BATCH)
        })
    });
    from_one(producer, || {
        let mut checksum = Checksum::default();
        loop {
            // Only whole batches are written, so a batch never wraps.
            if let Ok(chunk) = consumer.read_chunk(BATCH) {
                checksum = checksum.with(chunk.as_slices().0.iter().copied());
                chunk.commit_all();
                continue;
            }
            if rtrb_has_ended(&consumer) {
                return checksum;
            }
            pause.pause();
        }
    })
}

fn disruptor_batches(pause: impl Pause) -> Result<f64> {
    let ring = disruptor::build_single_producer(BATCH_CAPACITY, || 0, pause);
    let (mut poller, ring) = ring.new_event_poller();
    let mut producer = ring.build();
    let producer = in_batches(move |numbers| publish_all(&mut producer, numbers, pause));
    from_one(producer, || read_disruptor!(poller, pause))
}
