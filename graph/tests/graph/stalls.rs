//! Splitting a flow and pairing it up again.

use std::{sync::mpsc::channel, thread, time::Duration};

use braidway_graph::{Cause, Edge, Flow, Graph, Running, join, metrics::WorkerState};

use crate::{
    fixtures::{failure, start},
    probes::{GENEROUS, Gate, eventually},
};

/// Sends 100 numbers down two branches, of which `right` stores 4, and pairs them up.
fn split(
    fusion: bool,
    left: impl FnOnce(Flow<u32>) -> Flow<u32>,
    pair: impl FnOnce(&mut braidway_graph::GraphBuilder, Flow<u32>, Flow<u32>),
) -> Running {
    let mut graph = Graph::builder("split").fusion(fusion);
    let (emitter, flow) = graph.source("in");
    let [first, second] = flow.map("read", |n| n).broadcast("copy");
    let first = left(first.edge(Edge::new(4)));
    pair(&mut graph, first, second.edge(Edge::new(4)));
    let running = start(graph);
    emitter.blocking_send_all(&mut (0..100).collect()).unwrap();
    running
}

#[test]
fn a_branch_that_discards_too_much_fails_naming_who_waits_on_whom() {
    for fusion in [true, false] {
        let running = split(
            fusion,
            |flow| flow.filter("rare", |&n| n > 50).boxed(),
            |_, left, right| left.zip("pair", right).sink("out", drop),
        );
        assert!(running.ends_within(GENEROUS));
        let cause = running.failure().unwrap().cause;
        assert!(matches!(cause, Cause::Stalled(_)));
        assert_eq!(
            cause.to_string(),
            "is stalled: `copy` waits for `pair` to make room, `rare` waits for an item from \
             `copy`, `pair` waits for an item from `rare`; give the full edge more capacity, or a \
             policy that sheds, or give a join that waits a `capacity` or a `timeout`"
        );
    }
}

#[test]
fn a_branch_that_is_merely_slow_is_not_a_stall() {
    let (gate, pass) = Gate::new();
    let (results, pairs) = channel();
    let slow = move |n| {
        pass();
        n
    };
    let running = split(
        true,
        |flow| flow.map("slow", slow).boxed(),
        |_, left, right| {
            left.zip("pair", right)
                .try_sink("out", move |p| results.send(p))
        },
    );
    eventually(|| running.metrics().node("copy").unwrap().worker == Some(WorkerState::Blocked));
    // Twice the time in which a stall is found.
    thread::sleep(Duration::from_millis(1600));
    drop(gate);
    running.stop().unwrap();
    assert!(pairs.iter().eq((0..100).map(|n| (n, n))));
}

#[test]
fn a_join_finishes_however_much_one_branch_discards() {
    let running = split(
        true,
        |flow| flow.filter("rare", |&n| n >= 90).boxed(),
        |graph, left, right| {
            let branches = (join::on(left, |&n| n), join::on(right, |&n| n));
            let options = join::Join::all_of().missing(join::Missing::Discard);
            let pairs = graph.join("pair", options, branches, drop);
            pairs.sink("out", drop);
        },
    );
    let account = running.stop().unwrap();
    let pair = account.node("pair").unwrap();
    assert_eq!((pair.delivered, pair.shed, pair.held), (20, 90, 0));
    assert_eq!(account.node("out").unwrap().delivered, 10);
}

#[test]
fn a_zip_of_unlike_lengths_delivers_its_pairs_and_fails() {
    let running = split(
        true,
        |flow| flow.filter("most", |&n| n < 98).boxed(),
        |_, left, right| left.zip("pair", right).map("pass", drop).sink("out", drop),
    );
    let message = failure(&running).to_string();
    assert!(message.contains("`zip_shortest`"), "{message}");
    assert_eq!(running.account().node("out").unwrap().delivered, 98);
}

#[test]
fn a_zip_of_unlike_lengths_lets_the_rest_of_the_graph_drain() {
    let mut graph = Graph::builder("uneven");
    let (short, left) = graph.source::<u32>("short");
    let (long, flow) = graph.source::<u32>("long");
    let [right, kept] = flow.edge(Edge::new(4096)).broadcast("both");
    left.zip("pair", right.edge(Edge::new(4))).sink("out", drop);
    kept.sink("archive", drop);
    let running = start(graph);

    // The zip takes nothing until the short flow has ended, so most of these wait before the broadcast.
    long.blocking_send_iter(0..1000).unwrap();
    drop(short);

    assert!(
        running
            .stop()
            .unwrap_err()
            .to_string()
            .contains("`zip_shortest`")
    );
    assert_eq!(running.account().node("archive").unwrap().delivered, 1000);
}

#[test]
fn zip_shortest_sheds_what_is_left_of_the_longer_flow() {
    let running = split(
        true,
        |flow| flow.filter("most", |&n| n < 98).boxed(),
        |_, left, right| left.zip_shortest("pair", right).sink("out", drop),
    );
    let account = running.stop().unwrap();
    let pair = account.node("pair").unwrap();
    assert_eq!(
        (pair.delivered, pair.shed, pair.emitted),
        (196, 2, Some(98))
    );
}
