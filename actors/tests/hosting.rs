//! A user's actor as a node. The tests have no actix system, and most have no runtime.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use actix::prelude::*;
use braidway_actors::{ActorNode, ItemHandler, Panicked, Port};
use braidway_graph::metrics::Counter;
use braidway_graph::{Aborted, Cause, Edge, Emitter, Graph, Inlet, Overflow};
use futures_executor::block_on;

/// Does what each item says. It is not `Send`.
struct Obedient {
    out: Port<u32>,
    handled: u32,
    restarts: u32,
    timer: Option<SpawnHandle>,
    _local: Rc<()>,
}

type Order = Box<dyn FnOnce(&mut Obedient, &mut Context<Obedient>) + Send>;

/// Pushed from `stopped`.
const LAST: u32 = u32::MAX;

impl Obedient {
    fn new(out: Port<u32>) -> Self {
        Self {
            out,
            handled: 0,
            restarts: 0,
            timer: None,
            _local: Rc::new(()),
        }
    }
}

impl Actor for Obedient {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        self.out.push(LAST);
    }
}

impl Supervised for Obedient {
    fn restarting(&mut self, context: &mut Context<Self>) {
        self.restarts += 1;
        if self.timer.is_some() {
            context.spawn(fut::ready(()));
        }
    }
}

impl ItemHandler<Order> for Obedient {
    fn handle_item(&mut self, order: Order, context: &mut Context<Self>) {
        self.handled += 1;
        order(self, context);
    }
}

impl ItemHandler<u32> for Obedient {
    fn handle_item(&mut self, n: u32, _: &mut Context<Self>) {
        self.out.push(n);
    }
}

struct Ask(fn(&mut Obedient) -> u32);

impl Message for Ask {
    type Result = u32;
}

impl Handler<Ask> for Obedient {
    type Result = u32;

    fn handle(&mut self, Ask(question): Ask, _: &mut Context<Self>) -> u32 {
        question(self)
    }
}

fn push(n: u32) -> Order {
    Box::new(move |actor, _| actor.out.push(n))
}

fn crash() -> Order {
    Box::new(|_, _| panic!("as ordered"))
}

struct Rig {
    orders: Emitter<Order>,
    actor: Addr<Obedient>,
    out: Inlet<u32>,
    running: braidway_graph::Running,
}

impl Rig {
    fn new(output: Edge) -> Self {
        let mut graph = Graph::builder("g");
        let (orders, flow) = graph.source("orders");
        let mut node = ActorNode::new(&mut graph, "actor").input(flow.edge(Edge::new(4096)));
        let (out, flow) = node.output("out");
        Self {
            orders,
            actor: node.create(|| Obedient::new(out)),
            out: graph.hosted("reader").input(flow.edge(output)),
            running: graph.build().unwrap().start().unwrap(),
        }
    }

    fn given(output: Edge, orders: impl IntoIterator<Item = Order>) -> Self {
        let rig = Self::new(output);
        let mut orders = Vec::from_iter(orders);
        rig.orders.blocking_send_all(&mut orders).unwrap();
        rig
    }

    fn ask(&self, question: fn(&mut Obedient) -> u32) -> u32 {
        block_on(self.actor.send(Ask(question))).unwrap()
    }

    fn drain(&mut self) -> Vec<u32> {
        self.running.close();
        std::iter::from_fn(|| self.out.blocking_recv()).collect()
    }
}

#[test]
fn a_stop_delivers_every_item_in_order_and_what_the_actor_kept() {
    let mut rig = Rig::given(Edge::new(2), (0..3000).map(push));
    assert_eq!(rig.drain(), Vec::from_iter((0..3000).chain([LAST])));
    rig.running.stop().unwrap();
    assert!(!rig.actor.connected());
}

#[test]
fn a_full_output_holds_back_items_but_not_messages() {
    let mut rig = Rig::given(Edge::new(4), (0..100).map(push));
    while rig.ask(|actor| actor.handled) < 5 {}
    assert_eq!(rig.ask(|actor| actor.handled), 5);
    assert_eq!(rig.drain().len(), 101);
}

#[test]
fn an_item_that_expands_without_end_is_kept_to_a_bound() {
    let pushed = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&pushed);
    let expand: Order = Box::new(move |actor, _| {
        for n in 0..10_000 {
            actor.out.push(n);
            count.fetch_add(1, SeqCst);
        }
    });
    let mut rig = Rig::given(Edge::new(64), [expand]);
    for n in 0..10_000 {
        assert_eq!(rig.out.blocking_recv(), Some(n));
        assert!(pushed.load(SeqCst) <= n as usize + 1 + 64 + 1024);
    }
}

