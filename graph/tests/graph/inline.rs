//! A chain that runs on its sender keeps the promises of one that runs on a worker.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use braidway_graph::{
    Aborted, Affinity, Edge, EmitError, Flow, Graph, GraphBuilder, InlineEmitter, Inlining, Output,
    Overflow, Placement, Reaction, Running, SendError, Stage, StageError, State,
    plan::{FusionKind, Runner, Transport},
};

use crate::{
    fixtures::start,
    plans::{fallbacks, plan_of},
};

const MODES: [Inlining; 2] = [Inlining::WithWorker, Inlining::WithoutWorker];

/// An inline source, `stage`, and a sink into the channel.
fn through<S: Stage<u32, Out: Send + 'static>>(
    mode: Inlining,
    stage: S,
) -> (InlineEmitter<u32>, mpsc::Receiver<S::Out>, Running) {
    let (sink, results) = mpsc::channel();
    let mut graph = Graph::builder("g");
    let (emitter, flow) = graph.inline_source("in", mode);
    flow.stage("stage", stage)
        .sink("out", move |item| sink.send(item).unwrap());
    (emitter, results, start(graph))
}

/// Hands over the sum of its items at the end, or `delay` after the first of them.
#[derive(Default)]
struct Sum {
    total: u32,
    delay: Option<Duration>,
    due: Option<Instant>,
}

impl Sum {
    fn after(delay: Duration) -> Self {
        let delay = Some(delay);
        Self {
            delay,
            ..Self::default()
        }
    }
}

impl Stage<u32> for Sum {
    type Out = u32;

    fn process(&mut self, item: u32, _: &mut impl Output<u32>) -> Result<(), StageError> {
        self.total += item;
        self.due = self.due.or(self.delay.map(|delay| Instant::now() + delay));
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Output<u32>) -> Result<(), StageError> {
        out.push(std::mem::take(&mut self.total));
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.due
    }

    fn on_deadline(&mut self, _: Instant, out: &mut impl Output<u32>) -> Result<(), StageError> {
        self.due = None;
        self.finish(out)
    }
}

fn map<U>(convert: impl FnMut(u32) -> U + Send + 'static) -> impl Stage<u32, Out = U> {
    braidway_graph::stage::Map::new(convert)
}

/// A stage that reports each item, and then waits to be let go.
fn gate() -> (
    impl Stage<u32, Out = u32>,
    mpsc::Receiver<()>,
    mpsc::Sender<()>,
) {
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    let stage = map(move |n| {
        enter.send(()).unwrap();
        released.recv().unwrap();
        n
    });
    (stage, entered, release)
}

#[track_caller]
fn assert_refused(emitter: &mut InlineEmitter<u32>) {
    let outcome = emitter.emit(7);
    assert!(
        matches!(outcome, Err(EmitError::Refused(SendError::Closed(7)))),
        "{outcome:?}"
    );
}

#[test]
fn the_sender_runs_the_whole_chain_in_order() {
    for mode in MODES {
        let (mut emitter, results, running) = through(mode, map(|n| (n, thread::current().id())));
        emitter.emit(0).unwrap();
        emitter.emit_all(&mut Vec::from_iter(1..600)).unwrap();
        emitter.emit_iter(600..1112).unwrap();
        assert!(
            results
                .try_iter()
                .eq((0..1112).map(|n| (n, thread::current().id())))
        );

        let account = running.stop().unwrap();
        assert_eq!(account.node("out").unwrap().delivered, 1112);
        assert_eq!(account.edges[0].accepted, 1112);
    }
}

#[test]
fn the_plan_shows_the_inlined_chain_and_whether_it_has_a_worker() {
    for (mode, workers) in MODES.into_iter().zip([1, 0]) {
        let (_emitter, _results, running) = through(mode, Sum::default());
        let plan = running.plan();
        assert_eq!(plan.workers().count(), workers);
        assert_eq!(plan.edges[0].transport, Transport::Inline);
        assert_eq!(plan.fusions[0].kind, FusionKind::InlineSourceChain);
        assert_eq!(
            plan.nodes[2].runner,
            Runner::Inline {
                source: "in".into()
            }
        );
    }
}

