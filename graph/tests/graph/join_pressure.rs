//! Joins that are full, or behind with their reading.

use std::{thread, time::Duration};

use braidway_graph::{
    Graph, Outlet, Running,
    join::{self, Join, Missing},
    metrics::Counter,
};

use crate::{
    fixtures::{count, failure, start},
    probes::{Gate, eventually},
};

const FULL: u64 = Join::DEFAULT_CAPACITY as u64;

fn pair() -> ([Outlet<u64>; 2], Running) {
    let mut graph = Graph::builder("g");
    let [(left, a), (right, b)] = ["a", "b"].map(|name| graph.single_source::<u64>(name));
    let branches = [a, b].map(|flow| join::on(flow, |n| *n));
    graph
        .join(
            "join",
            Join::all_of().missing(Missing::Discard),
            branches,
            drop,
        )
        .sink("out", drop);
    ([left, right], start(graph))
}

fn joined(running: &Running) -> u64 {
    running.stop().unwrap().node("out").unwrap().delivered
}

#[test]
fn a_full_join_waits_for_a_slow_branch_that_reorders() {
    let ([mut fast, mut slow], running) = pair();
    let items = FULL + 4096;
    let sender = thread::spawn(move || fast.blocking_send_iter(0..items).unwrap());
    eventually(|| running.account().node("join").unwrap().accepted >= FULL);
    slow.blocking_send_iter((0..items).map(|n| n ^ 255))
        .unwrap();
    sender.join().unwrap();
    assert_eq!(joined(&running), items);
}

#[test]
fn a_full_join_evicts_what_a_branch_has_passed_over() {
    let ([mut all, mut few], running) = pair();
    for n in 0..FULL + 8000 {
        all.blocking_send(n).unwrap();
        if n % 100 == 99 {
            few.blocking_send(n).unwrap();
        }
    }
    assert_eq!(joined(&running), (FULL + 8000) / 100);
    assert!(count(&running, "join", Counter::Evictions) > 0);
}

#[test]
fn a_full_join_does_not_wait_for_a_branch_that_has_ended() {
    let ([mut left, right], running) = pair();
    left.blocking_send_iter(0..FULL + 10).unwrap();
    drop(right);
    assert_eq!(joined(&running), 0);
    assert_eq!(count(&running, "join", Counter::Evictions), 10);
}

#[test]
fn a_full_join_that_starves_its_own_branch_fails_with_the_remedy() {
    let mut graph = Graph::builder("g");
    let (mut numbers, flow) = graph.single_source::<u64>("in");
    let [all, none] = flow.broadcast("copy");
    let none = none.filter("none", |_| false);
    let branches = (join::on(all, |n| *n), join::on(none, |n| *n));
    graph
        .join("pair", Join::all_of(), branches, drop)
        .sink("out", drop);
    let running = start(graph);
    numbers.blocking_send_iter(0..2 * FULL).unwrap_err();
    let message = failure(&running).to_string();
    assert!(
        message.contains("`pair` waits for an item from `none`"),
        "{message}"
    );
    assert!(message.contains("`timeout`"), "{message}");
}

#[test]
fn partners_that_are_queued_are_read_before_a_timeout() {
    let timeout = Duration::from_millis(50);
    let (gate, pass) = Gate::new();
    let mut graph = Graph::builder("g");
    let [(mut left, a), (mut right, b)] =
        ["a", "b"].map(|name| graph.hosted(name).output::<u64>("out"));
    let branches = [a, b].map(|flow| join::on(flow, |n| *n));
    let flow = graph.join("join", Join::all_of().timeout(timeout), branches, drop);
    flow.sink("out", move |()| pass());
    let graph = graph.build().unwrap();
    // Every group is open by the time that the first completes and the sink pauses.
    left.blocking_send_iter(0..500).unwrap();
    right.blocking_send_iter((0..500).rev()).unwrap();
    drop((left, right));
    let running = graph.start().unwrap();
    gate.await_arrival();
    thread::sleep(timeout);
    drop(gate);
    assert_eq!(joined(&running), 500);
}
