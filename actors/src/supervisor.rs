//! Runs an actix actor as a node of a graph, and keeps it running.
//!
//! actix's own supervisor loses an actor that panics. Here the actor's future is polled under
//! [`catch_panic`], so the actor, and with it its edges, outlive a panic.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFuture, AsyncContext, Context, Supervised, System, SystemRunner,
};
use futures_util::FutureExt;
use tokio::time::Instant;

use crate::telemetry::NODES;
use crate::telemetry::catalog::{ACTOR_PANICS, ACTOR_RESTARTS};
use crate::{Backoff, catch_panic};

/// How often an actor is restarted in a row, unless told otherwise.
pub(crate) const RESTARTS: u32 = 4;

/// An actor that has run for this long has recovered from its earlier panics.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);

/// An actor kept panicking, and was given up.
#[derive(Clone, Debug, thiserror::Error)]
#[error("actor `{actor}` was given up after panic number {times} in a row: {message}")]
#[non_exhaustive]
pub struct Panicked {
    /// The actor's name.
    pub actor: String,
    /// How often it panicked without a quiet minute in between.
    pub times: u32,
    /// The last panic's message.
    pub message: String,
}

/// An actix system for the current thread, which must have no runtime yet.
pub(crate) fn system() -> io::Result<SystemRunner> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    Ok(System::with_tokio_rt(|| runtime))
}

/// Runs `actor` until it stops, or has panicked once more than `restarts` allows.
///
/// `edges` moves its data. It is called after every wake and every message until it is ready, which
/// stops the actor. One call should handle a bounded amount and wake itself for more, since neither
/// the mailbox nor another actor on the thread gets a turn meanwhile.
pub(crate) async fn keep_running<A: Actor<Context = Context<A>> + Supervised>(
    name: String,
    restarts: u32,
    (actor, context): (A, Context<A>),
    edges: impl FnMut(&mut A, &mut Context<A>, &mut task::Context<'_>) -> Poll<()> + 'static,
) -> Result<(), Panicked> {
    let mut running = context.into_future(actor);
    // actix restarts only an actor that somebody can still write to.
    let _keep_mailbox_open = running.address();
    let edges = Rc::new(Edges {
        poll: RefCell::new(edges),
        ended: Cell::new(false),
    });
    let mut backoff = Backoff::default();
    let mut restarting = false;
    loop {
        let started = Instant::now();
        let life = async {
            if restarting {
                running.restart();
            }
            edges.ended.set(false);
            poll_fn(|cx| {
                loop {
                    if edges.need_poller() {
                        running.ctx().spawn(EdgePoller(Rc::clone(&edges)));
                    }
                    let poll = running.poll_unpin(cx);
                    if poll.is_ready() || !edges.need_poller() {
                        return poll;
                    }
                }
            })
            .await;
        };
        let Err(panic) = catch_panic(life).await else {
            return Ok(());
        };
        if started.elapsed() > RECOVERED_AFTER {
            backoff = Backoff::default();
        }
        let (times, message) = (backoff.tries() + 1, panic.message().to_owned());
        tracing::error!(actor = name, times, message, "an actor panicked");
        let labels = [("actor", NODES.value(&name))];
        ACTOR_PANICS.with(&labels).increment(1);
        // A dropped actor is polled once more, unless it is already stopped.
        running.ctx().terminate();
        if times > restarts {
            return Err(Panicked {
                actor: name,
                times,
                message,
            });
        }
        backoff.pause().await;
        ACTOR_RESTARTS.with(&labels).increment(1);
        restarting = true;
    }
}

/// The function that moves an actor's data. It outlives restarts.
struct Edges<F> {
    poll: RefCell<F>,
    ended: Cell<bool>,
}

/// Polls the edges from inside the actor's context.
struct EdgePoller<F>(Rc<Edges<F>>);

impl<F> Edges<F> {
    /// A restart drops the poller. So may the actor: actix numbers futures anew after a
    /// restart, and a handle from before then cancels a stranger.
    fn need_poller(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) == 1 && !self.ended.get()
    }
}

impl<A, F> ActorFuture<A> for EdgePoller<F>
where
    A: Actor<Context = Context<A>> + Supervised,
    F: FnMut(&mut A, &mut Context<A>, &mut task::Context<'_>) -> Poll<()>,
{
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        context: &mut Context<A>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        ready!(self.0.poll.borrow_mut()(actor, context, cx));
        self.0.ended.set(true);
        context.stop();
        Poll::Ready(())
    }
}
