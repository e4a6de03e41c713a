//! Dispatch, partition and broadcast.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
};

use braidway_graph::{
    BuildError, Edge, Flow, Graph, GraphBuilder, Inlet, Outlet, Overflow, Running, SendError,
    metrics::{Counter, Switches},
    route::{self, Broadcast, Partition},
    slab::Pool,
};

use crate::fixtures::{count, drain, start};

type Route = fn(Flow<u32>) -> Vec<Flow<u32>>;

fn inlets<T: Send + 'static>(graph: &mut GraphBuilder, flows: Vec<Flow<T>>) -> Vec<Inlet<T>> {
    let mut reader = graph.hosted("out");
    flows.into_iter().map(|flow| reader.input(flow)).collect()
}

fn router<T: Send + 'static>(
    route: impl FnOnce(Flow<T>) -> Vec<Flow<T>>,
) -> (Outlet<T>, Vec<Inlet<T>>, Running) {
    let mut graph = Graph::builder("routing");
    let (outlet, flow) = graph.single_source("in");
    let inlets = inlets(&mut graph, route(flow));
    (outlet, inlets, start(graph))
}

/// What each branch gets of `0..items`, which must fit in any one of them.
fn routed(items: u32, route: impl FnOnce(Flow<u32>) -> Vec<Flow<u32>>) -> Vec<Vec<u32>> {
    let (mut outlet, mut inlets, running) = router(route);
    outlet.blocking_send_all(&mut (0..items).collect()).unwrap();
    drop(outlet);
    let branches = inlets.iter_mut().map(drain).collect();
    running.stop().unwrap();
    branches
}

fn refusal(route: impl FnOnce(Flow<u32>) -> Vec<Flow<u32>>) -> BuildError {
    let mut graph = Graph::builder("routing");
    let (_emitter, flow) = graph.source("in");
    let _inlets = inlets(&mut graph, route(flow));
    graph.build().unwrap_err()
}

/// Gives branch 0 an edge of its own.
fn with_first<T>(edge: Edge, mut flows: Vec<Flow<T>>) -> Vec<Flow<T>> {
    let first = flows.remove(0).edge(edge);
    flows.insert(0, first);
    flows
}

#[test]
fn round_robin_starts_at_the_first_branch() {
    let branches = routed(7, |flow| flow.dispatch("route", 3));
    assert_eq!(branches, [vec![0, 3, 6], vec![1, 4], vec![2, 5]]);
}

#[test]
fn a_weight_is_how_many_items_a_branch_gets_in_a_row() {
    let branches = routed(7, |flow| flow.dispatch_weighted("route", &[2, 1]));
    assert_eq!(branches, [vec![0, 1, 3, 4, 6], vec![2, 5]]);
}

#[test]
fn equal_keys_stay_in_order_in_one_branch() {
    let branches = routed(1000, |flow| flow.partition("route", 4, |n| n % 100));
    let mut homes = HashMap::new();
    for (branch, items) in branches.iter().enumerate() {
        assert!(items.is_sorted() && items.len() >= 150, "{items:?}");
        for n in items {
            assert_eq!(*homes.entry(n % 100).or_insert(branch), branch);
        }
    }
    assert_eq!(branches.concat().len(), 1000);
    assert_eq!(
        routed(1000, |flow| flow.dispatch_keyed("route", 4, |n| n % 100)),
        branches
    );
}

#[test]
fn the_hash_is_the_same_in_every_run() {
    // The published XXH3 value for no bytes and a seed of 0.
    struct NoBytes;
    impl std::hash::Hash for NoBytes {
        fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
            hasher.write(&[]);
        }
    }
    assert_eq!(route::hash(&NoBytes), 0x2d06_8005_38d3_94c2);
    assert_ne!(route::hash(&("a", "b")), route::hash(&("b", "a")));
    assert_ne!(route::hash(&(1, 0)), route::hash(&(2, 0)));
}

