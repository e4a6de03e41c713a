//! The build refuses a pool that the nodes after it could exhaust while they wait.

use std::{sync::mpsc, time::Duration};

use braidway_graph::{
    Batch, BuildError, Flow, Graph, GraphBuilder,
    join::{self, Join},
    slab::Pool,
};

use crate::fixtures::start;

fn linger(size: usize) -> Batch {
    Batch::linger(size, Duration::from_secs(3600))
}

/// Checks that `needed` slots are enough and one fewer is not, for which `node` is blamed.
#[track_caller]
fn needs(needed: usize, node: &str, declare: impl Fn(&mut GraphBuilder, Flow<u8>)) {
    let build = |capacity| {
        let pool = Pool::<u8>::new("frames", capacity).unwrap();
        let mut graph = Graph::builder("g");
        let flow = graph.source("in").1.pool(&pool);
        declare(&mut graph, flow);
        graph.build().map(drop)
    };
    assert_eq!(build(needed), Ok(()));
    let error = build(needed - 1).unwrap_err();
    assert_eq!(error.code(), "pool.too_small");
    let (pool, node, capacity) = ("frames".to_owned(), node.to_owned(), needed - 1);
    assert_eq!(
        error,
        BuildError::PoolTooSmall {
            pool,
            capacity,
            node,
            needed
        }
    );
}

#[test]
fn a_pool_must_be_able_to_fill_a_lingering_batch() {
    needs(8, "out", |_, flow| {
        flow.map("pass", |n| n)
            .batches(linger(8))
            .sink("out", |_| ())
    });
}

#[test]
fn what_the_branches_hold_adds_up() {
    needs(3 + 7 + 1, "8", |_, flow| {
        for (branch, size) in flow.dispatch("deal", 2).into_iter().zip([4, 8]) {
            branch.batches(linger(size)).sink(size.to_string(), |_| ());
        }
    });
}

#[test]
fn a_batch_that_only_overflow_reaches_counts() {
    needs(4, "spill", |_, flow| {
        let (flow, overflow) = flow.redirect();
        flow.sink("out", drop);
        overflow.batches(linger(4)).sink("spill", |_| ());
    });
}

#[test]
fn a_pool_must_outlast_the_open_groups_of_a_join() {
    needs(17, "pair", |graph, flow| {
        let branches = flow
            .broadcast::<2>("copy")
            .map(|flow| join::on(flow, |n: &u8| *n));
        graph
            .join("pair", Join::all_of().capacity(16), branches, drop)
            .sink("out", drop);
    });
}

#[test]
fn nodes_that_never_wait_or_are_never_reached_do_not_count() {
    let pool = Pool::<u8>::new("frames", 1).unwrap();
    let mut graph = Graph::builder("g");
    let flow = graph.source::<u8>("in").1.pool(&pool);
    flow.batches(Batch::max_items(64)).sink("eager", |_| ());
    let other = graph.source::<u8>("other").1;
    other.batches(linger(64)).sink("apart", |_| ());
    drop(graph.build().unwrap());
}

#[test]
fn the_smallest_pool_that_builds_keeps_the_graph_moving() {
    let pool = Pool::new("frames", 4).unwrap();
    let (sink, sizes) = mpsc::channel();
    let mut graph = Graph::builder("g");
    let (emitter, flow) = graph.source("in");
    let batches = flow.pool(&pool).batches(linger(4));
    batches.try_sink("out", move |batch| sink.send(batch.len()));
    let running = start(graph);
    for n in 0..12 {
        emitter
            .blocking_send(pool.blocking_acquire().fill(n))
            .unwrap();
    }
    running.stop().unwrap();
    assert!(sizes.iter().eq([4, 4, 4]));
}
