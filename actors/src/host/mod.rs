//! A user's actor as a node of a graph.
//!
//! The node, not the actor, owns the ends of the edges. They therefore outlive the actor's panics,
//! and close only after a failure is on record.

mod inputs;
mod port;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::{fmt, panic};

use actix::dev::channel::{AddressReceiver, channel};
use actix::{Actor, Addr, Context, Supervised};
use braidway_graph::{Flow, GraphBuilder, Host, Hosted, StageError, Upstream};
use parking_lot::Mutex;

use self::inputs::Inputs;
pub use self::inputs::ItemHandler;
pub use self::port::Port;
use self::port::{Outputs, Refusal};
use crate::supervisor::{RESTARTS, keep_running, system};

/// actix's default.
const MAILBOX_CAPACITY: usize = 16;

/// Declares a node that an actix actor runs, on a thread that the graph starts.
///
/// # Turns
///
/// The actor gets up to 1,024 items from each input, and then its messages and futures have their
/// turn. It gets no items while one of its [`Port`]s is full, or during a
/// [`wait`](actix::AsyncContext::wait). Messages may overtake items.
///
/// # Ending
///
/// The actor is stopped when all of its inputs have ended or, if it has none, when the graph is
/// closed. It may push what it still holds from [`Actor::stopped`]. As always in actix, that drops
/// its spawned futures and unread messages, unless [`Actor::stopping`] puts the end off. The graph
/// ends only after the actor has. An abort, or an output that closes, stops the actor at once.
///
/// # Panics in the actor
///
/// The item in hand is lost, and counted as shed in the node's account. After a pause, which doubles
/// from about 10 ms to at most 2 s, [`Supervised::restarting`] is called to mend the actor's state,
/// and then [`Actor::started`]. It keeps its edges and its address, but not its spawned futures.
#[must_use = "the node has no actor until `create` is called"]
pub struct ActorNode<A> {
    node: Hosted,
    inputs: Inputs<A>,
    outputs: Outputs,
    restarts: u32,
}

impl<A: Actor<Context = Context<A>> + Supervised> ActorNode<A> {
    /// Adds the node to `graph`.
    pub fn new(graph: &mut GraphBuilder, name: impl Into<String>) -> Self {
        Self {
            node: graph.hosted(name),
            inputs: Inputs::default(),
            outputs: Outputs::default(),
            restarts: RESTARTS,
        }
    }

    /// Leads `flow` into the actor. It may have any number of inputs, of any types.
    pub fn input<T: Send + 'static>(mut self, flow: Flow<T, impl Upstream<Item = T>>) -> Self
    where
        A: ItemHandler<T>,
    {
        self.inputs.add(self.node.input(flow));
        self
    }

    /// Adds an output. Give the port to the actor.
    pub fn output<T: Send + 'static>(&mut self, name: impl Into<String>) -> (Port<T>, Flow<T>) {
        let name = name.into();
        let (outlet, flow) = self.node.output(&name);
        (self.outputs.add(name, outlet), flow)
    }

    /// Sets how often the actor is restarted without a quiet minute in between. The default is 4.
    /// The next panic fails the node with [`Panicked`](crate::Panicked).
    pub fn restarts(mut self, restarts: u32) -> Self {
        self.restarts = restarts;
        self
    }

    /// Has the graph's start call `create` on the node's thread, so the actor need not be `Send`.
    /// A panic in `create` fails the node.
    ///
    /// Messages sent before the start wait in the mailbox. The address may be dropped.
    pub fn create(self, create: impl FnOnce() -> A + Send + 'static) -> Addr<A> {
        let (address, mailbox) = channel(MAILBOX_CAPACITY);
        let ends = Arc::new(Ends {
            inputs: Mutex::new(self.inputs),
            outputs: self.outputs,
        });
        let mut unborn = Some((create, mailbox));
        self.node.run(move |host| {
            let (create, mailbox) = unborn.take().expect("a node runs once");
            ends.outputs.report_to(host);
            let life = Arc::clone(&ends).serve(host.clone(), self.restarts, create, mailbox);
            // A task that wakes itself is polled again without a system call; a main future is not.
            let ended = system()?.block_on(async { actix::spawn(life).await });
            ended.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
        });
        Addr::new(address)
    }
}

struct Ends<A> {
    inputs: Mutex<Inputs<A>>,
    outputs: Outputs,
}

impl<A: Actor<Context = Context<A>> + Supervised> Ends<A> {
    /// Runs the actor, and sends what waits in its ports, also while it pauses and after its end.
    async fn serve(
        self: Arc<Self>,
        host: Host,
        restarts: u32,
        create: impl FnOnce() -> A,
        mailbox: AddressReceiver<A>,
    ) -> Result<(), StageError> {
        let actor = (create(), Context::with_receiver(mailbox));
        let (ends, node) = (Arc::clone(&self), host.clone());
        let name = host.name().to_owned();
        let life = keep_running(name, restarts, actor, move |actor, context, cx| {
            let mut inputs = ends.inputs.lock();
            inputs.poll_turn(actor, context, &ends.outputs, &node, cx)
        });
        let (mut life, mut stopped) = (pin!(life), false);
        poll_fn(|cx| {
            loop {
                if host.poll_aborted(cx).is_ready() {
                    return Poll::Ready(Ok(()));
                }
                match self.outputs.poll_flush(cx) {
                    Poll::Ready(Err(Refusal::Closed)) => return Poll::Ready(Ok(())),
                    Poll::Ready(Err(refusal)) => return Poll::Ready(Err(refusal.into())),
                    flushed if stopped => return flushed.map(|_| Ok(())),
                    _ => ready!(life.as_mut().poll(cx))?,
                }
                stopped = true;
            }
        })
        .await
    }
}

impl<A> fmt::Debug for ActorNode<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorNode").finish_non_exhaustive()
    }
}
