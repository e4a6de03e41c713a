//! Why a declaration is not a graph.

use crate::edge::Edge;

/// A mistake in the declaration of a graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum BuildError {
    /// The graph, a node or an output has no name.
    #[error("{subject} has a blank name; give it one")]
    BlankName { subject: String },
    /// Two nodes have one name, after trimming.
    #[error("two nodes are named `{node}`; rename one")]
    RepeatedName { node: String },
    /// Two outputs of a node have one name, after trimming.
    #[error("node `{node}` has two outputs named `{port}`; rename one")]
    RepeatedPort { node: String, port: String },
    /// No item could enter.
    #[error("graph `{graph}` has no source; add one, or a hosted node with an output")]
    NoSource { graph: String },
    /// No item could leave.
    #[error(
        "graph `{graph}` has no sink; lead the output of `{node}` into one, or into a hosted node"
    )]
    NoSink { graph: String, node: String },
    /// Nothing is connected.
    #[error("graph `{graph}` has no edge; add a source and connect it to a sink")]
    NoEdge { graph: String },
    /// A flow was dropped or kept instead of being connected.
    #[error(
        "output `{port}` of node `{node}` leads nowhere; end its flow in a sink or a hosted node"
    )]
    DanglingOutput { node: String, port: String },
    /// A flow of one builder was given to another.
    #[error(
        "node `{node}` was given a flow of another graph; take its inputs from its own builder"
    )]
    ForeignFlow { node: String },
    /// An output leads straight back into its node.
    #[error("node `{node}` has an edge to itself; keep those items within the node")]
    SelfEdge { node: String },
    /// Items could come back to a node, which could then wait for itself.
    #[error("node `{node}` feeds its own input; remove an edge of that cycle")]
    Cycle { node: String },
    /// A merge has nothing to merge.
    #[error("merge `{node}` needs at least 2 inputs but has {inputs}; use a single flow directly")]
    TooFewInputs { node: String, inputs: usize },
    /// The inputs of a merge share the edge after it, and have none of their own to configure.
    #[error(
        "the flow from `{from}` into merge `{node}` sets edge options; set them on the merged flow"
    )]
    OptionsBeforeMerge { from: String, node: String },
    /// A capacity is out of range or not a power of two.
    #[error(
        "the edge from `{from}` to `{to}` has capacity {capacity}; \
         use a power of two from {min} to {max}",
        max = Edge::MAX_CAPACITY
    )]
    Capacity {
        from: String,
        to: String,
        capacity: usize,
        min: usize,
    },
    /// An edge with several producers was declared to have one.
    #[error(
        "the edge from `{from}` to `{to}` has several producers but is declared SPSC; remove `spsc()`, or use a single source"
    )]
    SharedSpsc { from: String, to: String },
    /// A send would be given no time to wait.
    #[error("the edge from `{from}` to `{to}` has a `BlockFor` of 0; use more, or `FailFast`")]
    ZeroTimeout { from: String, to: String },
    /// An edge has the redirect policy without a second edge.
    #[error(
        "the edge from `{from}` to `{to}` has the redirect policy but no edge for its overflow; set that policy with `Flow::redirect`"
    )]
    Redirect { from: String, to: String },
    /// Nodes could hold every value of a pool while they wait for more.
    #[error(
        "pool `{pool}` has {capacity} slots, all of which may be held while `{node}` waits for more; give it at least {needed}, or let that node hold less"
    )]
    PoolTooSmall {
        pool: String,
        capacity: usize,
        node: String,
        needed: usize,
    },
    /// A setting of a node is out of range.
    #[error("the {setting} of node `{node}` {problem}")]
    InvalidSetting {
        node: String,
        setting: &'static str,
        problem: String,
    },
}

impl BuildError {
    /// A name for the kind of mistake that stays the same when the message changes.
    pub fn code(&self) -> &'static str {
        match self {
            Self::BlankName { .. } => "name.blank",
            Self::RepeatedName { .. } => "name.repeated",
            Self::RepeatedPort { .. } => "port.repeated",
            Self::NoSource { .. } => "graph.no_source",
            Self::NoSink { .. } => "graph.no_sink",
            Self::NoEdge { .. } => "graph.no_edge",
            Self::DanglingOutput { .. } => "output.dangling",
            Self::ForeignFlow { .. } => "input.foreign",
            Self::SelfEdge { .. } => "edge.to_itself",
            Self::Cycle { .. } => "graph.cycle",
            Self::TooFewInputs { .. } => "merge.too_few_inputs",
            Self::OptionsBeforeMerge { .. } => "merge.input_options",
            Self::Capacity { .. } => "edge.capacity",
            Self::SharedSpsc { .. } => "edge.shared_spsc",
            Self::ZeroTimeout { .. } => "edge.zero_timeout",
            Self::Redirect { .. } => "edge.redirect",
            Self::PoolTooSmall { .. } => "pool.too_small",
            Self::InvalidSetting { .. } => "node.invalid_setting",
        }
    }
}
