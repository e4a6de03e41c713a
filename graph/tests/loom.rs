//! Models of the rings, through the public handles. Run them with:
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test -p braidway-graph --test loom --target-dir target/loom
//! ```
//!
//! A lost wake-up shows as a deadlock, and a slot used by two threads as a causality violation.

#![cfg(loom)]

use std::{
    pin::pin,
    task::{Context, Waker},
};

use braidway_graph::{Edge, Emitter, Graph, Inlet, Outlet, Overflow, Running, Sent};
use loom::{future::block_on, thread};

/// Explores every schedule with at most two preemptions, or `LOOM_MAX_PREEMPTIONS`.
fn model(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(scenario);
}

fn spsc(capacity: usize) -> (Outlet<u8>, Inlet<u8>, Running) {
    let mut graph = Graph::builder("model");
    let (outlet, flow) = graph.single_source("in");
    let inlet = graph.hosted("out").input(flow.edge(Edge::new(capacity)));
    (outlet, inlet, graph.build().unwrap().start().unwrap())
}

fn mpsc() -> (Emitter<u8>, Inlet<u8>, Running) {
    let mut graph = Graph::builder("model");
    let (emitter, flow) = graph.source("in");
    let inlet = graph.hosted("out").input(flow.edge(Edge::new(2)));
    (emitter, inlet, graph.build().unwrap().start().unwrap())
}

fn drain(inlet: &mut Inlet<u8>) -> Vec<u8> {
    let mut items = Vec::new();
    while block_on(inlet.recv_many(&mut items, 8)) > 0 {}
    items
}

#[test]
fn spsc_wakes_both_sides_and_reuses_its_slot() {
    model(|| {
        let (mut outlet, mut inlet, _running) = spsc(1);
        let producer = thread::spawn(move || {
            block_on(outlet.send(1)).unwrap();
            block_on(outlet.send(2)).unwrap();
            // Kept open, so that no close makes up for a lost wake-up.
            outlet
        });
        assert_eq!(block_on(inlet.recv()), Some(1));
        assert_eq!(block_on(inlet.recv()), Some(2));
        producer.join().unwrap();
    });
}

#[test]
fn spsc_publishes_a_batch_across_the_wrap_and_then_ends() {
    model(|| {
        let (mut outlet, mut inlet, _running) = spsc(2);
        let producer = thread::spawn(move || block_on(outlet.send_all(&mut vec![1, 2, 3])));
        assert_eq!(drain(&mut inlet), [1, 2, 3]);
        producer.join().unwrap().unwrap();
    });
}

#[test]
fn spsc_send_racing_a_close_is_delivered_or_refused() {
    model(|| {
        let (mut outlet, mut inlet, running) = spsc(2);
        let producer = thread::spawn(move || {
            let accepted = usize::from(outlet.try_send(1).is_ok());
            let mut batch = vec![2];
            let _ = block_on(outlet.send_all(&mut batch));
            accepted + 1 - batch.len()
        });
        running.close();
        assert_eq!(drain(&mut inlet).len(), producer.join().unwrap());
    });
}

#[test]
fn a_close_from_a_third_thread_loses_nothing() {
    model(|| {
        let (mut outlet, mut inlet, running) = spsc(1);
        let producer = thread::spawn(move || (outlet.try_send(1).is_ok(), outlet));
        let consumer = thread::spawn(move || drain(&mut inlet));
        running.close();
        let (accepted, _outlet) = producer.join().unwrap();
        assert_eq!(consumer.join().unwrap().len(), usize::from(accepted));
    });
}

#[test]
fn dropping_the_inlet_wakes_a_blocked_sender() {
    model(|| {
        let (mut outlet, inlet, _running) = spsc(1);
        outlet.try_send(1).unwrap();
        let producer = thread::spawn(move || block_on(outlet.send(2)));
        drop(inlet);
        assert_eq!(producer.join().unwrap().unwrap_err().into_inner(), 2);
    });
}

#[test]
fn mpsc_publishes_each_producers_item_and_wakes_the_consumer() {
    model(|| {
        let (emitter, mut inlet, _running) = mpsc();
        let producers = [1, 2].map(|item| {
            let emitter = emitter.clone();
            thread::spawn(move || emitter.try_send(item).unwrap())
        });
        let mut items = [(); 2].map(|()| block_on(inlet.recv()).unwrap());
        items.sort_unstable();
        assert_eq!(items, [1, 2]);
        for producer in producers {
            producer.join().unwrap();
        }
    });
}

