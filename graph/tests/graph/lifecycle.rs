//! Starting, stopping, aborting and failing.

use std::{sync::mpsc::channel, thread};

use braidway_graph::{
    Aborted, Cause, Edge, Emitter, Flow, Graph, GraphBuilder, Hosted, Inlet, Outlet, Running,
    SendError,
};
use futures_executor::block_on;
use futures_util::FutureExt;

use crate::fixtures::{Alarm, drain, spsc, start};

#[test]
fn sources_are_open_only_between_start_and_stop() {
    let mut graph = Graph::builder("gates");
    let (emitter, first) = graph.source("shared");
    let (mut outlet, second) = graph.single_source("single");
    first.sink("first", drop);
    second.sink("second", drop);
    let mut accepted = || [emitter.try_send(1).is_ok(), outlet.try_send(1).is_ok()];

    assert_eq!(accepted(), [false; 2]);
    let graph = graph.build().unwrap();
    assert_eq!(accepted(), [false; 2]);
    let running = graph.start().unwrap();
    assert_eq!(accepted(), [true; 2]);
    running.stop().unwrap();
    assert_eq!(accepted(), [false; 2]);
}

#[test]
fn stop_waits_for_hosted_nodes_to_drain() {
    let mut graph = Graph::builder("hosted");
    let (emitter, flow) = graph.source("in");
    let mut node = graph.hosted("double");
    let mut inlet = node.input(flow);
    let (mut outlet, flow) = node.output("doubled");
    let (results, collected) = channel();
    flow.edge(Edge::new(1))
        .try_sink("out", move |n: u32| results.send(n));
    let running = start(graph);

    emitter.blocking_send_all(&mut (0..100).collect()).unwrap();
    thread::spawn(move || {
        while let Some(n) = inlet.blocking_recv() {
            outlet.blocking_send(2 * n).unwrap();
        }
    });
    running.stop().unwrap();
    assert!(collected.try_iter().eq((0..200).step_by(2)));
}

#[test]
fn a_graph_without_threads_finishes_when_its_inlet_has_ended() {
    let (mut outlet, mut inlet, running) = spsc(Edge::default());
    outlet.try_send(1).unwrap();
    drop(outlet);
    let alarm = Alarm::new();
    let mut finished = Box::pin(running.finished());
    assert!(finished.poll_unpin(&mut alarm.context()).is_pending());
    assert_eq!(drain(&mut inlet), [1]);
    assert_eq!(alarm.take(), 1);
    block_on(finished).unwrap();
}

#[test]
fn a_stalled_sink_leaves_exactly_the_capacity_queued() {
    let mut graph = Graph::builder("stalled");
    let (emitter, flow) = graph.source("in");
    let (entered, has_entered) = channel();
    let (release, released) = channel::<()>();
    flow.edge(Edge::new(4)).sink("stall", move |n| {
        entered.send(n).unwrap();
        released.recv().unwrap_err();
    });
    let running = start(graph);

    emitter.try_send(0).unwrap();
    assert_eq!(has_entered.recv(), Ok(0));
    assert_eq!((1..10).filter(|&n| emitter.try_send(n).is_ok()).count(), 4);

    // The abort wakes this sender, and only then may the sink go on.
    let blocked = thread::spawn(move || {
        let _release = release;
        emitter.blocking_send(10)
    });
    assert_eq!(running.abort(), Aborted::Ended);
    assert_eq!(blocked.join().unwrap(), Err(SendError::Closed(10)));
    assert_eq!(
        has_entered.iter().count(),
        0,
        "queued items are not delivered"
    );
    assert_eq!(running.account().edges[0].held, 4);
}

#[test]
fn an_error_ends_unrelated_paths_and_is_on_record_by_then() {
    let mut graph = Graph::builder("error");
    let (emitter, flow) = graph.source::<&str>("text");
    flow.try_sink("parse", |text| text.parse::<u8>().map(drop));
    let (_other, flow) = graph.source::<u8>("other");
    let mut inlet = graph.hosted("reader").input(flow);
    let running = start(graph);

    emitter.try_send("x").unwrap();
    assert_eq!(inlet.blocking_recv(), None);
    assert_eq!(running.failure().unwrap().node, "parse");
    let Cause::Error(error) = crate::fixtures::failure(&running).cause else {
        panic!("the sink returned an error");
    };
    assert!(error.is::<std::num::ParseIntError>());
}

#[test]
fn dropping_a_graph_at_any_point_closes_its_handles() {
    let endings: [fn(GraphBuilder); 3] = [
        drop,
        |graph| drop(graph.build()),
        |graph| drop(start(graph)),
    ];
    for end in endings {
        let mut graph = Graph::builder("dropped");
        let (mut outlet, flow) = graph.hosted("from").output("out");
        let mut inlet = graph.hosted("to").input(flow.map("pass", |n: u8| n));
        end(graph);
        assert_eq!(outlet.blocking_send(1), Err(SendError::Closed(1)));
        assert_eq!(inlet.blocking_recv(), None);
    }
}

/// Compiles only if the handles and their futures can cross threads, though the items are not `Sync`.
const _: () = {
    type Item = std::cell::Cell<u8>;
    fn send(_: impl Send) {}
    fn sync(_: impl Send + Sync) {}
    let _ = |emitter: Emitter<Item>, mut outlet: Outlet<Item>, mut inlet: Inlet<Item>| {
        send(emitter.send(Item::new(0)));
        send(emitter.send_all(&mut Vec::new()));
        send(outlet.send(Item::new(0)));
        send(outlet.send_all(&mut Vec::new()));
        send(inlet.recv_many(&mut Vec::new(), 1));
        sync(emitter);
    };
    let _ = |running: Running, parts: (GraphBuilder, Hosted, Flow<Item>, Graph)| {
        send(running.finished());
        sync(running);
        send(parts);
    };
};