#[test]
fn a_busy_input_leaves_the_mailbox_its_turn() {
    let (open, gate) = mpsc::channel();
    let first: Order = Box::new(move |_, context| {
        gate.recv().unwrap();
        context.address().do_send(Ask(|actor| {
            actor.out.push(actor.handled);
            0
        }));
    });
    let idle = (0..4000).map(|_| -> Order { Box::new(|_, _| ()) });
    let mut rig = Rig::given(Edge::default(), [first].into_iter().chain(idle));
    open.send(()).unwrap();
    assert_eq!(rig.drain(), [1024, LAST]);
}

#[test]
fn inputs_take_turns_at_a_full_output() {
    let (open, gate) = mpsc::channel();
    let mut graph = Graph::builder("g");
    let (orders, first) = graph.source::<Order>("orders");
    let (numbers, second) = graph.source::<u32>("numbers");
    let mut node = ActorNode::new(&mut graph, "actor")
        .input(first)
        .input(second);
    let (out, flow) = node.output("out");
    let gated: Order = Box::new(move |_, _| gate.recv().unwrap());
    node.create(|| Obedient::new(out));
    let mut out = graph.hosted("reader").input(flow.edge(Edge::new(1)));
    let running = graph.build().unwrap().start().unwrap();

    let mut flood = Vec::from_iter([gated].into_iter().chain((0..999).map(|_| push(0))));
    orders.blocking_send_all(&mut flood).unwrap();
    numbers.blocking_send(1).unwrap();
    open.send(()).unwrap();
    // The output is full before anything is read.
    while running.account().edges[0].delivered + running.account().edges[1].delivered < 3 {
        std::thread::yield_now();
    }
    let first = [(); 3].map(|()| out.blocking_recv().unwrap());
    assert!(first.contains(&1), "{first:?}");
}

#[test]
fn a_wait_holds_back_the_next_item_and_the_end() {
    let slowly = |n| -> Order {
        Box::new(move |actor, context| {
            let pause = tokio::time::sleep(Duration::from_millis(1)).into_actor(actor);
            context.wait(pause.map(move |(), actor, _| actor.out.push(n)));
        })
    };
    let mut rig = Rig::given(Edge::default(), [slowly(1), push(2), slowly(3)]);
    assert_eq!(rig.drain(), [1, 2, 3, LAST]);
}

#[test]
fn a_panic_loses_only_the_item_in_hand_and_counts_it() {
    let mut rig = Rig::given(Edge::new(1), [push(1), crash(), push(2), crash(), push(3)]);
    assert_eq!(
        [(); 3].map(|()| rig.out.blocking_recv().unwrap()),
        [1, 2, 3]
    );
    let crashed = block_on(rig.actor.send(Ask(|_| panic!("in a message"))));
    assert_eq!(crashed, Err(MailboxError::Closed));
    assert_eq!(rig.ask(|actor| actor.restarts), 3);
    assert_eq!(rig.drain(), [LAST]);
    let account = rig.running.stop().unwrap();
    let actor = account.node("actor").unwrap();
    assert_eq!((actor.accepted, actor.delivered, actor.shed), (5, 3, 2));
}

#[test]
fn a_handle_from_before_a_restart_cannot_cancel_the_inputs() {
    let arm: Order = Box::new(|actor, context| {
        actor.timer = Some(context.run_later(Duration::from_secs(3600), |_, _| ()));
    });
    let disarm: Order = Box::new(|actor, context| {
        context.cancel_future(actor.timer.unwrap());
        actor.out.push(1);
    });
    let mut rig = Rig::given(Edge::default(), [arm, crash(), disarm]);
    assert_eq!(rig.out.blocking_recv(), Some(1));
    rig.orders.blocking_send(push(2)).unwrap();
    assert_eq!(rig.drain(), [2, LAST]);
}

#[test]
fn repeated_panics_fail_the_graph_with_the_cause() {
    let mut rig = Rig::given(Edge::default(), (0..5).map(|_| crash()).chain([push(1)]));
    assert!(rig.drain().is_empty());
    let failure = rig.running.failure().expect("it precedes the output's end");
    let Cause::Error(error) = &failure.cause else {
        panic!("{failure}");
    };
    let Panicked { times, message, .. } = error.downcast_ref().unwrap();
    assert_eq!(
        (&*failure.node, *times, &**message),
        ("actor", 5, "as ordered")
    );
}