#[test]
fn a_hot_branch_signals_once_and_routing_goes_on_alike() {
    let key = |n: &u32| if *n < 50 { 0 } else { *n };
    let plain = routed(60, |flow| flow.partition("route", 4, key));
    let hot = plain.iter().position(|branch| branch.len() >= 50).unwrap();
    let total = plain[hot].len() as u64;
    for (threshold, expected) in [
        (0, vec![]),
        (20, vec![hot]),
        (total, vec![hot]),
        (total + 1, vec![]),
    ] {
        let (signal, signals) = mpsc::channel();
        let branches =
            Partition::new(4).on_hot(threshold, move |branch| signal.send(branch).unwrap());
        assert_eq!(
            routed(60, |flow| flow.partition("route", branches, key)),
            plain
        );
        assert_eq!(Vec::from_iter(signals), expected);
    }
}

#[test]
fn a_branch_sheds_by_its_own_policy() {
    let lossy = Edge::new(2).overflow(Overflow::DropLatest);
    let (mut outlet, mut inlets, running) =
        router(|flow| with_first(lossy, flow.dispatch("route", 2)));
    outlet.blocking_send_all(&mut (0..10).collect()).unwrap();
    drop(outlet);
    assert_eq!(drain(&mut inlets[1]), [1, 3, 5, 7, 9]);
    assert_eq!(drain(&mut inlets[0]), [0, 2]);
    assert_eq!(running.stop().unwrap().edges[1].shed, 3);
}

#[test]
fn a_full_branch_holds_up_the_rest_and_loses_nothing() {
    let (mut outlet, mut inlets, running) =
        router(|flow| with_first(Edge::new(1), flow.broadcast_with("route", 2, Clone::clone)));
    outlet.blocking_send_all(&mut (0..100).collect()).unwrap();
    for n in 0..100 {
        // Branch 0 holds `n` and has no room for the next, which branch 1 gets only after it.
        assert_eq!(inlets[1].blocking_recv(), Some(n));
        assert!(inlets[1].try_recv().is_err());
        assert_eq!(inlets[0].blocking_recv(), Some(n));
    }
    drop(inlets);
    running.stop().unwrap();
}

#[test]
fn a_broadcast_clones_for_all_branches_but_the_last() {
    let (mut outlet, mut inlets, _running) = router(|flow| flow.broadcast::<3>("route").into());
    outlet.blocking_send(Arc::new("shared")).unwrap();
    let items = Vec::from_iter(
        inlets
            .iter_mut()
            .map(|inlet| inlet.blocking_recv().unwrap()),
    );
    assert_eq!(Arc::strong_count(&items[0]), 3);

    let branches = routed(2, |flow| flow.broadcast_with("route", 3, |n| n + 10));
    assert_eq!(branches, [[10, 11], [10, 11], [0, 1]]);
}

#[test]
fn an_isolated_branch_misses_items_and_the_others_go_on() {
    let (mut outlet, mut inlets, running) = router(|flow| {
        let options = Broadcast::new(3).isolated();
        with_first(
            Edge::new(2),
            flow.broadcast_with("route", options, Clone::clone),
        )
    });
    drop(inlets.remove(1));
    outlet.blocking_send_all(&mut (0..10).collect()).unwrap();
    drop(outlet);
    assert_eq!(drain(&mut inlets[1]), Vec::from_iter(0..10));
    assert_eq!(drain(&mut inlets[0]), [0, 1]);
    assert_eq!(count(&running, "route", Counter::IsolationMisses), 8 + 10);
}

#[test]
fn a_router_with_nowhere_to_send_closes_its_input() {
    let routes: [Route; 2] = [
        |flow| flow.dispatch("route", 2),
        |flow| flow.broadcast_with("route", Broadcast::new(2).isolated(), Clone::clone),
    ];
    for route in routes {
        let (mut outlet, inlets, running) = router(route);
        drop(inlets);
        let refusal = (0..).find_map(|n| outlet.blocking_send(n).err());
        assert!(matches!(refusal, Some(SendError::Closed(_))));
        running.stop().unwrap();
    }
}

