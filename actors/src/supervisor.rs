//! Runs an actix actor as a node of a graph, and keeps it running.
//!
//! actix's own supervisor loses an actor that panics. Here the actor's future is polled under
//! `catch_unwind`, so the actor, and with it its edges, outlive a panic.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFuture, Addr, AsyncContext, Context, Supervised};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::time::Instant;

use crate::{Backoff, Error, panic_message};

/// Panics in a row that stop the engine.
const MAX_PANICS: u32 = 5;

/// An actor that has run for this long has recovered from its earlier panics.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);

/// An actor that owns the ends of some edges.
pub(crate) trait Node: Actor<Context = Context<Self>> + Supervised {
    const NAME: &'static str;

    /// Moves data along the edges. Called after every wake and every message, until it is ready,
    /// which ends the actor and closes its edges.
    ///
    /// Actors share a thread, so one call should handle a bounded amount, and wake itself for more.
    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()>;
}

struct Edges;

impl<A: Node> ActorFuture<A> for Edges {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        context: &mut Context<A>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        ready!(actor.poll_edges(cx));
        context.stop();
        Poll::Ready(())
    }
}

/// The actor's address, and a future that runs it to its end.
pub(crate) fn supervise<A: Node>(
    actor: A,
) -> (Addr<A>, LocalBoxFuture<'static, Result<(), Error>>) {
    let mut running = Context::new().into_future(actor);
    let address = running.address();
    // actix restarts only an actor that somebody can still write to.
    let keep_mailbox_open = address.clone();
    let life = async move {
        let _keep_mailbox_open = keep_mailbox_open;
        let mut backoff = Backoff::default();
        loop {
            running.ctx().spawn(Edges);
            let started = Instant::now();
            let Err(panic) = AssertUnwindSafe(&mut running).catch_unwind().await else {
                return Ok(());
            };
            if started.elapsed() > RECOVERED_AFTER {
                backoff = Backoff::default();
            }
            let (actor, times, message) = (A::NAME, backoff.tries() + 1, panic_message(&*panic));
            tracing::error!(actor, times, message, "an actor panicked");
            metrics::counter!("braidway_actor_panics_total", "actor" => actor).increment(1);
            // A dropped actor is polled once more, unless it is already stopped.
            running.ctx().terminate();
            if times == MAX_PANICS {
                let message = message.to_owned();
                return Err(Error::Actor {
                    actor,
                    times,
                    message,
                });
            }
            backoff.pause().await;
            running.restart();
        }
    };
    (address, life.boxed_local())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use braidway_graph::{Graph, Inlet};

    use super::*;

    /// Notes the items of its edge, and panics at each zero.
    struct Fragile {
        items: Inlet<u32>,
        seen: Rc<RefCell<Vec<u32>>>,
    }

    impl Actor for Fragile {
        type Context = Context<Self>;
    }

    impl Supervised for Fragile {}

    impl Node for Fragile {
        const NAME: &'static str = "fragile";

        fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
            let mut item = Vec::new();
            while ready!(self.items.poll_recv_many(cx, &mut item, 1)) > 0 {
                assert_ne!(item[0], 0, "a zero");
                self.seen.borrow_mut().append(&mut item);
            }
            Poll::Ready(())
        }
    }

    async fn feed(items: &[u32]) -> (Result<(), Error>, Vec<u32>) {
        let mut graph = Graph::builder("test");
        let (emitter, flow) = graph.source("items");
        let inlet = graph.hosted(Fragile::NAME).input(flow);
        let _running = graph.build().unwrap().start().unwrap();
        emitter.send_all(&mut items.to_vec()).await.unwrap();
        drop(emitter);

        let seen = Rc::default();
        let (_, life) = supervise(Fragile {
            items: inlet,
            seen: Rc::clone(&seen),
        });
        (life.await, seen.take())
    }

    #[tokio::test]
    async fn an_actor_that_panics_goes_on_with_its_edge() {
        let (ended, seen) = feed(&[1, 0, 2, 0, 3]).await;
        ended.unwrap();
        assert_eq!(seen, [1, 2, 3]);
    }

    #[tokio::test]
    async fn repeated_panics_end_it_with_the_cause() {
        let (ended, seen) = feed(&[1, 0, 0, 0, 0, 0, 2]).await;
        let message = ended.unwrap_err().to_string();
        assert!(
            message.contains("fragile panicked 5 times") && message.contains("a zero"),
            "{message}"
        );
        assert_eq!(seen, [1]);
    }
}
