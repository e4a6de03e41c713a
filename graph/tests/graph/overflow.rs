//! What each policy does with a full edge.

use std::{collections::VecDeque, thread, time::Duration};

use braidway_graph::{
    Edge, Flow, Graph, Inlet, Outlet, Overflow, Running, SendError, Sent, TryRecvError,
};
use futures_executor::block_on;
use futures_util::FutureExt;

use crate::fixtures::{Alarm, both_rings, drain, start};

const HOUR: Duration = Duration::from_secs(3600);

fn two(overflow: Overflow) -> Edge {
    Edge::new(2).overflow(overflow)
}

fn by_tens() -> (Outlet<u32>, Inlet<u32>, Running) {
    let mut graph = Graph::builder("coalescing");
    let (outlet, flow) = graph.single_source("in");
    let inlet = flow.coalesce(|n| n / 10).edge(Edge::new(4)).inlet("out");
    (outlet, inlet, start(graph))
}

/// An edge of two items, both taken up, whose overflow goes to an edge with these options.
fn redirecting(second: Edge) -> (Outlet<u32>, [Inlet<u32>; 2], Running) {
    let mut graph = Graph::builder("redirecting");
    let (mut outlet, flow) = graph.single_source("in");
    let (main, spill) = flow.edge(Edge::new(2)).redirect();
    let inlets = [main.inlet("main"), spill.edge(second).inlet("spill")];
    let running = start(graph);
    outlet.blocking_send_iter([1, 2]).unwrap();
    (outlet, inlets, running)
}

#[test]
fn fail_fast_hands_the_item_back_from_every_send_and_the_graph_runs_on() {
    for (mut outlet, mut inlet, running) in both_rings(two(Overflow::FailFast)) {
        let mut batch = vec![1, 2, 3];
        let full = Err(SendError::Full(()));
        assert_eq!(outlet.blocking_send_all(&mut batch), full);
        assert_eq!(block_on(outlet.send_all(&mut batch)), full);
        assert_eq!(batch, [3]);
        let outcomes = [
            outlet.try_send(4),
            outlet.blocking_send(4),
            outlet.blocking_send_timeout(4, HOUR),
            block_on(outlet.send(4)),
            block_on(outlet.send_timeout(4, HOUR)),
        ];
        assert_eq!(outcomes, [Err(SendError::Full(4)); 5]);

        assert_eq!(inlet.try_recv(), Ok(1));
        assert_eq!(outlet.try_send(5), Ok(Sent::Enqueued));
        assert!(running.failure().is_none());
    }
}

#[test]
fn a_timed_block_hands_the_item_back_once_its_time_is_up() {
    let limit = Duration::from_millis(5);
    for (mut outlet, mut inlet, _running) in both_rings(two(Overflow::BlockFor(limit))) {
        let began = std::time::Instant::now();
        let mut batch = vec![1, 2, 3];
        let timeout = Err(SendError::Timeout(()));
        assert_eq!(outlet.blocking_send_all(&mut batch), timeout);
        assert_eq!(block_on(outlet.send_all(&mut batch)), timeout);
        assert_eq!(batch, [3]);
        assert_eq!(outlet.blocking_send(4), Err(SendError::Timeout(4)));
        assert_eq!(block_on(outlet.send(4)), Err(SendError::Timeout(4)));
        assert!(began.elapsed() >= 4 * limit, "a send gave up early");
        assert_eq!(outlet.try_send(4), Err(SendError::Full(4)));

        assert_eq!(inlet.try_recv(), Ok(1));
        assert_eq!(outlet.blocking_send(5), Ok(Sent::Enqueued));
    }
}

