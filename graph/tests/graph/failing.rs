//! The failure handler, poisoning, and the account of what they lose.

use std::sync::{Arc, mpsc::channel};

use braidway_graph::{
    Account, Graph, Output, Reaction, SendError, Stage, StageError, State, StopError,
    metrics::Counter,
};
use futures_executor::block_on;

use crate::{
    fixtures::start,
    probes::{GENEROUS, Gate, eventually},
};

fn fail_on(bad: u32) -> impl Fn(u32) -> u32 {
    move |n| {
        assert!(n != bad, "cannot take {n}");
        n
    }
}

fn figures(account: &Account, node: &str) -> [u64; 5] {
    let n = account.node(node).unwrap();
    [n.accepted, n.delivered, n.shed, n.held, n.emitted.unwrap()]
}

/// Keeps every item, and passes them on when its input ends.
#[derive(Default)]
struct Hoard(Vec<u32>);

impl Stage<u32> for Hoard {
    type Out = u32;

    fn process(&mut self, item: u32, out: &mut impl Output<u32>) -> Result<(), StageError> {
        self.0.push(item);
        out.context().set_held(self.0.len() as u64);
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Output<u32>) -> Result<(), StageError> {
        out.context().set_held(0);
        self.0.drain(..).for_each(|item| out.push(item));
        Ok(())
    }
}

#[test]
fn a_handler_that_fails_the_graph_or_panics_keeps_the_first_failure() {
    for panics in [false, true] {
        let (told, heard) = channel();
        let mut graph = Graph::builder("g").on_failure(move |failure| {
            told.send(failure.node.clone()).unwrap();
            assert!(!panics);
            Reaction::FailGraph
        });
        let (emitter, flow) = graph.source("in");
        flow.map("a", |n| n).map("b", fail_on(1)).sink("out", drop);
        let running = start(graph);
        emitter.try_send(1).unwrap();
        let failure = running.stop().unwrap_err();
        assert_eq!(failure.to_string(), "node `b` panicked: cannot take 1");
        assert_eq!(Vec::from_iter(heard.try_iter()), ["b"]);
        assert_eq!(running.state(), State::Failed);
    }
}

#[test]
fn poisoning_drains_what_follows_and_spares_other_paths() {
    for fusion in [true, false] {
        let graph = Graph::builder("g").fusion(fusion);
        let mut graph = graph.on_failure(|_| Reaction::PoisonStage);
        let (results, collected) = channel();
        let (emitter, flow) = graph.source("in");
        flow.map("check", fail_on(3))
            .stage("hoard", Hoard::default())
            .try_sink("out", move |n| results.send(n));
        let (other, flow) = graph.source("other");
        flow.sink("spared", drop);
        let running = start(graph);

        emitter.blocking_send_all(&mut vec![1, 2, 3]).unwrap();
        assert_eq!(Vec::from_iter(collected), [1, 2]);
        assert!(emitter.try_send(4).is_err());
        other.try_send(()).unwrap();
        assert_eq!(running.state(), State::Running);

        assert!(matches!(running.stop(), Err(StopError::Poisoned(_))));
        let account = running.account();
        assert_eq!(figures(&account, "check"), [3, 2, 1, 0, 2]);
        assert_eq!(figures(&account, "spared"), [1, 1, 0, 0, 0]);
        let poisoned = Vec::from_iter(running.poisoned().iter().map(ToString::to_string));
        assert_eq!(poisoned, ["node `check` panicked: cannot take 3"]);
        assert_eq!(running.state(), State::Stopped);
    }
}

