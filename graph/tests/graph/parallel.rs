//! Parallel copies of a stage.

use std::{
    sync::{Arc, Barrier, mpsc},
    time::Instant,
};

use braidway_graph::{
    Flow, Graph, Inlet, Outlet, Output, Parallel, Reaction, Running, Stage, StageError,
    stage::FlatMap,
};

use crate::fixtures::{drain, start};

fn rig(stage: impl FnOnce(Flow<u32>) -> Flow<u32>) -> (Outlet<u32>, Inlet<u32>, Running) {
    let mut graph = Graph::builder("parallel");
    let (outlet, flow) = graph.single_source("in");
    let inlet = graph.hosted("out").input(stage(flow));
    (outlet, inlet, start(graph))
}

fn outputs(items: u32, stage: impl FnOnce(Flow<u32>) -> Flow<u32>) -> Vec<u32> {
    let (mut outlet, mut inlet, running) = rig(stage);
    outlet.blocking_send_all(&mut (0..items).collect()).unwrap();
    drop(outlet);
    let outputs = drain(&mut inlet);
    running.stop().unwrap();
    outputs
}

#[test]
fn copies_that_filter_and_expand_keep_order_through_the_smallest_edges() {
    // With three copies, the first never emits, and some items make far more than an edge holds.
    let expand = |n: u32| (0..[0, 1, n % 40][n as usize % 3]).map(move |part| n * 100 + part);
    let expected = Vec::from_iter((0..200).flat_map(expand));
    for copies in 1..=4 {
        let options = Parallel::new(copies).capacity(1);
        let run = |options| {
            outputs(200, |flow| {
                flow.parallel("work", options, FlatMap::new(expand))
            })
        };
        assert_eq!(run(options), expected);
        let mut unordered = run(options.unordered());
        unordered.sort_unstable();
        assert_eq!(unordered, expected);
    }
}

#[test]
fn copies_run_at_the_same_time() {
    let all = Arc::new(Barrier::new(3));
    let meet = move |n| {
        all.wait();
        n
    };
    assert_eq!(
        outputs(6, |flow| flow.map_parallel("work", 3, meet)),
        [0, 1, 2, 3, 4, 5]
    );
}

/// A map that keeps item 0 until the barrier is met.
fn stuck_on_first() -> (Arc<Barrier>, impl FnMut(u32) -> u32 + Clone) {
    let gate = Arc::new(Barrier::new(2));
    (Arc::clone(&gate), move |n| {
        if n == 0 {
            gate.wait();
        }
        n
    })
}

#[test]
fn without_order_a_stuck_copy_holds_up_only_its_own_edge() {
    let (gate, work) = stuck_on_first();
    let options = Parallel::new(2).unordered().capacity(2);
    let (mut outlet, mut inlet, _running) = rig(|flow| flow.map_parallel("work", options, work));
    outlet.blocking_send_all(&mut (0..500).collect()).unwrap();
    drop(outlet);
    for _ in 0..500 - 3 {
        assert_ne!(inlet.blocking_recv().unwrap(), 0);
    }
    gate.wait();
    assert_eq!(drain(&mut inlet).len(), 3);
}

#[test]
fn with_order_a_stuck_copy_stops_the_intake_at_a_bound() {
    let (gate, mut work) = stuck_on_first();
    let (began, started) = mpsc::channel();
    let work = move |n| began.send(n).map(|()| work(n)).unwrap();
    let options = Parallel::new(2).capacity(2);
    let (mut outlet, mut inlet, running) = rig(|flow| flow.map_parallel("work", options, work));
    outlet.blocking_send_all(&mut (0..500).collect()).unwrap();
    drop(outlet);
    // The first copy has 0 in hand and 2 and 4 in its edge, so the router stops at 6.
    started.iter().find(|&n| n == 5).unwrap();
    assert!(running.account().edges[0].delivered <= 7);
    assert!(inlet.try_recv().is_err());
    gate.wait();
    assert_eq!(drain(&mut inlet), Vec::from_iter(0..500));
}

/// Passes items on, and adds 1,000 to each on a timer, or 2,000 to the last when it finishes.
#[derive(Clone, Default)]
struct Echo {
    timed: bool,
    last: Option<(u32, Instant)>,
}

impl Stage<u32> for Echo {
    type Out = u32;

    fn process(&mut self, item: u32, out: &mut impl Output<u32>) -> Result<(), StageError> {
        self.last = Some((item, Instant::now()));
        out.push(item);
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Output<u32>) -> Result<(), StageError> {
        if let Some((item, _)) = self.last.take() {
            out.push(item + 2000);
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.last.filter(|_| self.timed).map(|(_, at)| at)
    }

    fn on_deadline(&mut self, _: Instant, out: &mut impl Output<u32>) -> Result<(), StageError> {
        out.push(self.last.take().unwrap().0 + 1000);
        Ok(())
    }
}

#[test]
fn what_ordered_copies_still_hold_comes_after_every_item() {
    let items = outputs(4, |flow| flow.parallel("work", 3, Echo::default()));
    assert_eq!(items, [0, 1, 2, 3, 2001, 2002, 2003]);
}

#[test]
fn the_timer_of_an_ordered_copy_does_not_wait_for_its_turn() {
    let echo = Echo {
        timed: true,
        last: None,
    };
    let (mut outlet, mut inlet, _running) = rig(|flow| flow.parallel("work", 3, echo));
    for n in 0..5 {
        outlet.blocking_send(n).unwrap();
        assert_eq!(
            [inlet.blocking_recv(), inlet.blocking_recv()],
            [Some(n), Some(n + 1000)]
        );
    }
}

#[test]
fn a_failing_copy_is_reported_under_the_name_of_the_stage() {
    for options in [Parallel::new(3), Parallel::new(3).unordered()] {
        let work = |n| if n == 1 { panic!("one") } else { n };
        let (mut outlet, mut inlet, running) = rig(|flow| flow.map_parallel("work", options, work));
        outlet.blocking_send_all(&mut vec![0, 1]).unwrap();
        drain(&mut inlet);
        assert_eq!(
            running.stop().unwrap_err().to_string(),
            "node `work` panicked: one"
        );
    }
}

#[test]
fn no_copies_fail_the_build() {
    for options in [Parallel::new(0), Parallel::new(0).unordered()] {
        let mut graph = Graph::builder("parallel");
        let (_emitter, flow) = graph.source::<u32>("in");
        flow.map_parallel("work", options, |n| n).sink("out", drop);
        let error = graph.build().unwrap_err().to_string();
        assert_eq!(error, "the copy count of node `work` is 0; use 1 to 1024");
    }
}

#[test]
fn a_poisoned_copy_ends_the_stage_and_what_got_through_is_in_order() {
    let mut graph = Graph::builder("parallel").on_failure(|_| Reaction::PoisonStage);
    let (mut outlet, flow) = graph.single_source::<u32>("in");
    let work = |n| if n == 10 { panic!("ten") } else { n };
    let flow = flow.map_parallel("work", Parallel::new(3).capacity(2), work);
    let mut inlet = graph.hosted("out").input(flow);
    let running = start(graph);
    assert!((0..).any(|n| outlet.blocking_send(n).is_err()));
    let items = drain(&mut inlet);
    assert!(
        items.is_sorted() && items[..10] == Vec::from_iter(0..10),
        "{items:?}"
    );
    running.stop().unwrap_err();
    assert_eq!(running.poisoned()[0].node, "work");
}
