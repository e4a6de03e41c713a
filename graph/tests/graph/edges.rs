//! Capacity, order, overflow and closing.

use std::{collections::VecDeque, thread};

use braidway_graph::{Edge, Graph, Overflow, SendError, Sent, TryRecvError};
use futures_util::FutureExt;

use crate::fixtures::{both_rings, drain, mpsc, spsc, start};

#[test]
fn a_ring_behaves_as_a_queue_of_exactly_its_capacity() {
    let mut rng = fastrand::Rng::with_seed(1);
    for capacity in [2, 4, 64] {
        for (mut outlet, mut inlet, _running) in both_rings(Edge::new(capacity)) {
            let mut model = VecDeque::new();
            let mut fresh = (0..).map(|n: u32| n.to_string());
            for _ in 0..3000 {
                let size = rng.usize(1..2 * capacity);
                let room = capacity - model.len();
                match rng.u8(..4) {
                    0 => {
                        let item = fresh.next().unwrap();
                        let sent = outlet.try_send(item.clone());
                        if room == 0 {
                            assert_eq!(sent, Err(SendError::Full(item)));
                        } else {
                            assert_eq!(sent, Ok(Sent::Enqueued));
                            model.push_back(item);
                        }
                    }
                    1 => {
                        let offered: Vec<_> = fresh.by_ref().take(size).collect();
                        let mut batch = offered.clone();
                        let done = outlet.send_all(&mut batch).now_or_never();
                        let (fit, rest) = offered.split_at(size.min(room));
                        assert_eq!(done, rest.is_empty().then_some(Ok(())));
                        assert_eq!(batch, rest, "a cancelled send keeps the unsent");
                        model.extend(fit.iter().cloned());
                    }
                    2 => assert_eq!(inlet.try_recv().ok(), model.pop_front()),
                    _ => {
                        let mut batch = Vec::new();
                        let count = inlet.recv_many(&mut batch, size).now_or_never();
                        let expected: Vec<_> = model.drain(..size.min(model.len())).collect();
                        assert_eq!(count, (!expected.is_empty()).then_some(expected.len()));
                        assert_eq!(batch, expected);
                    }
                }
            }
        }
    }
}

#[test]
fn one_producers_items_arrive_in_order_across_threads() {
    for capacity in [1, 1024] {
        let (mut outlet, mut inlet, _running) = spsc(Edge::new(capacity));
        let count = 200 + capacity * 20;
        thread::spawn(move || {
            for n in 0..count {
                outlet.blocking_send(n).unwrap();
            }
            outlet
                .blocking_send_all(&mut (count..2 * count).collect())
                .unwrap();
        });
        assert!(std::iter::from_fn(|| inlet.blocking_recv()).eq(0..2 * count));
    }
}

#[test]
fn each_of_many_producers_keeps_its_own_order() {
    let (emitter, mut inlet, _running) = mpsc(Edge::new(64));
    for producer in 0..4 {
        let emitter = emitter.clone();
        thread::spawn(move || {
            for n in (0..5000).step_by(10) {
                emitter.blocking_send((producer, n)).unwrap();
                let mut batch = (n + 1..n + 10).map(|n| (producer, n)).collect();
                emitter.blocking_send_all(&mut batch).unwrap();
            }
        });
    }
    drop(emitter);
    let mut next = [0; 4];
    for (producer, n) in drain(&mut inlet) {
        assert_eq!(n, next[producer]);
        next[producer] += 1;
    }
    assert_eq!(next, [5000; 4]);
}

#[test]
fn drop_latest_sheds_and_counts_without_waiting() {
    let edge = Edge::new(2).overflow(Overflow::DropLatest);
    for (mut outlet, mut inlet, running) in both_rings(edge) {
        outlet.blocking_send_all(&mut vec![1, 2, 3, 4]).unwrap();
        assert_eq!(outlet.try_send(5), Ok(Sent::Dropped));
        assert_eq!(outlet.blocking_send(6), Ok(Sent::Dropped));
        assert_eq!(outlet.send(7).now_or_never(), Some(Ok(Sent::Dropped)));
        assert_eq!(inlet.try_recv(), Ok(1));
        assert_eq!(outlet.try_send(8), Ok(Sent::Enqueued));

        running.close();
        assert_eq!(outlet.try_send(9), Err(SendError::Closed(9)));
        let edge = &running.account().edges[0];
        assert_eq!(
            (edge.accepted, edge.delivered, edge.shed, edge.held),
            (8, 1, 5, 2)
        );
        assert_eq!(drain(&mut inlet), [2, 8]);
    }
}

#[test]
fn dropping_either_end_closes_the_edge() {
    let (emitter, mut inlet, _running) = mpsc::<u8>(Edge::default());
    let clone = emitter.clone();
    drop(emitter);
    assert_eq!(inlet.try_recv(), Err(TryRecvError::Empty));
    drop(clone);
    assert_eq!(inlet.try_recv(), Err(TryRecvError::Closed));

    for (mut outlet, inlet, _running) in both_rings(Edge::default()) {
        drop(inlet);
        assert_eq!(outlet.try_send(1), Err(SendError::Closed(1)));
    }
}

#[test]
fn a_merge_stays_open_until_its_last_producer_closes() {
    let mut graph = Graph::builder("merge");
    let (source, from_source) = graph.source("source");
    let mut node = graph.hosted("node");
    let (mut outlet, from_outlet) = node.output("own");
    let (emitter, from_emitter) = node.shared_output("shared");
    let inner = graph.merge("inner", [from_source, from_outlet]);
    let outer = graph.merge("outer", [inner, from_emitter]);
    let mut inlet = graph.hosted("out").input(outer);
    let running = start(graph);

    source.try_send(1).unwrap();
    running.close();
    assert_eq!(source.try_send(0), Err(SendError::Closed(0)));
    outlet.try_send(2).unwrap();
    drop(outlet);
    emitter.try_send(3).unwrap();
    drop(emitter);
    assert_eq!(drain(&mut inlet), [1, 2, 3]);
    assert_eq!(running.stop().unwrap().edges.len(), 1, "all share one ring");
}

#[test]
fn items_may_have_no_size() {
    for (mut outlet, mut inlet, _running) in both_rings(Edge::new(2)) {
        let mut batch = vec![(); 3];
        assert_eq!(outlet.send_all(&mut batch).now_or_never(), None);
        drop(outlet);
        assert_eq!((batch.len(), drain(&mut inlet).len()), (1, 2));
    }
}