#[test]
fn a_panic_in_a_key_function_or_copier_names_the_router() {
    let routes: [Route; 2] = [
        |flow| flow.partition("route", 2, |_| -> u8 { panic!("no key") }),
        |flow| flow.broadcast_with("route", 2, |_| panic!("no copy")),
    ];
    for route in routes {
        let (mut outlet, inlets, running) = router(|flow| route(flow.map("fused", |n| n).boxed()));
        drop(inlets);
        outlet.blocking_send(1).unwrap();
        assert_eq!(crate::fixtures::failure(&running).node, "route");
        assert_eq!(running.account().node("route").unwrap().shed, 1);
    }
}

#[test]
fn a_count_or_weight_out_of_range_fails_the_build() {
    let messages = [
        refusal(|flow| flow.dispatch("r", 0)),
        refusal(|flow| flow.partition("r", usize::MAX, |n| *n)),
        refusal(|flow| flow.broadcast_with("r", 0, Clone::clone)),
        refusal(|flow| flow.dispatch_weighted("r", &[])),
        refusal(|flow| flow.dispatch_weighted("r", &[1, 0])),
        refusal(|flow| flow.dispatch_weighted("r", &[1_000_000, 1])),
    ];
    assert_eq!(
        messages.map(|error| error.to_string()),
        [
            "the branch count of node `r` is 0; use 1 to 1024",
            &format!(
                "the branch count of node `r` is {}; use 1 to 1024",
                usize::MAX
            ),
            "the branch count of node `r` is 0; use 1 to 1024",
            "the number of weights of node `r` is 0; use 1 to 1024",
            "the weight list of node `r` has 0 for branch 1; use at least 1",
            "the weight list of node `r` adds up to 1000001; scale it to at most 1000000",
        ]
    );
}

#[test]
fn errors_of_a_fallible_map_go_to_the_rejects_and_are_counted() {
    let (mut outlet, mut inlets, running) = router(|flow| {
        let (good, bad) = flow.try_map(
            "halve",
            |n: u32| if n % 2 == 1 { Err(n) } else { Ok(n / 2) },
        );
        vec![good, bad]
    });
    outlet.blocking_send_all(&mut (0..5).collect()).unwrap();
    drop(outlet);
    assert_eq!(drain(&mut inlets[0]), [0, 1, 2]);
    assert_eq!(drain(&mut inlets[1]), [1, 3]);
    assert_eq!(count(&running, "halve", Counter::Rejects), 2);
    running.stop().unwrap();
}

#[test]
fn a_broadcast_slab_payload_is_freed_by_the_last_branch() {
    let pool = Pool::new("payloads", 1).unwrap();
    let (mut outlet, mut inlets, _running) = router(|flow| flow.broadcast::<3>("route").into());
    outlet
        .blocking_send(pool.blocking_acquire().fill([7_u8; 64]))
        .unwrap();
    for inlet in &mut inlets {
        assert!(pool.try_acquire().is_none());
        assert_eq!(*inlet.blocking_recv().unwrap(), [7; 64]);
    }
    assert_eq!(pool.statistics().leaked, 0);
}

#[test]
fn picks_and_hot_signals_are_counted_on_the_branch() {
    let mut graph = Graph::builder("routing").metrics(Switches::default().counters());
    let (mut outlet, flow) = graph.single_source::<u32>("in");
    let branches = flow.partition("route", Partition::new(2).on_hot(3, drop), |_| "one key");
    let mut inlets = inlets(&mut graph, branches);
    let running = start(graph);
    outlet.blocking_send_all(&mut (0..5).collect()).unwrap();
    drop(outlet);
    let items = Vec::from_iter(inlets.iter_mut().map(|inlet| drain(inlet).len()));
    for (items, edge) in items.into_iter().zip(&running.metrics().edges[1..]) {
        let counts = [Counter::BranchPicks, Counter::HotSignals].map(|it| edge.count(it));
        assert_eq!(counts, if items == 5 { [5, 1] } else { [0, 0] });
    }
    assert_eq!(count(&running, "route", Counter::HotSignals), 1);
}
