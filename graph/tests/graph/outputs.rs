//! How a stage's output meets a full edge.

use std::{sync::mpsc, time::Duration};

use braidway_graph::{
    Edge, Flow, Graph, Inlet, Output, Overflow, Running, SendError, Sent, Stage, StageError,
};

use crate::fixtures::{drain, start};

/// Turns `n` into the numbers below it, and stops when its output closes.
struct Expand;

impl Stage<u32> for Expand {
    type Out = u32;

    fn process(&mut self, count: u32, out: &mut impl Output<u32>) -> Result<(), StageError> {
        for n in 0..count {
            if out.is_closed() {
                break;
            }
            out.push(n);
        }
        Ok(())
    }
}

/// Starts a graph that pushes `0..count` at an edge that nobody reads.
fn flood(count: u32, shape: impl FnOnce(Flow<u32>) -> Flow<u32>) -> (Inlet<u32>, Running) {
    let mut graph = Graph::builder("flood");
    let (emitter, flow) = graph.source("in");
    let inlet = shape(flow.stage("expand", Expand).boxed()).inlet("out");
    let running = start(graph);
    emitter.try_send(count).unwrap();
    (inlet, running)
}

/// Accepted, shed and held at the edge into `out`, once the stage has done.
fn account_when(running: &Running, accepted: u64) -> (u64, u64, u64) {
    loop {
        let account = running.account();
        let edge = account.edges.iter().find(|edge| edge.to == "out").unwrap();
        assert_eq!(edge.accepted, edge.delivered + edge.shed + edge.held);
        assert!(edge.held <= 4, "the edge holds more than its capacity");
        if edge.accepted >= accepted {
            return (edge.accepted, edge.shed, edge.held);
        }
        std::thread::yield_now();
    }
}

#[test]
fn an_expanding_stage_before_a_stopped_reader_sheds_all_but_the_capacity() {
    const COUNT: u32 = 50_000;
    let lossy = |policy| move |flow: Flow<u32>| flow.edge(Edge::new(4).overflow(policy));
    let coalescing = |flow: Flow<u32>| flow.edge(Edge::new(4)).coalesce(|n| n % 4);
    for ((mut inlet, running), first) in [
        (flood(COUNT, lossy(Overflow::DropLatest)), 0),
        (flood(COUNT, lossy(Overflow::DropOldest)), COUNT - 4),
        (flood(COUNT, coalescing), COUNT - 4),
    ] {
        let total = u64::from(COUNT);
        assert_eq!(account_when(&running, total), (total, total - 4, 4));
        assert!(drain(&mut inlet).into_iter().eq(first..first + 4));
    }
}

#[test]
fn a_stopped_reader_holds_up_an_expanding_stage_and_then_its_source() {
    let mut graph = Graph::builder("bounded");
    let (emitter, flow) = graph.source("in");
    let expanded = flow.edge(Edge::new(2)).stage("expand", Expand);
    let (main, spill) = expanded.edge(Edge::new(4)).redirect();
    let _inlets = [main.inlet("out"), spill.edge(Edge::new(2)).inlet("spill")];
    let running = start(graph);

    emitter.blocking_send_iter([1_000_000; 3]).unwrap();
    while running.account().edges[2].accepted < 2 {
        std::thread::yield_now();
    }
    let refused = emitter.blocking_send_timeout(7, Duration::from_millis(10));
    assert_eq!(refused, Err(SendError::Timeout(7)));
    let edges = running.account().edges;
    let figures = edges.iter().map(|edge| (edge.accepted, edge.held));
    assert!(figures.eq([(3, 2), (4, 4), (2, 2)]), "{edges:?}");
}

#[test]
fn a_refused_push_is_counted_and_fails_the_stage() {
    for policy in [
        Overflow::FailFast,
        Overflow::BlockFor(Duration::from_millis(1)),
    ] {
        let (_inlet, running) = flood(9, |flow| flow.edge(Edge::new(4).overflow(policy)));
        let failure = futures_executor::block_on(running.finished()).unwrap_err();
        assert_eq!(failure.node, "expand");
        assert!(failure.to_string().contains("try_push"), "{failure}");
        assert_eq!(account_when(&running, 4), (4, 0, 4));
        let nodes = running.account().nodes;
        let stage = nodes.iter().find(|node| node.name == "expand").unwrap();
        assert_eq!(stage.shed, 1);
    }
}

type Outcome = Result<Sent, SendError<u32>>;

/// Tries each item, pushes it again with a timeout, and reports both outcomes.
struct Careful(mpsc::Sender<[Outcome; 2]>);

impl Stage<u32> for Careful {
    type Out = u32;

    fn process(&mut self, n: u32, out: &mut impl Output<u32>) -> Result<(), StageError> {
        let brief = Duration::from_millis(1);
        Ok(self.0.send([out.try_push(n), out.push_timeout(n, brief)])?)
    }
}

#[test]
fn a_stage_takes_a_refused_item_back_from_a_try_or_a_timed_push() {
    let (full, timeout) = (Err(SendError::Full(2)), Err(SendError::Timeout(2)));
    for (policy, expected) in [
        (Overflow::Block, [full, timeout]),
        (Overflow::FailFast, [full, full]),
        (Overflow::DropLatest, [Ok(Sent::Dropped); 2]),
    ] {
        let (report, outcomes) = mpsc::channel();
        let mut graph = Graph::builder("careful");
        let (emitter, flow) = graph.source("in");
        let flow = flow.stage("careful", Careful(report));
        let _inlet = flow.edge(Edge::new(2).overflow(policy)).inlet("out");
        let running = start(graph);
        emitter.blocking_send_iter([1, 2]).unwrap();
        emitter.close();
        assert_eq!(
            Vec::from_iter(outcomes),
            [[Ok(Sent::Enqueued); 2], expected]
        );
        assert!(running.failure().is_none());
    }
}

#[test]
fn a_try_or_a_timed_push_over_a_fused_edge_runs_the_next_node() {
    let (report, outcomes) = mpsc::channel();
    let mut graph = Graph::builder("fused");
    let (emitter, flow) = graph.source("in");
    let flow = flow.stage("careful", Careful(report)).edge(Edge::new(1));
    let inlet = flow.map("next", |n| n + 1).inlet("out");
    let _running = start(graph);
    emitter.try_send(1).unwrap();
    emitter.close();
    assert_eq!(Vec::from_iter(outcomes), [[Ok(Sent::Enqueued); 2]]);
    assert_eq!(Vec::from_iter(inlet), [2, 2]);
}
