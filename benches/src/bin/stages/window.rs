//! A count for each key in each tumbling window of event time, on one thread.
//!
//! Event `n` happens at `n` microseconds. Both contenders hash with foldhash.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use braidway_benches::Row;
use braidway_benches::numbers::{Run, UNIT, tally};
use braidway_graph::window::Windows;
use braidway_graph::{Graph, Inlining};
use foldhash::HashMap;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{Inspect, Operator};

const KEYS: u64 = 1024;

/// The events in one window.
const WINDOW: u64 = 65_536;

/// Events between two steps of timely's worker: few enough to be still in the cache.
const STEP: u64 = 4096;

fn key(n: u64) -> u64 {
    (n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % KEYS
}

/// Results are summed, since their order within a window is open.
fn digest(window: u64, key: u64, count: u64) -> u64 {
    (window * KEYS + key + 1).wrapping_mul(count * count)
}

pub(crate) fn row() -> Row {
    Row::new("window", UNIT, ours)
        .peer("timely", timely)
        .target(2.0)
}

fn finish(run: Run, sent: Range<u64>, received: u64) -> Result<f64> {
    let rate = run.rate()(sent.end - sent.start);
    let mut expected = 0_u64;
    for window in 0..sent.end.div_ceil(WINDOW) {
        let mut counts = [0; KEYS as usize];
        for n in sent.start.max(window * WINDOW)..sent.end.min((window + 1) * WINDOW) {
            counts[key(n) as usize] += 1;
        }
        let digests = (0..).zip(counts).map(|(key, n)| digest(window, key, n));
        expected = digests.fold(expected, u64::wrapping_add);
    }
    ensure!(
        received == expected,
        "expected the digest {expected}, received {received}"
    );
    Ok(rate)
}

fn ours() -> Result<f64> {
    let (mut consume, checksum) = tally();
    let windows = Windows::tumbling(Duration::from_micros(WINDOW))
        .event_time(|&n: &u64| Duration::from_micros(n));
    let mut graph = Graph::builder("window");
    let (mut source, flow) = graph.inline_source("events", Inlining::WithoutWorker);
    flow.window(
        "count",
        windows,
        |&n| key(n),
        |count: &mut u64, _| *count += 1,
    )
    .sink("sum", move |count| {
        let window = count.start.as_micros() as u64 / WINDOW;
        consume(digest(window, count.key, count.value));
    });
    let graph = graph.build()?;
    ensure!(graph.plan().fallbacks.is_empty(), "the chain is not inline");
    let running = graph.start()?;

    let run = Run::start();
    let sent = run.blocks(|block| source.emit_iter(block).is_ok());
    running.stop()?;
    finish(run, sent, checksum.recv()?.sum)
}

/// A window is an epoch, so that timely tracks time for each batch and not for each event.
fn timely() -> Result<f64> {
    let (run, sent, checksum) = timely::execute_directly(|worker| {
        let (mut consume, checksum) = tally();
        let mut input = InputHandle::<u64, CapacityContainerBuilder<Vec<u64>>>::new();
        worker.dataflow(|scope| {
            let counts = input
                .to_stream(scope)
                .unary_frontier(Pipeline, "count", |_, _| {
                    let (mut open, mut spare) = (BTreeMap::new(), Vec::<HashMap<u64, u64>>::new());
                    move |(input, frontier), output| {
                        input.for_each_stamp(|stamp, batches| {
                            let capability = stamp.retain_least(0).expect("an event has a time");
                            let (_, counts) = open
                                .entry(*capability.time())
                                .or_insert_with(|| (capability, spare.pop().unwrap_or_default()));
                            for batch in batches {
                                for n in batch.drain(..) {
                                    *counts.entry(key(n)).or_default() += 1;
                                }
                            }
                        });
                        let ended = open.extract_if(.., |window, _| !frontier.less_equal(window));
                        for (window, (capability, mut counts)) in ended {
                            let results = counts.drain().map(|(key, count)| (window, key, count));
                            output.session(&capability).give_iterator(results);
                            spare.push(counts);
                        }
                    }
                });
            counts
                .container::<Vec<_>>()
                .inspect(move |&(window, key, count)| consume(digest(window, key, count)));
        });

        let run = Run::start();
        let sent = run.items(|n| {
            if n % STEP == 0 {
                input.advance_to(n / WINDOW);
                worker.step();
            }
            input.send(n);
            true
        });
        (run, sent, checksum)
    });
    finish(run, sent, checksum.recv()?.sum)
}
