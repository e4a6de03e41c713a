//! Stages, fused and not.

use std::{
    collections::HashSet,
    sync::mpsc::channel,
    thread,
    time::{Duration, Instant},
};

use braidway_graph::{Edge, Flow, Graph, Output, Overflow, Stage, StageError, plan::Transport};

use crate::fixtures::{drain, start};

/// Emits the sum of every `size` items, of fewer after `linger`, and of the rest at the end.
struct Sums {
    size: usize,
    linger: Option<Duration>,
    held: Vec<u64>,
    due: Option<Instant>,
}

impl Sums {
    fn of(size: usize, linger: Option<Duration>) -> Self {
        Self {
            size,
            linger,
            held: Vec::new(),
            due: None,
        }
    }
}

impl Stage<u64> for Sums {
    type Out = u64;

    fn process(&mut self, item: u64, out: &mut impl Output<u64>) -> Result<(), StageError> {
        self.held.push(item);
        self.due = self.linger.map(|linger| Instant::now() + linger);
        if self.held.len() == self.size {
            self.finish(out)?;
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Output<u64>) -> Result<(), StageError> {
        self.due = None;
        if !self.held.is_empty() {
            out.push(self.held.drain(..).sum());
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.due
    }

    fn on_deadline(&mut self, _: Instant, out: &mut impl Output<u64>) -> Result<(), StageError> {
        self.finish(out)
    }
}

#[test]
fn random_chains_give_the_same_items_as_an_iterator_fused_or_not() {
    for (seed, fusion) in (0..20).flat_map(|seed| [(seed, true), (seed, false)]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut graph = Graph::builder("random").fusion(fusion);
        let (mut outlet, mut flow): (_, Flow<u64>) = graph.single_source("in");
        let mut input: Vec<u64> = (0..300).collect();
        let mut expected = input.clone();
        for step in 0..rng.usize(1..6) {
            let (name, k) = (format!("step {step}"), rng.u64(2..8));
            let edge = flow.edge(Edge::new(1 << rng.u32(..8)));
            (flow, expected) = match rng.u8(..3) {
                0 => (
                    edge.map(name, move |n| n + k).boxed(),
                    expected.iter().map(|n| n + k).collect(),
                ),
                1 => (
                    edge.filter(name, move |n| n % k != 0).boxed(),
                    expected.into_iter().filter(|n| n % k != 0).collect(),
                ),
                _ => (
                    edge.stage(name, Sums::of(k as usize, None)).boxed(),
                    expected
                        .chunks(k as usize)
                        .map(|chunk| chunk.iter().sum())
                        .collect(),
                ),
            };
        }
        let (results, collected) = channel();
        flow.try_sink("out", move |n| results.send(n));
        let running = start(graph);
        outlet.blocking_send_all(&mut input).unwrap();
        let account = running.stop().unwrap();

        assert_eq!(Vec::from_iter(collected), expected, "seed {seed}");
        let edges = running.plan().edges.iter();
        let rings = edges.filter(|edge| edge.transport != Transport::Fused);
        assert_eq!(rings.count() == 1, fusion);
        assert_eq!(account.node("out").unwrap().accepted, expected.len() as u64);
        assert!(
            account
                .edges
                .iter()
                .all(|edge| edge.accepted == edge.delivered)
        );
    }
}

#[test]
fn fused_nodes_share_a_thread_and_the_plan_says_which() {
    let note = |mut threads: Vec<_>| {
        threads.push(thread::current().name().unwrap().to_owned());
        threads
    };
    let mut graph = Graph::builder("plan");
    let (emitter, flow) = graph.source("in");
    let flow = flow.map("a", note).map("b", note);
    let flow = flow
        .edge(Edge::new(8).unfused())
        .map("c", note)
        .boxed()
        .map("d", note);
    let flow = flow
        .edge(Edge::new(8).overflow(Overflow::DropLatest))
        .map("e", note);
    let mut inlet = graph.hosted("out").input(flow);
    let running = start(graph);

    emitter.try_send(Vec::new()).unwrap();
    assert_eq!(inlet.blocking_recv().unwrap(), ["a", "a", "c", "c", "e"]);
    let transports: Vec<_> = running
        .plan()
        .edges
        .iter()
        .map(|edge| edge.transport)
        .collect();
    let (fused, spsc) = (Transport::Fused, Transport::Spsc);
    assert_eq!(
        transports,
        [Transport::Mpsc, fused, spsc, fused, spsc, spsc]
    );
}

#[test]
fn stages_send_straight_into_a_merge() {
    let mut graph = Graph::builder("merge");
    let (numbers, first) = graph.source::<usize>("numbers");
    let (words, second) = graph.source::<&str>("words");
    let flows = [
        first.map("double", |n| n * 2).boxed(),
        second.map("length", str::len).boxed(),
    ];
    let flow = graph.merge("merge", flows).map("next", |n| n + 1);
    let mut inlet = graph.hosted("out").input(flow);
    let running = start(graph);

    numbers.try_send(10).unwrap();
    words.try_send("four").unwrap();
    running.close();
    assert_eq!(
        HashSet::from_iter(drain(&mut inlet)),
        HashSet::from([21, 5])
    );
}

#[test]
fn a_deadline_fires_without_traffic_even_deep_in_a_fused_chain() {
    let mut graph = Graph::builder("timer");
    let (emitter, flow) = graph.source("in");
    let sums = Sums::of(100, Some(Duration::from_millis(5)));
    let flow = flow.map("pass", |n| n).boxed().stage("sums", sums);
    let mut inlet = graph.hosted("out").input(flow);
    let _running = start(graph);
    for n in [3, 4] {
        emitter.try_send(n).unwrap();
        assert_eq!(inlet.blocking_recv(), Some(n));
    }
}

#[test]
fn an_endless_stage_learns_that_its_output_has_closed() {
    struct Repeat;
    impl Stage<u64> for Repeat {
        type Out = u64;

        fn process(&mut self, item: u64, out: &mut impl Output<u64>) -> Result<(), StageError> {
            while !out.is_closed() {
                out.push(item);
            }
            Ok(())
        }
    }

    type Endless = fn(Flow<u64>) -> Flow<u64>;
    let stages: [(Endless, _); 2] = [
        (
            |flow| flow.stage("repeat", Repeat).map("pass", |n| n).boxed(),
            [7, 7],
        ),
        (|flow| flow.flat_map("from", |n| n..).boxed(), [7, 8]),
    ];
    for (endless, first) in stages {
        let mut graph = Graph::builder("endless");
        let (emitter, flow) = graph.source("in");
        let mut inlet = endless(flow).inlet("out");
        let running = start(graph);
        emitter.try_send(7).unwrap();
        assert!(inlet.iter().take(2).eq(first));
        drop(inlet);
        futures_executor::block_on(running.finished()).unwrap();
        assert!(
            emitter.try_send(8).is_err(),
            "the close has travelled upstream"
        );
        let account = running.stop().unwrap();
        assert!(account.edges.last().unwrap().accepted <= 2 + 1024);
    }
}

#[test]
fn an_abort_does_not_flush_a_stage() {
    let mut graph = Graph::builder("abort").fusion(false);
    let (emitter, flow) = graph.source("in");
    let (results, collected) = channel();
    let (seen, has_seen) = channel();
    flow.filter("see", move |_| seen.send(()).is_ok())
        .stage("sums", Sums::of(100, None))
        .try_sink("out", move |n| results.send(n));
    let running = start(graph);
    emitter.try_send(1).unwrap();
    has_seen.recv().unwrap();
    drop(running);
    assert_eq!(collected.iter().count(), 0);
}
