//! A hosted node on a thread of the graph. It has its own way to wait, such as an async runtime, so
//! the graph reaches it through a waker.

use std::{
    fmt,
    task::{Context, Poll},
};

use super::{Task, Waiter};
use crate::{
    control::{Activity, Halt, NodeContext},
    metrics::Counter,
    report::StageError,
};

/// The link from the body of [`Hosted::run`](crate::Hosted::run) to its graph.
///
/// Only the latest waker that any of its methods was given is woken.
#[doc(hidden)]
#[derive(Clone)]
pub struct Host(NodeContext);

impl Host {
    /// The node's name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Enters in the node's account that it has given up on `items` that it took from its inputs.
    pub fn shed(&self, items: u64) {
        self.0.shed(items);
    }

    /// Records that the node dropped `items` that it had made, because no output took them. They
    /// count in [`Counter::Refused`] and, up to the number that the node has accepted, as shed.
    pub fn refused(&self, items: u64) {
        self.0.count(Counter::Refused, items);
        self.0.shed(items);
    }

    /// Ready once the graph has been closed or aborted. A node without inputs should then end.
    pub fn poll_closing(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.state().thread.register(cx.waker());
        ready_if(self.0.control.is_shutting_down())
    }

    /// Ready once the graph has been aborted or has failed. The node should then end at once.
    pub fn poll_aborted(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.state().thread.register(cx.waker());
        ready_if(self.0.control.is_aborted())
    }

    /// Says that the node has sent all that follows from the items it has taken.
    ///
    /// Call it after each wake-up for which that holds: a quiescing graph wakes the node, and waits
    /// for this answer.
    pub fn idle(&self) {
        let thread = &self.0.state().thread;
        // More than input can wake it, so it is never proof of a stall.
        thread.set(Activity::Timed);
        thread.looked();
    }

    /// Has the graph's metrics show the node as busy until [`Self::idle`].
    pub fn busy(&self) {
        self.0.state().thread.set(Activity::Working);
    }
}

fn ready_if(condition: bool) -> Poll<()> {
    if condition {
        Poll::Ready(())
    } else {
        Poll::Pending
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.name()).finish()
    }
}

pub(crate) struct Body<F> {
    pub(crate) node: NodeContext,
    pub(crate) body: F,
}

impl<F: FnMut(&Host) -> Result<(), StageError> + Send + 'static> Task for Body<F> {
    fn run(&mut self, _: &mut Waiter) -> Result<(), Halt> {
        let host = Host(self.node.clone());
        self.node.guard(|| (self.body)(&host))
    }
}
