//! A source, three maps and a sink, cut into threads in three ways.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use braidway_benches::Row;
use braidway_benches::numbers::{Checksum, Run, UNIT, tally};
use braidway_benches::pause::{Pause, Spin, Yield};
use braidway_graph::metrics::Switches;
use braidway_graph::{Edge, Flow, Graph, Inlining, Upstream};
use disruptor::Producer;

/// As much as a default edge holds.
const CAPACITY: usize = 1024;

/// The four threads may outnumber the cores. With this much room, the row measures the rings and
/// not the scheduler. disruptor's handlers share one ring, where we have one before each.
const PHYSICAL_CAPACITY: usize = 65_536;

fn scale(n: u64) -> u64 {
    n.wrapping_mul(31)
}

fn mix(n: u64) -> u64 {
    n ^ (n >> 7)
}

fn offset(n: u64) -> u64 {
    n.wrapping_add(11)
}

fn all(n: u64) -> u64 {
    offset(mix(scale(n)))
}

pub(crate) fn inline() -> Row {
    Row::new("inline", UNIT, our_inline)
        .peer("iterator", iterator)
        .target(0.8)
}

pub(crate) fn fused() -> Row {
    Row::new("fused", UNIT, || our_fused(Switches::default()))
        .peer("disruptor, 1 pause", || one_handler(Spin::<1>))
        .peer("disruptor, 64 pauses", || one_handler(Spin::<64>))
        .peer("disruptor, yielding", || one_handler(Yield))
        .target(5.0)
}

pub(crate) fn physical() -> Row {
    let ring = Edge::new(PHYSICAL_CAPACITY).unfused();
    Row::new("physical", UNIT, move || {
        behind_a_ring(ring, ring, Switches::default())
    })
    .peer("disruptor, 64 pauses", || three_handlers(Spin::<64>))
    .peer("disruptor, yielding", || three_handlers(Yield))
    .target(1.0)
}

/// What each switch costs the `fused` row.
pub(crate) fn with_metrics() -> [Row; 3] {
    let off = Switches::default();
    let rows = [
        ("fused_counters", off.counters()),
        ("fused_histograms", off.histograms()),
        ("fused_residence", off.residence()),
    ];
    rows.map(|(name, on)| {
        Row::new(name, UNIT, move || our_fused(on)).peer("ours, no metrics", move || our_fused(off))
    })
}

/// The sink shares the last map's thread, as it shares disruptor's last handler.
fn declare(
    flow: Flow<u64, impl Upstream<Item = u64>>,
    between: Edge,
    consume: impl FnMut(u64) + Send + 'static,
) {
    flow.map("scale", scale)
        .edge(between)
        .map("mix", mix)
        .edge(between)
        .map("offset", offset)
        .sink("sum", consume);
}

/// Like [`iterator`], it hides each number, so that the compiler cannot work out the whole sum.
fn our_inline() -> Result<f64> {
    let (consume, checksum) = tally();
    let mut graph = Graph::builder("inline");
    let (mut source, flow) = graph.inline_source("numbers", Inlining::WithoutWorker);
    declare(flow, Edge::default(), consume);
    let running = graph.build()?.start()?;

    let run = Run::start();
    let sent = run.blocks(|block| source.emit_iter(block.map(black_box)).is_ok());
    running.stop()?;
    run.finish(sent, all, checksum.recv()?)
}

fn iterator() -> Result<f64> {
    let (run, mut checksum) = (Run::start(), Checksum::default());
    let sent = run.blocks(|block| {
        checksum = checksum.with(block.map(black_box).map(scale).map(mix).map(offset));
        true
    });
    run.finish(sent, all, checksum)
}

fn our_fused(switches: Switches) -> Result<f64> {
    behind_a_ring(Edge::new(CAPACITY), Edge::default(), switches)
}

fn behind_a_ring(first: Edge, between: Edge, switches: Switches) -> Result<f64> {
    let (consume, checksum) = tally();
    let mut graph = Graph::builder("chain").metrics(switches);
    let (mut source, flow) = graph.single_source("numbers");
    declare(flow.edge(first), between, consume);
    let running = graph.build()?.start()?;

    let run = Run::start();
    let sent = run.items(|n| source.blocking_send(n).is_ok());
    running.stop()?;
    run.finish(sent, all, checksum.recv()?)
}

fn one_handler(pause: impl Pause) -> Result<f64> {
    let (mut consume, checksum) = tally();
    let mut producer = disruptor::build_single_producer(CAPACITY, || 0, pause)
        .handle_events_with(move |&n, _, _| consume(all(n)))
        .build();

    let run = Run::start();
    let sent = run.items(|n| pause.until(|| producer.try_publish(|slot| *slot = n).is_ok()));
    drop(producer);
    run.finish(sent, all, checksum.recv()?)
}

/// Each handler changes the event in place. The ring orders their accesses.
fn three_handlers(pause: impl Pause) -> Result<f64> {
    let (mut consume, checksum) = tally();
    let ring = disruptor::build_single_producer(PHYSICAL_CAPACITY, AtomicU64::default, pause);
    let mut producer = ring
        .handle_events_with(|n, _, _| n.store(scale(n.load(Relaxed)), Relaxed))
        .and_then()
        .handle_events_with(|n, _, _| n.store(mix(n.load(Relaxed)), Relaxed))
        .and_then()
        .handle_events_with(move |n, _, _| consume(offset(n.load(Relaxed))))
        .build();

    let run = Run::start();
    let sent =
        run.items(|n| pause.until(|| producer.try_publish(|slot| *slot.get_mut() = n).is_ok()));
    drop(producer);
    run.finish(sent, all, checksum.recv()?)
}
