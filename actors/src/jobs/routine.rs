//! An actor whose work reads best as one async function.

use std::rc::Rc;
use std::task::{self, Poll};

use actix::{Actor, Context, Supervised};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::node::{Node, supervise};
use crate::Error;

pub(crate) trait Routine: Sized + 'static {
    const NAME: &'static str;

    /// Does the actor's work to its end. After a panic it is called again, on the same value and
    /// so with the same edges.
    async fn run(&self);

    /// A future that runs it under supervision.
    fn supervised(self) -> LocalBoxFuture<'static, Result<(), Error>> {
        let (routine, run) = (Rc::new(self), None);
        supervise(Host { routine, run }).1
    }
}

struct Host<R> {
    routine: Rc<R>,
    run: Option<LocalBoxFuture<'static, ()>>,
}

impl<R: Routine> Actor for Host<R> {
    type Context = Context<Self>;
}

impl<R: Routine> Supervised for Host<R> {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.run = None;
    }
}

impl<R: Routine> Node for Host<R> {
    const NAME: &'static str = R::NAME;

    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        let routine = self.routine.clone();
        let start = || async move { routine.run().await }.boxed_local();
        self.run.get_or_insert_with(start).poll_unpin(cx)
    }
}
