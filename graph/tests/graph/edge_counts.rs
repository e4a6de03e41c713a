//! What an edge counts, with its switches off and on.

use std::time::Duration;

use braidway_graph::{Edge, Graph, Overflow, metrics::Switches};

use crate::fixtures::{drain, start};

#[test]
fn losses_are_counted_by_kind_with_every_switch_off() {
    let two = |policy| Edge::new(2).overflow(policy);
    let mut graph = Graph::builder("losses");
    let sources = ["a", "b", "c"].map(|name| graph.source::<u8>(name));
    let [(a, latest), (b, oldest), (c, flow)] = sources;
    let (main, spill) = flow.edge(Edge::new(2)).redirect();
    let _inlets = [
        latest.edge(two(Overflow::DropLatest)).inlet("latest"),
        oldest.edge(two(Overflow::DropOldest)).inlet("oldest"),
        main.inlet("main"),
        spill.edge(Edge::new(2)).coalesce(|_| ()).inlet("spill"),
    ];
    let running = start(graph);
    for emitter in [&a, &b, &c] {
        emitter.blocking_send_iter(0..5).unwrap();
    }
    let edges = running.metrics().edges;
    let kinds = (edges.iter()).map(|e| {
        [
            e.dropped_latest,
            e.dropped_oldest,
            e.redirected,
            e.coalesced,
        ]
    });
    assert_eq!(
        Vec::from_iter(kinds),
        [[3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 3, 0], [0, 0, 0, 1]]
    );
    assert!(edges.iter().all(|edge| edge.high_water == 0));
    assert_eq!(running.metrics().shed, 3 + 3 + 1);
}

#[test]
fn depth_refusals_and_waits_are_counted_only_when_switched_on() {
    for on in [false, true] {
        let off = Switches::default();
        let mut graph = Graph::builder("counted").metrics(if on { off.counters() } else { off });
        let (mut outlet, flow) = graph.single_source("in");
        let mut inlet = flow.edge(Edge::new(4)).inlet("out");
        let running = start(graph);
        outlet.blocking_send_iter(0..3).unwrap();
        assert_eq!(inlet.iter().take(3).count(), 3);
        assert_eq!(running.metrics().edges[0].high_water, 3 * u64::from(on));

        outlet.blocking_send_all(&mut vec![0; 4]).unwrap();
        outlet.try_send(0).unwrap_err();
        outlet
            .blocking_send_timeout(0, Duration::from_millis(2))
            .unwrap_err();
        let edge = &running.metrics().edges[0];
        let figures = [edge.high_water, edge.failed_sends, edge.blocked_sends];
        assert_eq!(figures, if on { [4, 2, 1] } else { [0; 3] });
        assert_eq!(edge.blocked_time.is_zero(), !on);
    }
}

#[test]
fn each_delivered_item_has_its_stay_timed_on_request() {
    for (policy, expected) in [
        (Overflow::DropLatest, [0, 1, 2, 3]),
        (Overflow::DropOldest, [2, 3, 4, 5]),
    ] {
        let mut graph = Graph::builder("timed").metrics(Switches::default().residence());
        let (mut outlet, flow) = graph.single_source("in");
        let mut inlet = flow.edge(Edge::new(4).overflow(policy)).inlet("out");
        let running = start(graph);
        outlet.blocking_send_all(&mut (0..6).collect()).unwrap();
        outlet.close();
        assert_eq!(inlet.try_recv(), Ok(expected[0]));
        assert_eq!(drain(&mut inlet), expected[1..]);
        assert_eq!(running.metrics().edges[0].residence.count(), 4);
    }
}
