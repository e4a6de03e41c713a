//! Each item is dropped exactly once, on every path. An item is a clone of an `Arc`, whose count
//! shows a leak and a second drop alike.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use braidway_graph::{Edge, Graph, Overflow};
use futures_util::FutureExt;

use crate::fixtures::{both_rings, drain, start};

fn alive(token: &Arc<()>) -> usize {
    Arc::strong_count(token) - 1
}

fn items(token: &Arc<()>, count: usize) -> Vec<Arc<()>> {
    (0..count).map(|_| Arc::clone(token)).collect()
}

#[test]
fn dropping_the_inlet_drops_what_is_queued_even_across_the_wrap() {
    let token = Arc::new(());
    for (mut outlet, mut inlet, running) in both_rings(Edge::new(4)) {
        outlet.blocking_send_all(&mut items(&token, 3)).unwrap();
        inlet.blocking_recv_many(&mut Vec::new(), 2);
        assert!(
            outlet
                .send_all(&mut items(&token, 9))
                .now_or_never()
                .is_none()
        );
        assert!(outlet.send(Arc::clone(&token)).now_or_never().is_none());
        assert_eq!(alive(&token), 4);
        drop(inlet);
        assert_eq!(alive(&token), 0);
        assert_eq!(running.stop().unwrap().edges[0].held, 4);
    }
}

#[test]
fn shed_items_are_dropped_at_once() {
    let token = Arc::new(());
    for (mut outlet, _inlet, _running) in both_rings(Edge::new(2).overflow(Overflow::DropLatest)) {
        outlet.blocking_send_all(&mut items(&token, 5)).unwrap();
        outlet.try_send(Arc::clone(&token)).unwrap();
        assert_eq!(alive(&token), 2);
    }
    assert_eq!(alive(&token), 0);
}

#[test]
fn displaced_items_are_dropped_at_once_and_the_rest_with_the_edge() {
    let token = Arc::new(());
    let mut graph = Graph::builder("displacing");
    let (emitter, flow) = graph.stamped_source("in");
    let (first, spill) = flow.edge(Edge::new(2)).redirect();
    let (mut outlet, flow) = graph.single_source("other");
    let mut inlets = [
        first.inlet("first"),
        spill.edge(Edge::new(2)).coalesce(|_| ()).inlet("spill"),
    ];
    let evicting = flow
        .edge(Edge::new(1).overflow(Overflow::DropOldest))
        .inlet("evicting");
    let running = start(graph);

    emitter.blocking_send_all(&mut items(&token, 9)).unwrap();
    outlet.blocking_send_all(&mut items(&token, 9)).unwrap();
    assert_eq!(alive(&token), 5);
    drop(evicting);
    assert_eq!(alive(&token), 4);
    running.abort();
    assert!(
        inlets
            .iter_mut()
            .all(|inlet| inlet.blocking_recv().is_none())
    );
    assert_eq!(alive(&token), 0);
}

#[test]
fn a_batch_sent_item_by_item_keeps_exactly_what_is_unsent() {
    let token = Arc::new(());
    let mut graph = Graph::builder("stamped");
    let (emitter, flow) = graph.stamped_source("in");
    let inlet = flow.edge(Edge::new(2)).inlet("out");
    let _running = start(graph);
    let mut batch = items(&token, 5);
    assert!(emitter.send_all(&mut batch).now_or_never().is_none());
    assert_eq!((batch.len(), alive(&token)), (3, 5));
    drop((batch, inlet));
    assert_eq!(alive(&token), 0);
}

#[test]
fn an_abort_drops_queued_items_undelivered() {
    let token = Arc::new(());
    for (mut outlet, mut inlet, running) in both_rings(Edge::new(4)) {
        outlet.blocking_send_all(&mut items(&token, 3)).unwrap();
        inlet.try_recv().unwrap();
        running.abort();
        assert!(inlet.blocking_recv().is_none());
        assert_eq!(alive(&token), 0);
    }
}

#[test]
fn a_failure_drops_what_every_edge_holds() {
    let token = Arc::new(());
    let mut graph = Graph::builder("failing").fusion(false);
    let (emitter, flow) = graph.source("in");
    flow.map("pass", |item| item)
        .try_sink("refuse", |_| Err("no"));
    let running = start(graph);
    let _ = emitter.blocking_send_all(&mut items(&token, 3000));
    running.stop().unwrap_err();
    assert_eq!(alive(&token), 0);
}

#[test]
fn a_send_that_races_a_close_is_delivered_or_handed_back() {
    let token = Arc::new(());
    for round in 0..if cfg!(miri) { 5 } else { 50 } {
        for (mut outlet, mut inlet, running) in both_rings(Edge::new(1024)) {
            let token = Arc::clone(&token);
            let producer = thread::spawn(move || {
                (0..)
                    .take_while(|_| outlet.blocking_send(Arc::clone(&token)).is_ok())
                    .count()
            });
            let early = (0..round * 20)
                .filter_map(|_| inlet.blocking_recv())
                .count();
            running.close();
            assert_eq!(early + drain(&mut inlet).len(), producer.join().unwrap());
        }
    }
    assert_eq!(alive(&token), 0);
}

#[test]
fn an_item_whose_drop_panics_is_not_dropped_again() {
    struct Item {
        _token: Arc<()>,
        panics: bool,
    }
    impl Drop for Item {
        fn drop(&mut self) {
            assert!(!self.panics, "this item refuses to go quietly");
        }
    }

    let token = Arc::new(());
    for (mut outlet, _inlet, _running) in both_rings(Edge::new(2).overflow(Overflow::DropLatest)) {
        let item = |n| Item {
            _token: Arc::clone(&token),
            panics: n == 3,
        };
        let mut batch = (0..5).map(item).collect();
        catch_unwind(AssertUnwindSafe(|| outlet.blocking_send_all(&mut batch))).unwrap_err();
        assert_eq!((batch.len(), alive(&token)), (0, 2));
    }
    assert_eq!(alive(&token), 0);
}