#[test]
fn a_sends_timeout_replaces_the_wait_of_the_policy() {
    let brief = Duration::from_millis(1);
    for policy in [Overflow::Block, Overflow::BlockFor(HOUR)] {
        for (mut outlet, _inlet, _running) in both_rings(two(policy)) {
            outlet.blocking_send_iter([1, 2]).unwrap();
            let timeout = Err(SendError::Timeout(3));
            assert_eq!(outlet.blocking_send_timeout(3, brief), timeout);
            assert_eq!(block_on(outlet.send_timeout(3, brief)), timeout);
        }
    }
    let instant = Overflow::BlockFor(Duration::from_nanos(1));
    for longer in [HOUR, Duration::MAX] {
        let (emitter, mut inlet) = two(instant).channel().unwrap();
        emitter.blocking_send_iter([1, 2]).unwrap();
        let mut send = Box::pin(emitter.send_timeout(3, longer));
        assert_eq!((&mut send).now_or_never(), None);
        inlet.try_recv().unwrap();
        assert_eq!(block_on(send), Ok(Sent::Enqueued));
    }
}

#[test]
fn drop_oldest_keeps_the_newest_under_every_send() {
    for (mut outlet, mut inlet, running) in both_rings(two(Overflow::DropOldest)) {
        outlet.blocking_send_all(&mut vec![1, 2, 3]).unwrap();
        block_on(outlet.send_all(&mut vec![4])).unwrap();
        assert_eq!(inlet.try_recv(), Ok(3));
        let outcomes = [
            outlet.try_send(5),
            outlet.try_send(6),
            outlet.blocking_send(7),
            outlet.blocking_send_timeout(8, HOUR),
            block_on(outlet.send(9)),
        ];
        assert_eq!(outcomes, [Ok(Sent::Enqueued); 5]);
        let edge = &running.account().edges[0];
        assert_eq!(
            (edge.accepted, edge.delivered, edge.shed, edge.held),
            (9, 1, 6, 2)
        );
        running.close();
        assert_eq!(drain(&mut inlet), [8, 9]);
    }
}

#[test]
fn rival_producers_of_a_lossy_edge_keep_their_order_and_the_account() {
    for policy in [Overflow::DropOldest, Overflow::DropLatest] {
        let mut graph = Graph::builder("rivals");
        let (emitter, flow) = graph.source("in");
        let inlet = flow.edge(two(policy)).inlet("out");
        let running = start(graph);
        for (producer, emitter) in vec![emitter; 3].into_iter().enumerate() {
            thread::spawn(move || emitter.blocking_send_iter((1..=2000).map(|n| (producer, n))));
        }
        let (mut last, mut received) = ([0; 3], 0);
        for (producer, n) in inlet {
            assert!(n > last[producer]);
            last[producer] = n;
            received += 1;
        }
        let edge = &running.stop().unwrap().edges[0];
        assert_eq!((edge.delivered, edge.shed), (received, 6000 - received));
    }
}

#[test]
fn coalescing_replaces_the_newest_equal_key_in_place_and_only_when_full() {
    let (mut outlet, mut inlet, running) = by_tens();
    let mut model = VecDeque::new();
    let mut rng = fastrand::Rng::with_seed(4);
    let mut replaced = 0;
    for _ in 0..2000 {
        if rng.u8(..3) == 0 {
            assert_eq!(inlet.try_recv().ok(), model.pop_front());
            continue;
        }
        let item = rng.u32(..50);
        let expected = if model.len() < 4 {
            model.push_back(item);
            Ok(Sent::Enqueued)
        } else if let Some(old) = model.iter_mut().rfind(|old| **old / 10 == item / 10) {
            *old = item;
            replaced += 1;
            Ok(Sent::Coalesced)
        } else {
            Err(SendError::Full(item))
        };
        assert_eq!(outlet.try_send(item), expected);
    }
    assert!(replaced > 100);
    assert_eq!(running.account().edges[0].shed, replaced);
}

#[test]
fn coalescing_delivers_the_latest_value_of_a_key_last() {
    let (mut outlet, mut inlet, _running) = by_tens();
    outlet.blocking_send_iter([10, 20, 11, 21, 12, 22]).unwrap();
    outlet.close();
    assert_eq!(drain(&mut inlet), [10, 20, 12, 22]);
}