#[test]
fn a_source_refuses_before_the_start_and_after_the_stop() {
    for mode in MODES {
        let mut graph = Graph::builder("g");
        let (mut emitter, flow) = graph.inline_source("in", mode);
        flow.sink("out", drop);
        assert_refused(&mut emitter);
        let graph = graph.build().unwrap();
        assert_refused(&mut emitter);
        let running = graph.start().unwrap();
        emitter.emit(1).unwrap();
        running.stop().unwrap();

        let Err(EmitError::Refused(refusal)) = emitter.emit_iter(0..3) else {
            panic!("a stopped source took items");
        };
        assert_eq!(refusal.into_inner(), [0, 1, 2]);
    }
}

#[test]
fn stages_hand_over_what_they_hold_when_either_side_closes() {
    for mode in MODES {
        let (mut emitter, results, running) = through(mode, Sum::default());
        emitter.emit_iter(1..=4).unwrap();
        running.stop().unwrap();
        assert!(results.iter().eq([10]));

        let (mut emitter, results, running) = through(mode, Sum::default());
        emitter.emit(5).unwrap();
        drop(emitter);
        assert!(results.iter().eq([5]));
        assert!(running.ends_within(Duration::MAX));
    }
}

#[test]
fn a_graph_ends_or_is_freed_whenever_its_emitter_went() {
    for (mode, starts) in MODES
        .into_iter()
        .flat_map(|mode| [(mode, true), (mode, false)])
    {
        let logic = Arc::new(());
        let captured = Arc::clone(&logic);
        let mut graph = Graph::builder("g");
        let (_, flow) = graph.inline_source::<u32>("in", mode);
        flow.sink("out", move |_| drop(Arc::clone(&captured)));
        let graph = graph.build().unwrap();
        if starts {
            assert!(graph.start().unwrap().ends_within(Duration::MAX));
        } else {
            drop(graph);
        }
        assert_eq!(Arc::strong_count(&logic), 1);
    }
}

#[test]
fn a_failure_is_returned_from_the_emit_under_its_nodes_name() {
    for mode in MODES {
        let stage = map(|n| assert!(n != 2, "two"));
        let (mut emitter, results, running) = through(mode, stage);
        let mut items = vec![1, 2, 3, 4];
        let Err(EmitError::Failed(failure)) = emitter.emit_all(&mut items) else {
            panic!("the failure was not returned");
        };
        assert_eq!(failure.to_string(), "node `stage` panicked: two");
        assert_eq!((results.iter().count(), items), (1, vec![3, 4]));
        assert_eq!(running.state(), State::Failed);
        assert_refused(&mut emitter);
    }
}

#[test]
fn the_worker_runs_timers_while_the_sender_is_away() {
    let stage = Sum::after(Duration::from_millis(1));
    let (mut emitter, results, _running) = through(Inlining::WithWorker, stage);
    for n in 1..=3 {
        emitter.emit(n).unwrap();
        assert_eq!(results.recv(), Ok(n));
    }
}

#[test]
fn without_a_worker_timers_run_at_a_send() {
    let (mut emitter, results, _running) =
        through(Inlining::WithoutWorker, Sum::after(Duration::ZERO));
    emitter.emit(3).unwrap();
    assert_eq!(results.try_recv(), Ok(3));
}

