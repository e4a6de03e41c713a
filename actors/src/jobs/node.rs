//! The engine's actors own the ends of their edges, and share one thread.

use std::task::{self, Poll};

use actix::{Actor, Addr, AsyncContext, Context, Supervised};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use crate::Error;
use crate::supervisor::{RESTARTS, keep_running};

pub(crate) trait Node: Actor<Context = Context<Self>> + Supervised {
    const NAME: &'static str;

    /// Moves data along the edges, as [`keep_running`] describes.
    fn poll_edges(&mut self, cx: &mut task::Context<'_>) -> Poll<()>;
}

/// The actor's address, and a future that runs it to its end.
pub(crate) fn supervise<A: Node>(
    actor: A,
) -> (Addr<A>, LocalBoxFuture<'static, Result<(), Error>>) {
    let context = Context::new();
    let address = context.address();
    let life = keep_running(
        A::NAME.to_owned(),
        RESTARTS,
        (actor, context),
        |actor, _, cx| actor.poll_edges(cx),
    );
    (address, life.err_into().boxed_local())
}