#[test]
fn coalescing_waits_when_no_key_matches() {
    let (mut outlet, mut inlet, _running) = by_tens();
    let mut batch = vec![10, 20, 30, 40, 21, 50, 31];
    let alarm = Alarm::new();
    let mut send = Box::pin(outlet.send_all(&mut batch));
    assert!(send.poll_unpin(&mut alarm.context()).is_pending());
    assert_eq!(inlet.try_recv(), Ok(10));
    assert_eq!(alarm.take(), 1);
    block_on(send).unwrap();
    outlet.close();
    assert_eq!(drain(&mut inlet), [21, 31, 40, 50]);
}

#[test]
fn a_key_that_panics_fails_the_graph_and_the_item_comes_back() {
    let mut graph = Graph::builder("panicking");
    let (emitter, flow) = graph.source::<u32>("in");
    let _inlet = flow.edge(Edge::new(2)).coalesce(|n| 1 / n).inlet("out");
    let running = start(graph);
    emitter.blocking_send_iter([1, 2]).unwrap();
    assert_eq!(emitter.blocking_send(0), Err(SendError::Closed(0)));
    assert_eq!(running.failure().unwrap().node, "in");
    assert_eq!(running.account().edges[0].held, 2);
}

#[test]
fn a_redirect_carries_only_overflow_and_closes_with_the_first_edge() {
    let (mut outlet, [mut main, mut spill], running) = redirecting(Edge::new(4));
    assert_eq!(outlet.try_send(3), Ok(Sent::Redirected));
    assert_eq!(main.try_recv(), Ok(1));
    outlet.blocking_send_all(&mut vec![4, 5, 6]).unwrap();
    running.close();
    assert_eq!(drain(&mut main), [2, 4]);
    assert_eq!(drain(&mut spill), [3, 5, 6]);
    let account = running.stop().unwrap();
    assert!(account.edges.iter().map(|edge| edge.accepted).eq([3, 3]));

    let (_outlet, [main, mut spill], _running) = redirecting(Edge::new(4));
    drop(main);
    assert_eq!(spill.try_recv(), Err(TryRecvError::Closed));
}

#[test]
fn a_redirected_item_meets_the_policy_of_the_second_edge() {
    let brief = Overflow::BlockFor(Duration::from_millis(1));
    for (policy, expected) in [
        (Overflow::DropLatest, Ok(Sent::Dropped)),
        (Overflow::DropOldest, Ok(Sent::Redirected)),
        (Overflow::FailFast, Err(SendError::Full(5))),
        (brief, Err(SendError::Timeout(5))),
    ] {
        let (mut outlet, _inlets, _running) = redirecting(two(policy));
        outlet.blocking_send_iter([3, 4]).unwrap();
        assert_eq!(outlet.blocking_send(5), expected);
    }
}

#[test]
fn a_send_waits_for_a_blocking_redirect_but_a_try_does_not() {
    let (mut outlet, [main, mut spill], _running) = redirecting(Edge::new(2));
    outlet.blocking_send_iter([3, 4]).unwrap();
    assert_eq!(outlet.try_send(5), Err(SendError::Full(5)));

    let alarm = Alarm::new();
    let mut send = Box::pin(outlet.send(5));
    assert!(send.poll_unpin(&mut alarm.context()).is_pending());
    assert_eq!(spill.try_recv(), Ok(3));
    assert_eq!((alarm.take(), block_on(send)), (1, Ok(Sent::Redirected)));

    let mut send = Box::pin(outlet.send(6));
    assert!(send.poll_unpin(&mut alarm.context()).is_pending());
    drop(main);
    assert_eq!(
        (alarm.take(), block_on(send)),
        (1, Err(SendError::Closed(6)))
    );
}