#[test]
fn the_number_of_restarts_can_be_chosen_and_creation_gets_none() {
    for in_creation in [false, true] {
        let mut graph = Graph::builder("g");
        let (orders, flow) = graph.source("orders");
        let mut node = ActorNode::new(&mut graph, "actor").input(flow).restarts(0);
        let (out, flow) = node.output("out");
        node.create(move || {
            assert!(!in_creation, "as ordered");
            Obedient::new(out)
        });
        flow.sink("drop", drop);
        let running = graph.build().unwrap().start().unwrap();
        let sent = orders.blocking_send(crash());
        assert!(in_creation || sent.is_ok());
        let failure = running.stop().unwrap_err().to_string();
        assert!(failure.starts_with("node `actor`") && failure.ends_with("as ordered"));
    }
}

#[test]
fn an_output_that_refuses_fails_the_node() {
    let rig = Rig::given(Edge::new(1).overflow(Overflow::FailFast), (0..2).map(push));
    let failure = block_on(rig.running.finished()).unwrap_err().to_string();
    assert!(failure.contains("output `out` refused"), "{failure}");
}

#[test]
fn what_a_port_cannot_send_is_counted() {
    type End = fn(Inlet<u32>, &braidway_graph::Running);
    let endings: [(Overflow, End); 3] = [
        (Overflow::Block, |_out, running| _ = running.abort()),
        (Overflow::Block, |out, _| drop(out)),
        (Overflow::FailFast, |_out, running| {
            _ = block_on(running.finished())
        }),
    ];
    for (overflow, end) in endings {
        let (done, pushed) = mpsc::channel();
        let burst: Order = Box::new(move |actor, _| {
            (0..10).for_each(|n| actor.out.push(n));
            done.send(()).unwrap();
        });
        let rig = Rig::given(Edge::new(1).overflow(overflow), [burst]);
        pushed.recv().unwrap();
        end(rig.out, &rig.running);
        _ = block_on(rig.running.finished());
        let metrics = rig.running.metrics();
        let node = metrics.node("actor").unwrap();
        // The tenth is the one from `stopped`, if the actor gets that far.
        assert!(matches!(node.count(Counter::Refused), 9 | 10), "{node:?}");
        assert_eq!(node.account.shed, 1);
    }
}

#[test]
fn an_output_that_closes_stops_the_actor() {
    let rig = Rig::new(Edge::default());
    drop(rig.out);
    rig.orders.blocking_send(push(1)).unwrap();
    block_on(rig.running.finished()).unwrap();
    assert!(rig.orders.blocking_send(push(2)).is_err());
}

#[test]
fn an_abort_ends_an_actor_that_waits_for_ever() {
    let hang: Order = Box::new(|actor, context| {
        actor.out.push(1);
        context.wait(std::future::pending().into_actor(actor));
    });
    let mut rig = Rig::given(Edge::default(), [hang]);
    assert_eq!(rig.out.blocking_recv(), Some(1));
    assert_eq!(rig.running.abort_within(Duration::MAX), Aborted::Ended);
    assert!(!rig.actor.connected());
}

#[test]
fn quiescing_waits_for_what_the_actor_has_begun() {
    let (open, gate) = tokio::sync::oneshot::channel();
    let gated: Order = Box::new(|actor, context| {
        context.wait(gate.into_actor(actor).map(|opened, _, _| opened.unwrap()));
    });
    let rig = Rig::given(Edge::default(), [gated]);
    assert!(!rig.running.quiesce(Duration::from_millis(20)));
    open.send(()).unwrap();
    assert!(rig.running.quiesce(Duration::MAX));
}

#[tokio::test]
async fn an_actor_without_inputs_runs_until_the_graph_closes() {
    let mut graph = Graph::builder("g");
    let mut node = ActorNode::new(&mut graph, "actor");
    let (out, flow) = node.output("out");
    let actor = node.create(|| Obedient::new(out));
    let mut out = graph.hosted("reader").input(flow);
    actor.do_send(Ask(|actor| {
        actor.out.push(1);
        0
    }));
    drop(actor);
    let running = graph.build().unwrap().start().unwrap();

    assert_eq!(out.recv().await, Some(1));
    running.close();
    assert_eq!([out.recv().await, out.recv().await], [Some(LAST), None]);
    running.finished().await.unwrap();
}
