//! No wake-up is lost, and few are wasted.
//!
//! The tests that park are short by default. To run each for millions of rounds:
//!
//! ```text
//! BRAIDWAY_STRESS_ROUNDS=2000000 cargo test --release -p braidway-graph --test graph waking
//! ```

use std::{
    env,
    sync::mpsc::{RecvTimeoutError, channel},
    task::Poll,
    thread,
    time::Duration,
};

use braidway_graph::{Edge, Graph, SendError, TryRecvError, Wait};
use futures_executor::block_on;
use futures_util::FutureExt;

use crate::fixtures::{Alarm, both_rings, mpsc, spsc, start};

#[test]
fn thousands_of_waiting_senders_are_woken_a_few_times_each() {
    const SENDERS: usize = 2000;
    let (emitter, mut inlet, _running) = mpsc(Edge::new(16));
    let mut waiting: Vec<_> = (0..SENDERS)
        .map(|n| (Alarm::new(), Box::pin(emitter.send(n))))
        .collect();
    waiting.retain_mut(|(alarm, send)| send.poll_unpin(&mut alarm.context()).is_pending());

    let (mut received, mut wake_ups) = (Vec::new(), 0);
    while received.len() < SENDERS {
        inlet
            .recv_many(&mut received, 16)
            .now_or_never()
            .expect("a wake-up was lost");
        waiting.retain_mut(|(alarm, send)| {
            let woken = alarm.take();
            wake_ups += woken;
            woken == 0 || send.poll_unpin(&mut alarm.context()).is_pending()
        });
    }
    assert!(
        received.into_iter().eq(0..SENDERS),
        "first come, first served"
    );
    assert!(wake_ups <= 2 * SENDERS, "{wake_ups} wake-ups");
}

#[test]
fn a_woken_sender_that_gives_up_hands_its_turn_on() {
    let (emitter, mut inlet, _running) = mpsc(Edge::new(2));
    emitter.blocking_send_all(&mut vec![1, 2]).unwrap();
    let alarms = [Alarm::new(), Alarm::new()];
    let [first, _second] = alarms.each_ref().map(|alarm| {
        let mut send = Box::pin(emitter.send(3));
        assert!(send.poll_unpin(&mut alarm.context()).is_pending());
        send
    });
    inlet.try_recv().unwrap();
    assert_eq!(alarms.each_ref().map(Alarm::take), [1, 0]);
    drop(first);
    assert_eq!(alarms.each_ref().map(Alarm::take), [0, 1]);
}

#[test]
fn an_outlet_that_stops_polling_takes_nobodys_turn() {
    let mut graph = Graph::builder("merge");
    let (mut outlet, first) = graph.single_source("first");
    let (emitter, second) = graph.source("second");
    let flow = graph.merge("merge", [first, second]).edge(Edge::new(2));
    let mut inlet = graph.hosted("out").input(flow);
    let _running = start(graph);

    let (gone, patient) = (Alarm::new(), Alarm::new());
    assert!(
        outlet
            .poll_send_all(&mut gone.context(), &mut vec![1, 2, 3])
            .is_pending()
    );
    let mut send = Box::pin(emitter.send(4));
    assert!(send.poll_unpin(&mut patient.context()).is_pending());
    inlet.try_recv().unwrap();
    assert_eq!((gone.take(), patient.take()), (1, 1));
}

#[test]
fn closing_a_source_wakes_its_sender_while_a_merge_keeps_the_ring_open() {
    let mut graph = Graph::builder("merge");
    let (emitter, first) = graph.source("source");
    let (_open, second) = graph.hosted("node").output("out");
    let flow = graph.merge("merge", [first, second]).edge(Edge::new(2));
    let _inlet = graph.hosted("out").input(flow);
    let running = start(graph);

    emitter.blocking_send_all(&mut vec![1, 2]).unwrap();
    let alarm = Alarm::new();
    let mut send = Box::pin(emitter.send(3));
    assert!(send.poll_unpin(&mut alarm.context()).is_pending());
    running.close();
    assert_eq!(alarm.take(), 1);
    assert_eq!(block_on(send), Err(SendError::Closed(3)));
}

#[test]
fn an_inlet_polled_before_the_build_is_woken_by_it() {
    let mut graph = Graph::builder("early");
    let (mut outlet, flow) = graph.hosted("from").output("out");
    let mut inlet = graph.hosted("to").input(flow);
    let alarm = Alarm::new();
    assert!(inlet.poll_recv(&mut alarm.context()).is_pending());
    assert_eq!(outlet.try_send(1), Err(SendError::Closed(1)));

    let _graph = graph.build().unwrap();
    assert_eq!(alarm.take(), 1);
    outlet.try_send(2).unwrap();
    assert_eq!(inlet.poll_recv(&mut alarm.context()), Poll::Ready(Some(2)));
}