#[test]
fn quiescing_waits_for_the_call_in_hand_and_refuses_the_next() {
    for mode in MODES {
        let (stage, entered, release) = gate();
        let (mut emitter, results, running) = through(mode, stage);
        thread::scope(|scope| {
            scope.spawn(|| emitter.emit(1).unwrap());
            entered.recv().unwrap();
            assert!(!running.quiesce(Duration::from_millis(5)));
            release.send(()).unwrap();
            assert!(running.quiesce(Duration::MAX));
            assert_eq!(results.try_recv(), Ok(1));
        });
        assert_refused(&mut emitter);

        running.resume().unwrap();
        release.send(()).unwrap();
        emitter.emit(2).unwrap();
        assert_eq!(results.try_recv(), Ok(2));
    }
}

#[test]
fn an_abort_leaves_a_busy_chain_for_its_sender_to_drop() {
    for mode in MODES {
        let (stage, entered, release) = gate();
        let (mut emitter, _results, running) = through(mode, stage);
        thread::scope(|scope| {
            scope.spawn(|| emitter.emit(1).unwrap());
            entered.recv().unwrap();
            assert_eq!(running.abort_within(Duration::ZERO), Aborted::WorkersRemain);
            release.send(()).unwrap();
            assert!(running.ends_within(Duration::MAX));
            assert_eq!(entered.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        });
        assert_refused(&mut emitter);
    }
}

#[test]
fn a_stop_that_races_sends_and_timers_delivers_what_was_accepted() {
    for mode in MODES.repeat(20) {
        let (mut emitter, results, running) = through(mode, Sum::after(Duration::from_micros(20)));
        let sender = thread::spawn(move || (0..).take_while(|_| emitter.emit(1).is_ok()).count());
        let early: u32 = results.iter().take(3).sum();
        running.stop().unwrap();
        let total = early + results.iter().sum::<u32>();
        assert_eq!(total as usize, sender.join().unwrap());
    }
}

#[test]
fn a_chain_that_cannot_be_inlined_says_why() {
    #[track_caller]
    fn check(graph: GraphBuilder, code: &str, rest: impl FnOnce(&mut GraphBuilder, Flow<u8>)) {
        let plan = plan_of(graph, |g| {
            let (_, flow) = g.inline_source("in", Inlining::WithoutWorker);
            rest(g, flow.boxed());
        });
        assert!(fallbacks(&plan)[0].starts_with("in>"), "{plan}");
        assert_eq!(plan.fallbacks[0].reason.code(), code);
        assert_ne!(plan.edges[0].transport, Transport::Inline);
    }
    let graph = || Graph::builder("g");
    let sink = |_: &mut GraphBuilder, flow: Flow<u8>| flow.sink("out", drop);
    check(graph().fusion(false), "fusion.disabled", sink);
    let handled = graph().on_failure(|_| Reaction::PoisonStage);
    check(handled, "source_inline.custom_exception_handler", sink);
    let spread = graph().placement(Placement::default().spread());
    check(spread, "fusion.requires_worker_placement", sink);
    check(graph(), "fusion.requires_worker_placement", |g, flow| {
        sink(g, flow.map("a", |n| n).pin(Affinity::Cpu(0)).boxed());
    });
    check(graph(), "fusion.non_fusible_edge.overflow", |g, flow| {
        sink(g, flow.edge(Edge::new(8).overflow(Overflow::DropLatest)));
    });
    check(graph(), "fusion.non_fusible_edge", |g, flow| {
        sink(g, flow.map("a", |n| n).edge(Edge::new(8).unfused()).boxed());
    });
    check(graph(), "source_inline.multi_producer_source", |g, flow| {
        let other = g.source("other").1;
        g.merge("all", [flow, other]).sink("out", drop);
    });
}

#[test]
fn a_source_that_falls_back_sends_into_a_ring() {
    let mut graph = Graph::builder("g");
    let (mut emitter, flow) = graph.inline_source("in", Inlining::WithoutWorker);
    let mut inlet = graph.hosted("out").input(flow);
    let running = start(graph);
    emitter.emit(0).unwrap();
    emitter.emit_iter(1..300).unwrap();
    running.close();
    assert_refused(&mut emitter);
    assert!(crate::fixtures::drain(&mut inlet).into_iter().eq(0..300));
}
