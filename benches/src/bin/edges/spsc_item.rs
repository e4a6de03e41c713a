//! One producer and one consumer, an item at a time, against the channels that can sleep.

use anyhow::Result;
use braidway_benches::Row;
use braidway_graph::{Edge, Graph};

use crate::transfer::{CAPACITY, UNIT, one_at_a_time};

/// The channels share no trait, only the names of their methods.
macro_rules! channel {
    ($bounded:path) => {
        || {
            let (sender, receiver) = $bounded(CAPACITY);
            one_at_a_time(
                move |n| sender.send(n).is_ok(),
                move || receiver.recv().ok(),
            )
        }
    };
}

pub(crate) fn row() -> Row {
    Row::new("spsc_item", UNIT, ours)
        .peer("kanal", channel!(kanal::bounded))
        .peer("std", channel!(std::sync::mpsc::sync_channel))
        .peer("crossbeam", channel!(crossbeam_channel::bounded))
        .target(8.0)
}

fn ours() -> Result<f64> {
    let mut graph = Graph::builder("spsc_item");
    let (mut outlet, flow) = graph.single_source("producer");
    let mut inlet = graph
        .hosted("consumer")
        .input(flow.edge(Edge::new(CAPACITY)));
    let running = graph.build()?.start()?;
    let rate = one_at_a_time(
        move |n| outlet.blocking_send(n).is_ok(),
        move || inlet.blocking_recv(),
    );
    running.stop()?;
    rate
}
