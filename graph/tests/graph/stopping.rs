//! States, stops with a deadline, quiescing, and what a stage sees of them.

use std::{
    convert::Infallible,
    sync::mpsc::{Receiver, Sender, channel},
    thread,
    time::Duration,
};

use braidway_graph::{
    Aborted, Edge, Emitter, Graph, Output, Running, Stage, StageError, State, StopError,
    Unfinished, Wait,
};

use crate::{
    fixtures::start,
    probes::{GENEROUS, Gate, eventually},
};

const BRIEF: Duration = Duration::from_millis(20);

/// A source, a map and a sink that waits at the gate.
fn gated() -> (Emitter<u32>, Gate, Running) {
    let mut graph = Graph::builder("gated");
    let (emitter, flow) = graph.source("in");
    let (gate, pass) = Gate::new();
    flow.map("pass", |n| n).sink("out", move |_| pass());
    (emitter, gate, start(graph))
}

#[test]
fn a_graph_passes_through_its_states_in_order() {
    let mut graph = Graph::builder("states");
    let (emitter, flow) = graph.source("in");
    let (gate, pass) = Gate::new();
    flow.sink("out", move |()| pass());
    let graph = graph.build().unwrap();
    let monitor = graph.monitor();
    assert_eq!(monitor.state(), State::New);
    let running = graph.start().unwrap();
    assert_eq!(monitor.state(), State::Running);
    emitter.try_send(()).unwrap();
    assert!(!running.ends_within(BRIEF));
    running.close();
    assert_eq!(monitor.state(), State::Draining);
    drop(gate);
    assert!(running.ends_within(GENEROUS));
    drop(running);
    assert_eq!(monitor.state(), State::Stopped);
}

#[test]
fn a_graph_that_is_never_started_ends_stopped() {
    let mut graph = Graph::builder("unused");
    graph.source::<u8>("in").1.sink("out", drop);
    let monitor = graph.build().unwrap().monitor();
    assert_eq!(monitor.state(), State::Stopped);
}

#[test]
fn a_stop_that_runs_out_of_time_does_not_abort() {
    let (emitter, gate, running) = gated();
    emitter.blocking_send_all(&mut vec![1, 2, 3]).unwrap();
    gate.await_arrival();
    assert_eq!(
        running.stop_within(BRIEF).unwrap_err().to_string(),
        "the graph did not end in time: `pass` holds 1 with 2 queued, `out` holds 0 with 0 queued; \
         wait longer, or abort it (an `Inlet` must be read to its end or dropped, \
         and async code must stop a graph with `shutdown`)"
    );
    drop(gate);
    let account = running.stop_within(GENEROUS).unwrap();
    assert_eq!(account.node("out").unwrap().delivered, 3);
}

#[test]
fn an_abort_that_a_worker_outlasts_leaves_it_to_clean_up() {
    let (emitter, gate, running) = gated();
    emitter.blocking_send_all(&mut vec![1, 2, 3]).unwrap();
    gate.await_arrival();
    assert_eq!(running.abort_within(BRIEF), Aborted::WorkersRemain);
    assert_eq!(running.state(), State::Stopping);
    drop(gate);
    assert_eq!(running.abort(), Aborted::Ended);
    assert_eq!(running.state(), State::Stopped);
    assert_eq!(running.account().edges[0].held, 2);
    assert!(matches!(running.stop(), Err(StopError::Aborted(_))));
}

/// Lets its first two items through, and each later one after a day.
struct RateLimit {
    tokens: u32,
    waits: Sender<()>,
}

impl Stage<u32> for RateLimit {
    type Out = u32;

    fn process(&mut self, item: u32, out: &mut impl Output<u32>) -> Result<(), StageError> {
        if self.tokens == 0 {
            self.waits.send(())?;
            if !out.context().sleep(Duration::from_secs(86_400)) {
                out.context().shed(1);
                return Ok(());
            }
        }
        self.tokens = self.tokens.saturating_sub(1);
        out.push(item);
        Ok(())
    }
}

/// A sink that retries a dead destination, behind a rate limit, behind a blocked sender.
fn jammed() -> (Running, thread::JoinHandle<u32>) {
    let mut graph = Graph::builder("jammed");
    let (emitter, flow) = graph.source("in");
    let (waits, waiting) = channel();
    let limit = RateLimit {
        tokens: 2,
        waits: waits.clone(),
    };
    flow.edge(Edge::new(4))
        .stage("limit", limit)
        .edge(Edge::new(4).unfused())
        .try_sink_with("deliver", move |_, context| {
            waits.send(()).unwrap();
            while context.sleep(BRIEF) {}
            context.shed(1);
            Ok::<(), Infallible>(())
        });
    let running = start(graph);
    let sent = move || (0..).find(|&n| emitter.blocking_send(n).is_err()).unwrap();
    let sender = thread::spawn(sent);
    assert_eq!(waiting.iter().take(2).count(), 2);
    eventually(|| running.account().edges[0].held == 4);
    (running, sender)
}

