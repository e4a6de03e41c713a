//! Metrics and tracing.

use std::{fmt, sync::Once, thread, time::Duration};

use braidway_graph::{
    Edge, Graph, Running, Wait,
    metrics::{Counter, Switches, WorkerState},
};
use parking_lot::Mutex;
use tracing::{Event, Metadata, field::Field, span};

use crate::{
    fixtures::start,
    probes::{Gate, eventually},
};

/// Passes 10 items through a stage that has to wait for its sink.
fn congested(name: &str, switches: Switches) -> Running {
    let mut graph = Graph::builder(name).metrics(switches);
    let (emitter, flow) = graph.source("in");
    let (gate, pass) = Gate::new();
    flow.map("pass", |n: u32| n)
        .edge(Edge::new(2).unfused())
        .sink("out", move |_| pass());
    let running = start(graph);
    emitter.blocking_send_all(&mut (0..10).collect()).unwrap();
    gate.await_arrival();
    eventually(|| {
        let metrics = running.metrics();
        let workers = [0, 1].map(|node| metrics.nodes[node].worker.unwrap());
        metrics.overloaded
            && metrics.edges[0].account.delivered == 4
            && workers == [WorkerState::Blocked, WorkerState::Busy]
    });
    drop(gate);
    running.stop().unwrap();
    running
}

#[test]
fn each_switch_enables_its_own_measurements_and_no_others() {
    let off = Switches::default();
    let all = [off, off.counters(), off.histograms(), off.residence()];
    for (switch, switches) in all.into_iter().enumerate() {
        let metrics = congested("switches", switches).metrics();
        let (node, edge) = (&metrics.nodes[0], &metrics.edges[1]);
        let counters = [
            node.batches > 0,
            node.blocked_outputs > 0,
            edge.high_water == 2,
            edge.blocked_sends > 0,
            edge.blocked_time > Duration::ZERO,
        ];
        assert_eq!(counters, [switch == 1; 5]);
        let items: u64 = node.batch_size.buckets().map(|(size, n)| size * n).sum();
        assert_eq!(items, if switch == 2 { 10 } else { 0 });
        assert_eq!(node.service_time.count(), node.batch_size.count());
        assert_eq!(edge.residence.count(), if switch == 3 { 10 } else { 0 });
        assert_eq!((metrics.accepted, metrics.delivered), (10, 10));
        assert_eq!(node.worker, Some(WorkerState::Ended));
        assert!(metrics.started.is_some() && metrics.stopped.is_some() && !metrics.overloaded);
    }
}

#[test]
fn picks_are_counted_for_each_branch() {
    let mut graph = Graph::builder("branches").metrics(Switches::default().counters());
    let (emitter, flow) = graph.source::<u32>("in");
    for (n, branch) in flow
        .dispatch_weighted("deal", &[2, 1])
        .into_iter()
        .enumerate()
    {
        branch.sink(format!("branch {n}"), drop);
    }
    let running = start(graph);
    emitter.blocking_send_all(&mut (0..9).collect()).unwrap();
    running.stop().unwrap();
    let metrics = running.metrics();
    let picks = metrics
        .edges
        .iter()
        .map(|edge| edge.count(Counter::BranchPicks));
    assert_eq!(Vec::from_iter(picks), [0, 6, 3]);
    assert_eq!(metrics.nodes[0].count(Counter::BranchPicks), 9);
}

#[test]
fn an_idle_node_waits_by_its_strategy_and_stays_parked() {
    let phased = Wait::Phased {
        spins: 5,
        yields: 3,
    };
    let mut graph = Graph::builder("idle").metrics(Switches::default().counters());
    let mut emitters = Vec::new();
    let mut source = |name| {
        let (emitter, flow) = graph.source::<()>(format!("to {name}"));
        emitters.push(emitter);
        flow
    };
    source("spin").wait(Wait::BusySpin).sink("spin", drop);
    source("phased").wait(phased).sink("phased", drop);
    // A zip has the graph watched for stalls, which must not wake an idle worker.
    let left = source("left").wait(Wait::Blocking);
    left.zip("block", source("right")).sink("out", drop);
    let running = start(graph);
    let waits = |name| {
        let metrics = running.metrics();
        let node = metrics.node(name).unwrap();
        (node.spins, node.yields, node.parks)
    };
    eventually(|| waits("spin").0 > 1000 && waits("phased").2 > 0 && waits("block").2 > 0);
    assert!(matches!(waits("spin"), (_, 0, 0)));
    emitters.remove(0);
    thread::sleep(Duration::from_millis(500));
    assert_eq!([waits("phased"), waits("block")], [(5, 3, 1), (0, 0, 1)]);
}

/// Each event's fields, as text.
static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl tracing::Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "braidway_graph"
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            text += &format!("{field}={value:?} ");
        });
        EVENTS.lock().push(text);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Returns a function that says whether an event so far contains a text.
fn collect_events() -> impl Fn(&str) -> bool {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Collector).unwrap());
    |text| EVENTS.lock().iter().any(|event| event.contains(text))
}

#[test]
fn a_stall_through_a_hosted_node_is_warned_of_by_default() {
    let has = collect_events();
    let mut graph = Graph::builder("by hand");
    let (emitter, flow) = graph.source::<u32>("in");
    let [left, right] = flow.broadcast("copy");
    let mut pair = graph.hosted("pair");
    let mut left = pair.input(left.filter("none", |_| false));
    let _right = pair.input(right.edge(Edge::new(2)));
    let running = start(graph);
    emitter.blocking_send_all(&mut (0..10).collect()).unwrap();
    let reader = thread::spawn(move || left.blocking_recv());

    eventually(|| has(r#"graph may be stalled graph="by hand""#));
    assert!(has("`pair` waits for an item from `none`"));
    assert!(running.failure().is_none());
    running.abort();
    assert_eq!(reader.join().unwrap(), None);
}

#[test]
fn events_are_emitted_only_by_graphs_that_trace() {
    let has = collect_events();
    drop(congested("silent", Switches::default()));
    drop(congested("traced", Switches::default().tracing()));

    let mut graph = Graph::builder("traced").metrics(Switches::default().tracing());
    let (emitter, flow) = graph.source("in");
    flow.try_sink("broken", |()| Err("no"));
    let _running = start(graph);
    eventually(|| has(r#"worker parked graph="traced" node="broken""#));
    emitter.try_send(()).unwrap();

    for event in [
        r#"graph started graph="traced""#,
        r#"node placed graph="traced" node="out""#,
        r#"edge full graph="traced" from="pass" to="out""#,
        r#"worker blocked graph="traced" node="pass""#,
        r#"batch done graph="traced" node="out""#,
        r#"node failed graph="traced" node="broken" cause=failed: no"#,
        r#"graph stopped graph="traced" state=Failed"#,
    ] {
        eventually(|| has(event));
    }
    assert!(!has("silent"));
}
