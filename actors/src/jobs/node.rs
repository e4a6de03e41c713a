//! The two ways to write one of the engine's actors. Either owns the ends of its edges, and keeps
//! them through a panic. All share one thread.

use std::rc::Rc;
use std::task::{self, Poll};

use actix::{Actor, Addr, AsyncContext, Context, Supervised};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use crate::Error;
use crate::supervisor::{RESTARTS, keep_running};

/// Runs an actor to its end, under supervision.
pub(super) type Life = LocalBoxFuture<'static, Result<(), Error>>;

/// An actor that is driven by its edges and its mailbox.
pub(super) trait Node: Actor<Context = Context<Self>> + Supervised {
    const NAME: &'static str;

    /// Moves data along the edges, as [`keep_running`] describes.
    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()>;

    fn supervised(self) -> (Addr<Self>, Life) {
        let context = Context::new();
        let address = context.address();
        let life = keep_running(
            Self::NAME.to_owned(),
            RESTARTS,
            (self, context),
            |actor, _, cx| actor.poll_edges(cx),
        );
        (address, life.err_into().boxed_local())
    }
}

/// An actor whose work reads best as one async function.
pub(super) trait Routine: Sized + 'static {
    const NAME: &'static str;

    /// Does the actor's work to its end. After a panic it is called again, on the same value.
    async fn run(&self);

    fn supervised(self) -> Life {
        let (routine, run) = (Rc::new(self), None);
        RoutineNode { routine, run }.supervised().1
    }
}

struct RoutineNode<R> {
    routine: Rc<R>,
    run: Option<LocalBoxFuture<'static, ()>>,
}

impl<R: Routine> Actor for RoutineNode<R> {
    type Context = Context<Self>;
}

impl<R: Routine> Supervised for RoutineNode<R> {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.run = None;
    }
}

impl<R: Routine> Node for RoutineNode<R> {
    const NAME: &'static str = R::NAME;

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let routine = self.routine.clone();
        let start = || async move { routine.run().await }.boxed_local();
        self.run.get_or_insert_with(start).poll_unpin(cx)
    }
}