fn figures(nodes: &[Unfinished]) -> Vec<(&str, u64, u64)> {
    Vec::from_iter(nodes.iter().map(|n| (&*n.node, n.queued, n.held)))
}

#[test]
fn a_stop_with_a_deadline_names_what_it_could_not_drain() {
    let (running, sender) = jammed();
    let Err(StopError::TimedOut(nodes)) = running.stop_within(BRIEF) else {
        panic!("the graph cannot drain");
    };
    assert_eq!(figures(&nodes), [("limit", 4, 1), ("deliver", 1, 1)]);
    assert_eq!(sender.join().unwrap(), 7, "the blocked send is refused");
}

#[test]
fn a_hard_stop_cuts_a_graceful_one_short() {
    let (running, sender) = jammed();
    thread::scope(|scope| {
        let graceful = scope.spawn(|| running.stop_within(Duration::MAX));
        assert_eq!(sender.join().unwrap(), 7);
        assert_eq!(running.abort_within(GENEROUS), Aborted::Ended);
        let Err(StopError::Aborted(nodes)) = graceful.join().unwrap() else {
            panic!("the stop was not clean");
        };
        assert_eq!(figures(&nodes), [("limit", 4, 1), ("deliver", 1, 1)]);
    });
    let metrics = running.metrics();
    let held: u64 = metrics.edges.iter().map(|edge| edge.account.held).sum();
    let totals = (metrics.accepted, metrics.delivered, metrics.shed, held);
    assert_eq!(totals, (7, 0, 2, 5));
}

#[test]
fn quiescing_refuses_input_and_waits_for_the_item_in_hand() {
    let (emitter, gate, running) = gated();
    assert_eq!(running.resume().unwrap_err().state, State::Running);
    emitter.try_send(1).unwrap();
    gate.await_arrival();
    assert!(!running.quiesce(BRIEF), "the edge is empty, the sink busy");
    assert_eq!(running.state(), State::Quiescing);
    assert!(emitter.try_send(2).is_err());
    drop(gate);
    assert!(running.quiesce(GENEROUS));

    running.resume().unwrap();
    emitter.try_send(3).unwrap();
    assert_eq!(running.stop().unwrap().node("out").unwrap().delivered, 2);
    assert_eq!(running.resume().unwrap_err().state, State::Stopped);
}

#[test]
fn a_quiescent_graph_has_delivered_everything_however_its_nodes_wait() {
    for wait in [Wait::BusySpin, Wait::PHASED, Wait::Blocking] {
        let mut graph = Graph::builder("rest").fusion(false);
        let (mut outlet, flow) = graph.single_source("in");
        let (results, collected) = channel();
        flow.wait(wait)
            .map("a", |n: u32| n)
            .map("b", |n| n)
            .try_sink("out", move |n| results.send(n));
        let running = start(graph);
        for _ in 0..5 {
            outlet.blocking_send_all(&mut (0..200).collect()).unwrap();
            assert!(running.quiesce(GENEROUS));
            assert_eq!(collected.try_iter().count(), 200);
            assert!(outlet.try_send(0).is_err());
            running.resume().unwrap();
        }
    }
}

#[test]
fn a_stage_sees_its_names_its_metrics_and_the_shutdown() {
    let mut graph = Graph::builder("seen");
    let (emitter, flow) = graph.source::<Receiver<()>>("in");
    let (seen, sights) = channel();
    flow.try_sink_with("look", move |go, context| {
        _ = go.recv();
        let names = format!("{}/{}", context.graph(), context.node());
        let accepted = context.metrics().unwrap().account.accepted;
        seen.send((names, accepted, context.state(), context.is_shutting_down()))
    });
    let running = start(graph);
    emitter.try_send(channel().1).unwrap();
    let names = || "seen/look".to_owned();
    assert_eq!(sights.recv(), Ok((names(), 1, State::Running, false)));

    let (go, signal) = channel();
    emitter.try_send(signal).unwrap();
    running.close();
    drop(go);
    assert_eq!(sights.recv(), Ok((names(), 2, State::Draining, true)));
}

#[test]
fn an_account_prints_as_a_table() {
    let mut graph = Graph::builder("g");
    let (emitter, flow) = graph.source("in");
    flow.sink("out", drop);
    let running = start(graph);
    emitter.blocking_send_iter(0..12).unwrap();
    let table = [
        "           accepted  delivered  shed  held",
        "out              12         12     0     0",
        "in -> out        12         12     0     0",
    ];
    assert_eq!(running.stop().unwrap().to_string(), table.join("\n"));
}
