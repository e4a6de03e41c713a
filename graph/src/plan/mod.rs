//! What the build decided: which thread runs each node, how each edge is carried, and which
//! optimisations were passed over, with the reason.
//!
//! The rows are the contract. The summary that a [`Plan`] displays, and its diagrams, are for
//! people.
//!
//! ```
//! use braidway_graph::{Affinity, Graph, plan::Reason};
//!
//! let mut graph = Graph::builder("prices");
//! let (_ticks, flow) = graph.source::<u32>("ticks");
//! flow.map("parse", |n| n + 1)
//!     .pin(Affinity::Cpu(0))
//!     .map("price", |n| n * 2)
//!     .sink("publish", drop);
//! let graph = graph.build()?;
//! let plan = graph.plan();
//!
//! assert!(plan.workers().map(|node| &node.name).eq(["parse", "price"]));
//! assert_eq!(plan.fallbacks[0].reason, Reason::RequiresWorkerPlacement);
//! println!("{plan}\n{}", plan.mermaid());
//! # Ok::<(), braidway_graph::BuildError>(())
//! ```
//!
//! # Fusion
//!
//! A fused edge is a direct call on the thread of the node before it. Outputs, their order and the
//! naming of failures stay the same; only the buffering goes. The edge must have one producer,
//! block when full, and be its node's only output. These pairs are fused:
//!
//! | From | To |
//! | --- | --- |
//! | a stage | a stage |
//! | any kind of stage, or a join | a sink |
//! | a stage that begins its thread | a router, none of whose branches redirects |
//!
//! To keep a node on a thread of its own, lead an [`unfused`](crate::Edge::unfused) edge into it.

mod diagram;
mod fallback;
mod summary;

pub use self::fallback::{Fallback, Reason};

use crate::{edge::Overflow, placement::Affinity};

/// The port name of a node that has one output.
pub(crate) const ONLY_PORT: &str = "out";

/// How a graph runs. It is fixed at build, and costs nothing afterwards.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The graph's name.
    pub graph: String,
    /// The nodes, in order of declaration.
    pub nodes: Vec<PlannedNode>,
    /// The edges, in the order in which their outputs were declared.
    pub edges: Vec<PlannedEdge>,
    /// The edges that became direct calls.
    pub fusions: Vec<Fusion>,
    /// Where the build did otherwise than it might have, or than was declared.
    pub fallbacks: Vec<Fallback>,
}

impl Plan {
    /// The nodes at which a thread of the graph begins, in order of declaration.
    pub fn workers(&self) -> impl Iterator<Item = &PlannedNode> {
        let nodes = self.nodes.iter();
        nodes.filter(|node| node.runner == Runner::Worker)
    }
}

/// One node of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedNode {
    /// Its name, trimmed.
    pub name: String,
    /// What it does.
    pub kind: NodeKind,
    /// Who runs it.
    pub runner: Runner,
    /// The pin that it asked for, or took over from a sink fused into its thread.
    pub pin: Option<Affinity>,
}

/// What a node does, which settles how many edges it has and whether it can be fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// Lets items in.
    Source,
    /// Handles one item at a time.
    Stage,
    /// Handles several items at a time.
    BatchStage,
    /// A stage that runs a loop of its own, such as an async one, or that which puts the outputs
    /// of parallel copies in order.
    TaskStage,
    /// Lets items out.
    Sink,
    /// Sends each item down one branch.
    Dispatch,
    /// Sends each item down every branch.
    Broadcast,
    /// Sends each item down the branch of its key.
    Partition,
    /// Groups the items of several inputs.
    Join,
    /// Leads several flows into one ring.
    Merge,
    /// Is driven by a task, an actor or a thread outside the graph.
    Hosted,
}

impl NodeKind {
    pub(crate) fn is_router(self) -> bool {
        matches!(self, Self::Dispatch | Self::Broadcast | Self::Partition)
    }
}

/// Who runs a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Runner {
    /// A thread of its own. That of an inline source only keeps the timers and ends the chain.
    Worker,
    /// The thread of a node upstream.
    Fused {
        /// The node at which that thread begins.
        into: String,
    },
    /// The thread that sends to an inline source.
    Inline {
        /// That source.
        source: String,
    },
    /// Whoever holds its handles. A merge is run by those who send into it.
    Caller,
}

/// One edge of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedEdge {
    /// The producing node.
    pub from: String,
    /// Which of its outputs this is: `out`, unless it has several.
    pub port: String,
    /// The consuming node.
    pub to: String,
    /// How many items its ring holds, if it has one.
    pub capacity: usize,
    /// What a send does when that ring is full.
    pub overflow: Overflow,
    /// The kind of ring that was asked for, or that its producers imply.
    pub declared: Transport,
    /// How items do get across.
    pub transport: Transport,
    /// What it is for.
    pub purpose: Purpose,
    /// The threads that send into it, each by the name of the node at which it begins.
    pub senders: Vec<String>,
    /// The thread that takes its items, named in the same way.
    pub owner: String,
    /// The index in [`Plan::edges`] of the edge that takes its overflow.
    pub redirect: Option<usize>,
}

/// How items get across an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Through a ring with one producer.
    Spsc,
    /// Through a ring with several producers.
    Mpsc,
    /// Through a ring with a lock, from which a producer can evict.
    Evicting,
    /// By a direct call, on the producing node's thread.
    Fused,
    /// By a direct call, on the thread that sends to the source.
    Inline,
    /// Straight into the ring after the merge that the edge leads to.
    Merged,
}

impl Transport {
    /// Whether items queue on the way.
    #[doc(hidden)]
    pub fn has_ring(self) -> bool {
        matches!(self, Self::Spsc | Self::Mpsc | Self::Evicting)
    }
}

/// What an edge is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// It carries a node's output.
    Output,
    /// It is a branch of a router.
    Branch,
    /// It carries only the overflow of another edge.
    Redirect,
}

/// An edge that became a direct call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fusion {
    /// The calling node.
    pub from: String,
    /// The called node.
    pub to: String,
    /// The rule that allowed it.
    pub kind: FusionKind,
}

/// A rule by which an edge becomes a direct call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FusionKind {
    /// A stage calls a stage.
    StageChain,
    /// A stage of any kind calls a sink.
    StageToSink,
    /// A join calls a sink.
    JoinToSink,
    /// A stage calls a router.
    StageToRouter,
    /// The sender of a source calls a chain that is fused up to its sink.
    InlineSourceChain,
}
