//! Batch stages and sinks.

use std::{
    mem,
    sync::mpsc,
    time::{Duration, Instant},
};

use braidway_graph::{Batch, Edge, Graph, Inlet, Outlet, Output, Running, Stage, StageError, Wait};

use crate::fixtures::{drain, start};

/// Batches of `0..queued`, all of which are in the edge before the node starts, and of what follows.
fn batched(
    policy: Batch,
    edge: Edge,
    wait: Wait,
    queued: u32,
) -> (Outlet<u32>, Inlet<Vec<u32>>, Running) {
    let mut graph = Graph::builder("batches");
    let (mut outlet, flow) = graph.hosted("in").output("out");
    let flow = flow
        .edge(edge)
        .wait(wait)
        .batches(policy)
        .map("batch", mem::take);
    let inlet = graph.hosted("out").input(flow);
    let graph = graph.build().unwrap();
    outlet
        .blocking_send_all(&mut (0..queued).collect())
        .unwrap();
    (outlet, inlet, graph.start().unwrap())
}

#[test]
fn max_items_hands_over_what_is_ready_without_waiting() {
    let (outlet, mut inlet, _running) = batched(Batch::max_items(3), Edge::new(8), Wait::PHASED, 7);
    for batch in [&[0, 1, 2][..], &[3, 4, 5], &[6]] {
        assert_eq!(inlet.blocking_recv().unwrap(), batch);
    }
    drop(outlet);
    assert_eq!(inlet.blocking_recv(), None);
}

#[test]
fn linger_fills_a_batch_larger_than_its_edge_and_delivers_the_rest_on_close() {
    let policy = Batch::linger(4, Duration::MAX);
    let (mut outlet, mut inlet, _running) = batched(policy, Edge::new(1), Wait::PHASED, 0);
    outlet.blocking_send_all(&mut (0..10).collect()).unwrap();
    drop(outlet);
    assert_eq!(
        drain(&mut inlet),
        [&[0, 1, 2, 3][..], &[4, 5, 6, 7], &[8, 9]]
    );
}

#[test]
fn linger_ends_its_time_after_the_first_item_under_every_wait_strategy() {
    let time = Duration::from_millis(10);
    for wait in [Wait::BusySpin, Wait::PHASED, Wait::Blocking] {
        let (mut outlet, mut inlet, _running) =
            batched(Batch::linger(64, time), Edge::new(8), wait, 2);
        assert_eq!(inlet.blocking_recv().unwrap(), [0, 1]);
        let began = Instant::now();
        outlet.blocking_send(2).unwrap();
        assert_eq!(inlet.blocking_recv().unwrap(), [2]);
        assert!(began.elapsed() >= time);
    }
}

#[test]
fn a_batch_stage_may_make_any_number_of_items_and_finishes_last() {
    struct Reverse;
    impl Stage<&mut Vec<u32>> for Reverse {
        type Out = u32;

        fn process(
            &mut self,
            batch: &mut Vec<u32>,
            out: &mut impl Output<u32>,
        ) -> Result<(), StageError> {
            batch.iter().rev().for_each(|&n| out.push(n));
            Ok(())
        }

        fn finish(&mut self, out: &mut impl Output<u32>) -> Result<(), StageError> {
            out.push(99);
            Ok(())
        }
    }

    let mut graph = Graph::builder("batches");
    let (mut outlet, flow) = graph.single_source("in");
    let (report, items) = mpsc::channel();
    flow.batches(Batch::linger(3, Duration::MAX))
        .stage("reverse", Reverse)
        .try_sink("out", move |n| report.send(n));
    let running = start(graph);
    outlet.blocking_send_all(&mut (0..5).collect()).unwrap();
    running.stop().unwrap();
    assert_eq!(Vec::from_iter(items), [2, 1, 0, 4, 3, 99]);
}

#[test]
fn a_batch_sink_is_accounted_in_items_and_fails_under_its_name() {
    for failing in [false, true] {
        let mut graph = Graph::builder("batches");
        let (mut outlet, flow) = graph.single_source::<u32>("in");
        flow.map("before", |n| n)
            .batches(Batch::linger(4, Duration::MAX))
            .try_sink("store", move |batch| {
                if failing && batch.len() < 4 {
                    Err("short")
                } else {
                    Ok(())
                }
            });
        let running = start(graph);
        outlet.blocking_send_all(&mut (0..6).collect()).unwrap();
        match running.stop() {
            Ok(account) => {
                let store = account.node("store").unwrap();
                assert_eq!(
                    (failing, store.accepted, store.delivered, store.held),
                    (false, 6, 6, 0)
                );
            }
            Err(_) => assert_eq!(
                (failing, &*crate::fixtures::failure(&running).node),
                (true, "store")
            ),
        }
    }
}

#[test]
fn an_empty_batch_size_fails_the_build() {
    let mut graph = Graph::builder("batches");
    let (_emitter, flow) = graph.source::<u32>("in");
    flow.batches(Batch::max_items(0)).sink("store", |_| ());
    let error = graph.build().unwrap_err().to_string();
    assert!(
        error.starts_with("the batch size of node `store` is 0"),
        "{error}"
    );
}
