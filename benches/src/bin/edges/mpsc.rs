//! Two producers and one consumer.

use anyhow::Result;
use braidway_benches::Row;
use braidway_benches::numbers::UNIT;
use braidway_benches::pause::{Pause, Spin, Yield};
use braidway_graph::{Edge, GraphBuilder};

use crate::ends::{edge, publish, publish_all, read_batches, read_disruptor, with_channels};
use crate::transfer::{BATCH, each, from_two, in_batches, singly};

/// The three threads may outnumber the cores. With this much room, the row measures the queue and
/// not the scheduler.
const CAPACITY: usize = 65_536;

/// Runs two producers, each sending by `$publish` as `$feed` directs.
macro_rules! disruptor {
    ($feed:ident, $publish:ident, $pause:expr) => {
        || {
            let ring = disruptor::build_multi_producer(CAPACITY, || 0, $pause);
            let (mut poller, ring) = ring.new_event_poller();
            let producers = two(ring.build())
                .map(|mut producer| $feed(move |numbers| $publish(&mut producer, numbers, $pause)));
            from_two(producers, || read_disruptor!(poller, $pause))
        }
    };
}

pub(crate) fn item() -> Row {
    let row = Row::new("mpsc_item", UNIT, our_items);
    with_channels!(row, CAPACITY, items)
        .peer(
            "disruptor, 64 pauses",
            disruptor!(singly, publish, Spin::<64>),
        )
        .peer("disruptor, yielding", disruptor!(singly, publish, Yield))
        .target(1.5)
}

pub(crate) fn batch() -> Row {
    Row::new("mpsc_batch", UNIT, our_batches)
        .peer(
            "disruptor, 64 pauses",
            disruptor!(in_batches, publish_all, Spin::<64>),
        )
        .peer(
            "disruptor, yielding",
            disruptor!(in_batches, publish_all, Yield),
        )
        .target(1.2)
}

fn two<S: Clone>(sender: S) -> [S; 2] {
    [sender.clone(), sender]
}

fn items(
    send: impl FnMut(u64) -> bool + Clone + Send,
    receive: impl FnMut() -> Option<u64>,
) -> Result<f64> {
    from_two(two(send).map(singly), each(receive))
}

fn our_items() -> Result<f64> {
    let (emitter, mut inlet, _running) = edge(Edge::new(CAPACITY), GraphBuilder::source)?;
    items(
        move |n| emitter.blocking_send(n).is_ok(),
        move || inlet.blocking_recv(),
    )
}

fn our_batches() -> Result<f64> {
    let (emitter, inlet, _running) = edge(Edge::new(CAPACITY), GraphBuilder::source)?;
    let producers = two(emitter).map(|emitter| {
        let mut batch = Vec::with_capacity(BATCH);
        in_batches(move |numbers| {
            batch.extend(numbers);
            emitter.blocking_send_all(&mut batch).is_ok()
        })
    });
    from_two(producers, || read_batches(inlet, BATCH))
}