#[test]
fn a_poisoned_node_drops_its_queue_at_once() {
    let mut graph = Graph::builder("g").on_failure(|_| Reaction::PoisonStage);
    let (emitter, flow) = graph.source::<Arc<()>>("in");
    let (gate, pass) = Gate::new();
    flow.try_sink("out", move |_| {
        pass();
        Err("no")
    });
    let (_other, flow) = graph.source::<()>("other");
    flow.sink("spared", drop);
    let running = start(graph);

    let item = Arc::new(());
    let mut items = vec![Arc::clone(&item); 3];
    emitter.blocking_send_all(&mut items).unwrap();
    drop(gate);
    eventually(|| Arc::strong_count(&item) == 1);
    assert_eq!(running.state(), State::Running);
    assert_eq!(
        running.stop_within(GENEROUS).unwrap_err().to_string(),
        "the graph ended with poisoned nodes: node `out` failed: no"
    );
    assert_eq!(running.account().edges[0].held, 2);
}

#[test]
fn the_account_is_exact_without_metrics_fused_or_not() {
    for fusion in [true, false] {
        let mut graph = Graph::builder("g").fusion(fusion);
        let (emitter, flow) = graph.source("in");
        flow.map("double", |n: u32| n * 2)
            .filter("fours", |n| n % 4 == 0)
            .stage("hoard", Hoard::default())
            .sink("out", drop);
        let running = start(graph);
        emitter.blocking_send_all(&mut (0..100).collect()).unwrap();
        assert!(running.quiesce(GENEROUS));
        assert_eq!(figures(&running.account(), "hoard"), [50, 0, 0, 50, 0]);

        let account = running.stop().unwrap();
        assert_eq!(figures(&account, "double"), [100, 100, 0, 0, 100]);
        assert_eq!(figures(&account, "fours"), [100, 100, 0, 0, 50]);
        assert_eq!(figures(&account, "hoard"), [50, 50, 0, 0, 50]);
        assert_eq!(figures(&account, "out"), [50, 50, 0, 0, 0]);
        let delivered = account.edges.iter().map(|edge| edge.delivered);
        assert_eq!(Vec::from_iter(delivered), [100, 100, 50, 50]);
    }
}

#[test]
fn wherever_a_panic_strikes_its_node_is_named_and_no_item_goes_uncounted() {
    for (fusion, culprit) in (0..8).map(|n| (n < 4, n % 4)) {
        let step = |node| fail_on(if node == culprit { 300 } else { u32::MAX });
        let mut graph = Graph::builder("g").fusion(fusion);
        let (emitter, flow) = graph.source("in");
        let last = step(3);
        flow.map("a", step(0))
            .map("b", step(1))
            .map("c", step(2))
            .sink("out", move |n| _ = last(n));
        let running = start(graph);
        let sent = (0..).find(|&n| emitter.blocking_send(n).is_err()).unwrap();
        let failure = block_on(running.finished()).unwrap_err();
        let name = ["a", "b", "c", "out"][culprit];
        assert_eq!(
            failure.to_string(),
            format!("node `{name}` panicked: cannot take 300")
        );
        assert_eq!(emitter.try_send(8), Err(SendError::Closed(8)));
        running.stop().unwrap_err();

        let (account, metrics) = (running.account(), running.metrics());
        let held: u64 = account.edges.iter().map(|edge| edge.held).sum();
        assert_eq!(metrics.accepted, u64::from(sent));
        assert_eq!(metrics.accepted, metrics.delivered + metrics.shed + held);
        assert_eq!(metrics.nodes[culprit].count(Counter::Failures), 1);
        assert_eq!(account.nodes[culprit].shed, 1);
    }
}

#[test]
fn outputs_that_a_closed_edge_refuses_are_counted() {
    let mut graph = Graph::builder("g");
    let (emitter, flow) = graph.source("in");
    let flow = flow.stage("hoard", Hoard::default());
    drop(graph.hosted("gone").input(flow));
    let running = start(graph);
    emitter.blocking_send_all(&mut vec![1, 2, 3]).unwrap();
    eventually(|| running.account().nodes[0].held == 3);

    assert_eq!(figures(&running.stop().unwrap(), "hoard"), [3, 0, 3, 0, 0]);
    let metrics = running.metrics();
    assert_eq!(
        (metrics.nodes[0].count(Counter::Refused), metrics.shed),
        (3, 3)
    );
}
