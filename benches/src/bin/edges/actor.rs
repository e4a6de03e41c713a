//! Into an actor on another thread, an item at a time.

use std::convert::identity;

use anyhow::{Result, anyhow};
use braidway_actors::actix::{self, Actor, Context, Handler, Message, Supervised, System};
use braidway_actors::{ActorNode, ItemHandler};
use braidway_benches::Row;
use braidway_benches::numbers::{Run, UNIT, tally};
use braidway_graph::{Edge, Graph};

/// `do_send` knows no bound, so the edge is a roomy one.
const CAPACITY: usize = 65_536;

struct Consumer<F>(F);

impl<F: FnMut(u64) + Unpin + 'static> Actor for Consumer<F> {
    type Context = Context<Self>;
}

impl<F: FnMut(u64) + Unpin + 'static> Supervised for Consumer<F> {}

impl<F: FnMut(u64) + Unpin + 'static> ItemHandler<u64> for Consumer<F> {
    #[inline]
    fn handle_item(&mut self, n: u64, _: &mut Context<Self>) {
        self.0(n);
    }
}

/// A number, or the end.
struct Letter(Option<u64>);

impl Message for Letter {
    type Result = ();
}

impl<F: FnMut(u64) + Unpin + 'static> Handler<Letter> for Consumer<F> {
    type Result = ();

    fn handle(&mut self, Letter(n): Letter, _: &mut Context<Self>) {
        match n {
            Some(n) => self.0(n),
            None => System::current().stop(),
        }
    }
}

pub(crate) fn row() -> Row {
    Row::new("actor_edge", UNIT, ours)
        .peer("actix do_send", mailbox)
        .target(15.0)
}

fn ours() -> Result<f64> {
    let (consume, checksum) = tally();
    let mut graph = Graph::builder("actor_edge");
    let (mut outlet, flow) = graph.single_source("producer");
    ActorNode::new(&mut graph, "consumer")
        .input(flow.edge(Edge::new(CAPACITY)))
        .create(|| Consumer(consume));
    let running = graph.build()?.start()?;

    let run = Run::start();
    let sent = run.items(|n| outlet.blocking_send(n).is_ok());
    running.stop()?;
    run.finish(sent, identity, checksum.recv()?)
}

fn mailbox() -> Result<f64> {
    let (consume, checksum) = tally();
    let (publish, address) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || -> Result<()> {
        let system = System::new();
        let address = system.block_on(async {
            Consumer::create(|context| {
                // Without a capacity, actix does no work to hold senders back.
                context.set_mailbox_capacity(0);
                Consumer(consume)
            })
        });
        publish
            .send(address)
            .map_err(|_| anyhow!("nobody waits for the actor"))?;
        Ok(system.run()?)
    });
    let address: actix::Addr<_> = address.recv()?;

    let run = Run::start();
    let sent = run.items(|n| {
        address.do_send(Letter(Some(n)));
        true
    });
    address.do_send(Letter(None));
    thread.join().map_err(|_| anyhow!("the actor panicked"))??;
    run.finish(sent, identity, checksum.recv()?)
}