/// Runs `rounds`, or as many as `BRAIDWAY_STRESS_ROUNDS` says. A lost wake-up would hang, so a
/// round that takes a minute fails the test.
fn stress(rounds: u32, mut round: impl FnMut(u32) + Send + 'static) {
    let rounds = env::var("BRAIDWAY_STRESS_ROUNDS").map_or(rounds, |text| text.parse().unwrap());
    let (progress, watchdog) = channel();
    let runner = thread::spawn(move || {
        for n in 0..rounds {
            round(n);
            if n % 100 == 0 {
                progress.send(()).unwrap();
            }
        }
    });
    let end = std::iter::repeat_with(|| watchdog.recv_timeout(Duration::from_secs(60)).err())
        .flatten()
        .next();
    assert_eq!(
        end,
        Some(RecvTimeoutError::Disconnected),
        "a wake-up was lost"
    );
    runner.join().unwrap();
}

/// `block_on` parks as soon as a poll is pending, without the spinning of the blocking calls.
#[test]
fn request_and_reply_survive_parking_and_abandoned_waits() {
    for (mut ask, mut asked, running) in both_rings(Edge::new(2)) {
        let (mut answer, mut answered, back) = spsc(Edge::new(1));
        thread::spawn(move || {
            let _graphs = (running, back);
            while let Some(n) = block_on(asked.recv()) {
                block_on(answer.send(n)).unwrap();
            }
        });
        let mut rng = fastrand::Rng::with_seed(2);
        stress(2000, move |n| {
            block_on(ask.send(n)).unwrap();
            let glance = rng.bool().then(|| answered.recv().now_or_never()).flatten();
            assert_eq!(glance.unwrap_or_else(|| block_on(answered.recv())), Some(n));
        });
    }
}

/// Two threads ask, and give up each wait for room or for the answer at random before they park.
#[test]
fn rival_senders_that_abandon_their_waits_get_each_item_through_once() {
    for coalescing in [false, true] {
        let mut graph = Graph::builder("rivals");
        let (emitter, flow) = graph.source::<(usize, u32)>("in");
        let flow = flow.edge(Edge::new(2).wait(Wait::Blocking));
        let flow = if coalescing {
            flow.coalesce(|item| *item)
        } else {
            flow
        };
        let asked = flow.inlet("out");
        let running = start(graph);
        let mut answers = Vec::new();
        let askers = [0, 1].map(|asker| {
            let (answer, mut answered) = Edge::new(1).single_channel().unwrap();
            answers.push(answer);
            let (emitter, mut rng) = (emitter.clone(), fastrand::Rng::with_seed(asker as u64));
            let round = move |n| {
                let mut batch = vec![(asker, 2 * n), (asker, 2 * n + 1)];
                if rng.bool() {
                    emitter.send_all(&mut batch).now_or_never();
                }
                emitter.blocking_send_all(&mut batch).unwrap();
                for expected in [2 * n, 2 * n + 1] {
                    let glance = rng.bool().then(|| answered.recv().now_or_never()).flatten();
                    let answer = glance.unwrap_or_else(|| block_on(answered.recv()));
                    assert_eq!(answer, Some(expected));
                }
            };
            thread::spawn(|| stress(500, round))
        });
        drop(emitter);
        for (asker, n) in asked {
            block_on(answers[asker].send(n)).unwrap();
        }
        for asker in askers {
            asker.join().unwrap();
        }
        running.stop().unwrap();
    }
}

#[test]
fn every_wait_strategy_gets_items_through_a_full_edge() {
    let eager = Wait::Phased {
        spins: 0,
        yields: 0,
    };
    for wait in [Wait::BusySpin, Wait::PHASED, eager, Wait::Blocking] {
        let (mut outlet, inlet) = Edge::new(8).wait(wait).single_channel().unwrap();
        thread::spawn(move || outlet.blocking_send_iter(0..64));
        assert!(inlet.into_iter().eq(0..64));
    }
}

/// Each round sends so many unawaited items that the producer stops fencing, and then has one more
/// race the consumer's going to sleep. Only the heavy barrier saves that wake-up.
#[test]
fn a_consumer_that_parks_is_woken_by_a_producer_that_has_stopped_fencing() {
    const BURST: u32 = 520;
    let (mut outlet, mut inlet, forth) = spsc(Edge::new(1024));
    let (mut ack, mut acked, back) = spsc(Edge::new(1));
    thread::spawn(move || {
        let _graphs = (forth, back);
        loop {
            for _ in 0..BURST {
                while let Err(error) = inlet.try_recv() {
                    if error == TryRecvError::Closed {
                        return;
                    }
                    thread::yield_now();
                }
            }
            ack.blocking_send(0).unwrap();
            ack.blocking_send(block_on(inlet.recv()).unwrap()).unwrap();
        }
    });
    let mut rng = fastrand::Rng::with_seed(3);
    stress(300, move |n| {
        for _ in 0..BURST {
            outlet.blocking_send(0).unwrap();
        }
        acked.blocking_recv().unwrap();
        for _ in 0..rng.u32(..64) {
            std::hint::spin_loop();
        }
        outlet.blocking_send(n).unwrap();
        assert_eq!(acked.blocking_recv(), Some(n));
    });
}
