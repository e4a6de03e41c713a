//! Zip: pairing two flows by position. It keeps no items, so the edges are its only buffer.

use std::task::{Poll, Waker, ready};

use crate::{
    build::{Boxed, Compiler, Flow, Input, Upstream},
    control::{Halt, NodeContext},
    metrics::Counter,
    plan::NodeKind,
    port::{Push, Receiver},
    run::{Awaiting, Task, Waiter},
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Adds a node that pairs the first item of this flow with the first of `other`, and so on.
    /// If one flow is longer, the graph delivers the pairs and ends as failed.
    ///
    /// If the two were split from one flow, neither may fall further behind than the other's edges
    /// can hold. The graph then fails as [stalled](crate::Cause::Stalled). To pair flows that lose
    /// or reorder items, use a [join](crate::GraphBuilder::join).
    pub fn zip<U: Send + 'static>(
        self,
        name: impl Into<String>,
        other: Flow<U, impl Upstream<Item = U>>,
    ) -> Flow<(T, U)> {
        self.zip_node(name.into(), other.boxed(), Rest::Fail)
    }

    /// [`Self::zip`] for flows of unlike lengths. Once one has ended, the rest of the other is shed.
    pub fn zip_shortest<U: Send + 'static>(
        self,
        name: impl Into<String>,
        other: Flow<U, impl Upstream<Item = U>>,
    ) -> Flow<(T, U)> {
        self.zip_node(name.into(), other.boxed(), Rest::Shed)
    }

    fn zip_node<U: Send + 'static>(self, name: String, right: Flow<U>, rest: Rest) -> Flow<(T, U)> {
        let draft = self.draft.clone();
        let node = draft.node(name, NodeKind::Join);
        let left = self.boxed();
        let chain = Zipped(draft.input(node, left), draft.input(node, right), rest);
        draft.output(node, chain.boxed())
    }
}

/// What the rest of the longer flow does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Fail,
    Shed,
}

#[derive(Debug, thiserror::Error)]
#[error("one flow ended before the other; to drop the rest of the longer, use `zip_shortest`")]
struct Uneven;

struct Zipped<T, U>(Input<Boxed<T>>, Input<Boxed<U>>, Rest);

impl<T: Send + 'static, U: Send + 'static> Upstream for Zipped<T, U> {
    type Item = (T, U);

    fn fuse(self, down: impl Push<(T, U)>, compiler: &mut Compiler) {
        let (id, node) = (self.0.node, compiler.context(self.0.node));
        let task = Zip {
            left: self.0.receiver(compiler),
            right: self.1.receiver(compiler),
            rest: self.2,
            feeds_edge: down.is_edge(),
            down: node.counted(down),
            node,
        };
        compiler.add_task(id, task);
    }
}

struct Zip<T, U, D> {
    left: Receiver<T>,
    right: Receiver<U>,
    rest: Rest,
    feeds_edge: bool,
    down: D,
    node: NodeContext,
}

impl<T, U, D> Zip<T, U, D> {
    /// Ready once each input has an item or has ended, with false if both have ended.
    fn poll(&mut self, waker: Option<&Waker>) -> Poll<bool> {
        let left = ready!(self.left.poll_ready(1, waker));
        self.right.poll_ready(1, waker).map(|right| left || right)
    }
}

impl<T: Send + 'static, U: Send + 'static, D: Push<(T, U)>> Task for Zip<T, U, D> {
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        loop {
            let timer = self.down.tick_if_due()?;
            match waiter.wait(Awaiting::Input, timer, |waker| self.poll(waker))? {
                None => {}
                Some(false) => return self.down.finish(),
                Some(true) => match (self.left.pop(), self.right.pop()) {
                    (Some(left), Some(right)) => {
                        // A refused pair is two inputs lost, and its output sheds one.
                        let pushed = self.down.push((left, right));
                        pushed.inspect_err(|_| self.node.shed(self.feeds_edge.into()))?;
                    }
                    (None, None) => {}
                    _ => {
                        self.node.count(Counter::Incomplete, 1);
                        self.node.shed(1);
                        if self.rest == Rest::Fail {
                            self.node.fail_at_end(Uneven.into());
                            // Closing the input would halt whatever else its feeder feeds.
                            self.rest = Rest::Shed;
                        }
                    }
                },
            }
        }
    }
}
