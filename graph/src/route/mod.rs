//! Routers: nodes with one input and several outputs, their *branches*.
//!
//! | To send each item | Use |
//! | --- | --- |
//! | to one branch, in turn | [`Flow::dispatch`], [`Flow::dispatch_weighted`] |
//! | to the branch of its key | [`Flow::dispatch_keyed`], [`Flow::partition`] |
//! | to every branch | [`Flow::broadcast`], [`Flow::broadcast_with`] |
//! | on, or to the rejects | [`Flow::try_map`] |
//!
//! Each branch is a ring with its own [`Edge`](crate::Edge) options, and keeps its items in order.
//! Nothing is promised between branches. A router waits on a full branch if that edge's policy says
//! so, and stops when a branch closes, which closes its input. It has 1 to [`MAX_BRANCHES`]
//! branches, or the build fails.
//!
//! ```
//! use std::sync::mpsc;
//!
//! let mut graph = braidway_graph::Graph::builder("deal");
//! let (cards, flow) = graph.source::<u8>("cards");
//! let mut hands = Vec::new();
//! for (seat, branch) in flow.dispatch("deal", 2).into_iter().enumerate() {
//!     let (give, hand) = mpsc::channel();
//!     branch.try_sink(format!("player {seat}"), move |card| give.send(card));
//!     hands.push(hand);
//! }
//! let running = graph.build()?.start()?;
//!
//! (1..=5).try_for_each(|card| cards.blocking_send(card).map(drop))?;
//! running.stop()?;
//! assert_eq!(Vec::from_iter(&hands[0]), [1, 3, 5]);
//! assert_eq!(Vec::from_iter(&hands[1]), [2, 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod broadcast;
mod dispatch;
mod hash;
mod partition;
mod rejects;

pub use self::{broadcast::Broadcast, hash::hash, partition::Partition};

use crate::{
    build::{Draft, Flow, Input, NodeId, Upstream},
    control::NodeContext,
    plan::NodeKind,
    port::{Push, Sender},
    run::Counted,
};

/// The most branches of a router, and the most copies of a parallel stage. Each takes a thread.
pub const MAX_BRANCHES: usize = 1024;

/// An output of a running router.
type Port<T> = Counted<T, Sender<T>>;

fn ports<T: Send + 'static>(node: &NodeContext, senders: Vec<Sender<T>>) -> Vec<Port<T>> {
    Vec::from_iter(senders.into_iter().map(|sender| node.counted(sender)))
}

/// A router that is being declared.
pub(crate) struct Router<C> {
    pub(crate) draft: Draft,
    pub(crate) node: NodeId,
    input: Input<C>,
}

impl<C: Upstream> Router<C> {
    pub(crate) fn new(flow: Flow<C::Item, C>, name: impl Into<String>, kind: NodeKind) -> Self {
        let (draft, input) = flow.lead_into(name, kind);
        let node = input.node;
        Self { draft, node, input }
    }

    /// Adds an output. Its sender is bound before any thread starts.
    fn port<U: Send + 'static>(&self, port: &str) -> (Sender<U>, Flow<U>) {
        self.draft.port(self.node, port)
    }

    /// Adds `count` outputs named by their numbers, or none if `setting` is out of range.
    pub(crate) fn branches<U: Send + 'static>(
        &self,
        setting: &'static str,
        count: usize,
    ) -> (Vec<Sender<U>>, Vec<Flow<U>>) {
        if !(1..=MAX_BRANCHES).contains(&count) {
            let problem = format!("is {count}; use 1 to {MAX_BRANCHES}");
            self.draft.invalid(self.node, setting, problem);
            return Default::default();
        }
        (0..count).map(|n| self.port(&n.to_string())).unzip()
    }

    /// Has the input's items go to what `logic` makes.
    pub(crate) fn run<L: Push<C::Item>>(
        self,
        logic: impl FnOnce(NodeContext) -> L + Send + 'static,
    ) {
        let input = self.input;
        self.draft.defer(move |compiler| {
            let logic = logic(compiler.context(input.node));
            input.attach(logic, compiler);
        });
    }
}