#[test]
fn redirects_can_be_chained() {
    let mut graph = Graph::builder("chained");
    let (emitter, flow) = graph.source("in");
    let (first, rest) = flow.edge(Edge::new(2)).redirect();
    let (second, third) = rest.edge(Edge::new(2)).redirect();
    let inlets = [first.inlet("a"), second.inlet("b"), third.inlet("c")];
    let _running = start(graph);
    emitter.blocking_send_iter(0..6).unwrap();
    emitter.close();
    assert_eq!(inlets.map(Vec::from_iter), [[0, 1], [2, 3], [4, 5]]);
}

/// Gives a flow's edge two slots and a policy.
type Shape = fn(Flow<u32>) -> Flow<u32>;

const SHAPES: [Shape; 7] = [
    |flow| flow.edge(two(Overflow::Block)),
    |flow| flow.edge(two(Overflow::BlockFor(HOUR))),
    |flow| flow.edge(two(Overflow::FailFast)),
    |flow| flow.edge(two(Overflow::DropLatest)),
    |flow| flow.edge(two(Overflow::DropOldest)),
    |flow| flow.edge(Edge::new(2)).coalesce(|n| *n),
    |flow| {
        let (main, spill) = flow.edge(Edge::new(2)).redirect();
        spill.sink("spill", drop);
        main
    },
];

#[test]
fn under_every_policy_a_closed_edge_refuses_items_and_delivers_what_it_accepted() {
    for (shape, is_merged) in SHAPES.into_iter().flat_map(|s| [(s, false), (s, true)]) {
        let mut graph = Graph::builder("closed");
        let (mut outlet, mut flow) = graph.single_source("in");
        if is_merged {
            let (_, unused) = graph.single_source("unused");
            flow = graph.merge("merge", [flow, unused]);
        }
        let mut inlet = shape(flow).inlet("out");
        let running = start(graph);
        outlet.blocking_send_iter([1, 2]).unwrap();
        running.close();
        running.close();

        let outcomes = [
            outlet.try_send(1),
            outlet.blocking_send(1),
            block_on(outlet.send(1)),
        ];
        assert_eq!(outcomes, [Err(SendError::Closed(1)); 3]);
        let mut batch = vec![3, 4];
        let refusal = outlet.blocking_send_all(&mut batch);
        assert_eq!((refusal, batch), (Err(SendError::Closed(())), vec![3, 4]));
        let received = [(); 3].map(|()| inlet.try_recv());
        assert_eq!(received, [Ok(1), Ok(2), Err(TryRecvError::Closed)]);
        assert_eq!(running.stop().unwrap().edges[0].accepted, 2);
    }
}

#[test]
fn close_and_abort_wake_a_sender_under_every_policy_that_waits() {
    let endings: [fn(&Running); 2] = [Running::close, |running| _ = running.abort()];
    for shape in [SHAPES[0], SHAPES[1], SHAPES[5]] {
        for end in endings {
            let mut graph = Graph::builder("waking");
            let (emitter, flow) = graph.source("in");
            let _inlet = shape(flow).inlet("out");
            let running = start(graph);
            emitter.blocking_send_iter([1, 2]).unwrap();
            let alarm = Alarm::new();
            let mut send = Box::pin(emitter.send(3));
            assert!(send.poll_unpin(&mut alarm.context()).is_pending());
            end(&running);
            assert_eq!(alarm.take(), 1);
            assert_eq!(block_on(send), Err(SendError::Closed(3)));
        }
    }
}

#[test]
fn two_policies_on_one_edge_fail_the_build() {
    let doubled: [Shape; 3] = [
        |flow| SHAPES[3](flow).coalesce(|n| *n),
        |flow| SHAPES[3](flow.coalesce(|n| *n)),
        |flow| SHAPES[6](flow).coalesce(|n| *n),
    ];
    for shape in doubled {
        let mut graph = Graph::builder("doubled");
        shape(graph.source("in").1).sink("out", drop);
        let message = graph.build().unwrap_err().to_string();
        assert!(
            message.contains("node `in` has two overflow policies"),
            "{message}"
        );
    }
}
