//! Emitters, stamps, and the ends that fit iterators, streams and sinks.

use std::thread;

use braidway_graph::{Edge, Emitter, Graph, Inlet, Overflow, Running, SendError, Stamped};
use futures_executor::block_on;
use futures_util::{FutureExt, SinkExt, StreamExt, stream};

use crate::fixtures::{mpsc, start};

fn stamped<T: Send + 'static>(edge: Edge) -> (Emitter<T>, Inlet<Stamped<T>>, Running) {
    let mut graph = Graph::builder("stamped");
    let (emitter, flow) = graph.stamped_source("in");
    let inlet = flow.edge(edge).inlet("out");
    (emitter, inlet, start(graph))
}

#[test]
fn closing_an_emitter_closes_every_clone_and_delivers_what_was_sent() {
    let (emitter, inlet, _running) = mpsc(Edge::default());
    let clone = emitter.clone();
    clone.try_send(1).unwrap();
    emitter.close();
    emitter.close();
    assert_eq!(clone.try_send(2), Err(SendError::Closed(2)));
    assert_eq!(Vec::from_iter(inlet), [1]);
}

#[test]
fn a_source_closed_before_the_start_stays_closed() {
    let mut graph = Graph::builder("early");
    let (emitter, flow) = graph.source("in");
    let mut inlet = flow.inlet("out");
    emitter.close();
    let _running = start(graph);
    assert_eq!(emitter.try_send(1), Err(SendError::Closed(1)));
    assert_eq!(inlet.blocking_recv(), None);
}

#[test]
fn emits_that_race_a_close_or_an_abort_are_accepted_or_handed_back() {
    for round in 0..40 {
        let policy = [Overflow::Block, Overflow::DropOldest][round % 2];
        let aborts = round % 4 >= 2;
        let (emitter, mut inlet, running) = mpsc(Edge::new(8).overflow(policy));
        let (accepted, received) = thread::scope(|scope| {
            let emit = || {
                emitter
                    .blocking_send_iter(0_u64..)
                    .unwrap_err()
                    .into_inner()
            };
            let producers = [scope.spawn(emit), scope.spawn(emit)];
            let early = inlet.iter().take(round).count();
            if aborts {
                running.abort();
            } else {
                emitter.close();
            }
            let received = early + inlet.iter().count();
            let [first, second] = producers.map(|producer| producer.join().unwrap());
            (first + second, received as u64)
        });
        let edge = &running.account().edges[0];
        assert_eq!((edge.accepted, edge.delivered), (accepted, received));
        assert!(aborts || edge.held == 0);
    }
}

#[test]
fn stamps_count_up_in_edge_order_under_concurrent_producers() {
    let (emitter, inlet, _running) = stamped(Edge::new(4));
    for emitter in vec![emitter; 3] {
        thread::spawn(move || {
            emitter.blocking_send_iter(0..500).unwrap();
            emitter.blocking_send_all(&mut vec![0; 500]).unwrap();
        });
    }
    assert!(inlet.into_iter().map(|item| item.stamp).eq(0..3000));
}

#[test]
fn a_shed_item_uses_up_a_stamp_and_a_refused_one_does_not() {
    for (policy, next) in [(Overflow::FailFast, 2), (Overflow::DropLatest, 3)] {
        let (emitter, mut inlet, _running) = stamped(Edge::new(2).overflow(policy));
        emitter.blocking_send_iter(['a', 'b']).unwrap();
        assert_eq!(emitter.try_send('c').is_ok(), next == 3);
        assert_eq!(inlet.iter().take(2).count(), 2);
        emitter.try_send('d').unwrap();
        let Stamped { stamp, item } = inlet.try_recv().unwrap();
        assert_eq!((stamp, item), (next, 'd'));
    }
}

#[test]
fn a_stream_goes_in_and_a_stream_comes_out() {
    let mut graph = Graph::builder("streams");
    let (mut outlet, flow) = graph.single_source("in");
    let doubled = flow.edge(Edge::new(2)).map("double", |n| n * 2);
    let inlet = doubled.edge(Edge::new(2)).inlet("out");
    let _running = start(graph);
    let feed = async move { outlet.send_stream(stream::iter(0..100)).await };
    // Boxing proves that both futures may move between threads.
    let both = futures_util::future::join(feed.boxed(), inlet.collect::<Vec<_>>().boxed());
    let (fed, items) = block_on(both);
    fed.unwrap();
    assert!(items.into_iter().eq((0..200).step_by(2)));
}

#[test]
fn a_refusal_loses_nothing_of_a_lent_iterator_or_stream() {
    let (emitter, _inlet) = Edge::new(2).overflow(Overflow::FailFast).channel().unwrap();
    let mut items = 0..6;
    assert_eq!(
        emitter.blocking_send_iter(&mut items),
        Err(SendError::Full(2))
    );
    let mut items = stream::iter(items);
    let refusal = block_on(emitter.send_stream(&mut items).boxed());
    assert_eq!(refusal, Err(SendError::Full(3)));
    assert_eq!(block_on(items.collect::<Vec<_>>()), [4, 5]);
}

#[test]
fn a_sink_waits_for_room_and_closing_it_ends_the_edge() {
    let (emitter, shared) = Edge::new(2).channel().unwrap();
    let (outlet, single) = Edge::new(1).single_channel().unwrap();
    for (mut sink, inlet) in [(emitter.into_sink(), shared), (outlet.into_sink(), single)] {
        let reader = thread::spawn(move || Vec::from_iter(inlet));
        block_on(stream::iter(0..100).map(Ok).forward(&mut sink)).unwrap();
        assert!(reader.join().unwrap().into_iter().eq(0..100));
        assert_eq!(block_on(sink.send(7)), Err(SendError::Closed(7)));
    }
}

#[test]
fn a_sink_hands_a_refused_item_back() {
    let edge = Edge::new(1).overflow(Overflow::FailFast);
    let (outlet, _inlet) = edge.single_channel().unwrap();
    let mut sink = outlet.into_sink();
    block_on(sink.send(1)).unwrap();
    assert_eq!(block_on(sink.send(2)), Err(SendError::Full(2)));
}

#[test]
fn a_channel_checks_its_capacity() {
    let error = Edge::new(3).channel::<u8>().unwrap_err();
    assert_eq!(error.code(), "edge.capacity");
}