#[test]
fn mpsc_publishes_a_batch_across_the_wrap_and_then_ends() {
    model(|| {
        let (emitter, mut inlet, _running) = mpsc();
        let producer = thread::spawn(move || block_on(emitter.send_all(&mut vec![1, 2, 3])));
        assert_eq!(drain(&mut inlet), [1, 2, 3]);
        producer.join().unwrap().unwrap();
    });
}

#[test]
fn mpsc_wakes_a_producer_for_each_freed_slot() {
    model(|| {
        let (emitter, mut inlet, _running) = mpsc();
        block_on(emitter.send_all(&mut vec![1, 2])).unwrap();
        let producers = [3, 4].map(|item| {
            let emitter = emitter.clone();
            thread::spawn(move || block_on(emitter.send(item)).unwrap())
        });
        assert_eq!(block_on(inlet.recv_many(&mut Vec::new(), 2)), 2);
        for producer in producers {
            producer.join().unwrap();
        }
        assert_eq!(inlet.try_recv().unwrap() + inlet.try_recv().unwrap(), 7);
    });
}

#[test]
fn mpsc_send_racing_a_close_is_delivered_or_refused() {
    model(|| {
        let (emitter, mut inlet, running) = mpsc();
        let producer = thread::spawn(move || emitter.try_send(1).is_ok());
        running.close();
        let delivered = drain(&mut inlet).len();
        assert_eq!(delivered, usize::from(producer.join().unwrap()));
    });
}

#[test]
fn an_abandoned_wait_hands_its_wake_up_on() {
    model(|| {
        let (emitter, mut inlet, _running) = mpsc();
        block_on(emitter.send_all(&mut vec![1, 2])).unwrap();
        let (patient, consumer) = {
            let mut abandoned = pin!(emitter.send(3));
            let poll = abandoned
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()));
            assert!(poll.is_pending());
            let emitter = emitter.clone();
            (
                thread::spawn(move || block_on(emitter.send(4))),
                thread::spawn(move || (inlet.try_recv(), inlet)),
            )
        };
        let (first, _inlet) = consumer.join().unwrap();
        assert_eq!(first, Ok(1));
        patient.join().unwrap().unwrap();
    });
}

#[test]
fn a_locked_ring_wakes_both_sides() {
    model(|| {
        let mut graph = Graph::builder("model");
        let (mut outlet, flow) = graph.single_source::<u8>("in");
        let mut inlet = flow.edge(Edge::new(1)).coalesce(|n| *n).inlet("out");
        let _running = graph.build().unwrap().start().unwrap();
        let producer = thread::spawn(move || {
            block_on(outlet.send_all(&mut vec![1, 2])).unwrap();
            outlet
        });
        assert_eq!(block_on(inlet.recv()), Some(1));
        assert_eq!(block_on(inlet.recv()), Some(2));
        producer.join().unwrap();
    });
}

#[test]
fn an_eviction_racing_a_read_and_a_close_accounts_for_each_item() {
    model(|| {
        let mut graph = Graph::builder("model");
        let (mut outlet, flow) = graph.single_source("in");
        let mut inlet = flow
            .edge(Edge::new(1).overflow(Overflow::DropOldest))
            .inlet("out");
        let running = graph.build().unwrap().start().unwrap();
        outlet.try_send(1).unwrap();
        let producer = thread::spawn(move || (outlet.try_send(2).is_ok(), outlet));
        running.close();
        let items = drain(&mut inlet);
        let (accepted, _outlet) = producer.join().unwrap();
        let (sent, shed) = (1 + u8::from(accepted), running.account().edges[0].shed);
        assert_eq!(items.last(), Some(&sent));
        assert_eq!(items.len() as u64 + shed, sent.into());
    });
}

#[test]
fn a_redirect_racing_a_close_is_delivered_or_refused() {
    model(|| {
        let mut graph = Graph::builder("model");
        let (mut outlet, flow) = graph.single_source("in");
        let (main, spill) = flow.edge(Edge::new(1)).redirect();
        let (_main, mut spill) = (main.inlet("main"), spill.edge(Edge::new(2)).inlet("spill"));
        let running = graph.build().unwrap().start().unwrap();
        outlet.try_send(1).unwrap();
        let producer = thread::spawn(move || (outlet.try_send(2), outlet));
        running.close();
        let delivered = drain(&mut spill).len();
        let (sent, _outlet) = producer.join().unwrap();
        assert_eq!(delivered, usize::from(sent == Ok(Sent::Redirected)));
    });
}
