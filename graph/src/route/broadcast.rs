//! Every item goes to every branch.

use super::{MAX_BRANCHES, Port, Router, ports};
use crate::{
    build::{Flow, Upstream},
    control::{Halt, NodeContext},
    metrics::Counter,
    plan::NodeKind,
    port::Push,
    ring::SendError,
};

/// The options of [`Flow::broadcast_with`]. A number converts into that many branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Broadcast {
    branches: usize,
    isolated: bool,
}

impl Broadcast {
    /// A broadcast to `branches` flows, in which a full branch holds up the rest.
    pub const fn new(branches: usize) -> Self {
        Self {
            branches,
            isolated: false,
        }
    }

    /// Never waits for a branch. One that is full or closed misses the item, which is counted in
    /// [`Counter::IsolationMisses`], and the others go on.
    pub const fn isolated(mut self) -> Self {
        self.isolated = true;
        self
    }
}

impl From<usize> for Broadcast {
    fn from(branches: usize) -> Self {
        Self::new(branches)
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Gives every item to each of `N` flows, in their order: `let [a, b] = flow.broadcast("ab")`.
    ///
    /// The last branch gets the item itself and the others get clones. A full branch holds up the
    /// rest. To share a large payload, send it as a slab handle or in an `Arc`. An item that cannot
    /// be cloned needs the copier of [`Self::broadcast_with`]:
    ///
    /// ```compile_fail,E0277
    /// struct Ticket;
    ///
    /// let mut graph = braidway_graph::Graph::builder("g");
    /// let (_emitter, flow) = graph.source::<Ticket>("in");
    /// let [left, right] = flow.broadcast("both");
    /// ```
    #[must_use = "a flow that leads nowhere fails the build"]
    pub fn broadcast<const N: usize>(self, name: impl Into<String>) -> [Flow<T>; N]
    where
        T: Clone,
    {
        const {
            assert!(
                N >= 1 && N <= MAX_BRANCHES,
                "a broadcast has 1 to 1,024 branches"
            )
        };
        let flows = self.broadcast_with(name, N, T::clone);
        flows.try_into().expect("the branch count is in range")
    }

    /// [`Self::broadcast`] with options, and with copies that `copy` makes. Pass `Clone::clone` for
    /// the usual ones.
    #[must_use = "a flow that leads nowhere fails the build"]
    pub fn broadcast_with(
        self,
        name: impl Into<String>,
        options: impl Into<Broadcast>,
        copy: impl FnMut(&T) -> T + Send + 'static,
    ) -> Vec<Flow<T>> {
        let Broadcast { branches, isolated } = options.into();
        let router = Router::new(self, name, NodeKind::Broadcast);
        let (branches, flows) = router.branches("branch count", branches);
        router.run(move |node| Copier {
            copy,
            branches: ports(&node, branches),
            isolated,
            node,
        });
        flows
    }
}

struct Copier<T: Send + 'static, F> {
    copy: F,
    branches: Vec<Port<T>>,
    isolated: bool,
    node: NodeContext,
}

impl<T: Send + 'static, F> Copier<T, F> {
    /// Returns whether the branch is still open.
    #[inline]
    fn give(&mut self, branch: usize, item: T) -> Result<bool, Halt> {
        let port = &mut self.branches[branch];
        if !self.isolated {
            return port.push(item).map(|()| true);
        }
        let Err(refusal) = port.try_send(item) else {
            return Ok(true);
        };
        self.node.count_branch(branch, Counter::IsolationMisses, 1);
        Ok(!matches!(refusal, SendError::Closed(_)))
    }
}

impl<T: Send + 'static, F: FnMut(&T) -> T + Send + 'static> Push<T> for Copier<T, F> {
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        let last = self.branches.len() - 1;
        let mut any_open = false;
        for branch in 0..last {
            let copy = self.node.guard_item(|| (self.copy)(&item))?;
            any_open |= self.give(branch, copy)?;
        }
        any_open |= self.give(last, item)?;
        if !any_open {
            self.node.shed(1);
            return Err(Halt);
        }
        Ok(())
    }
}
