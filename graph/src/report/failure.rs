//! How a graph fails.

use std::{error::Error, fmt, io, sync::Arc};

use super::Unfinished;

/// Why a stage cannot go on. By default it fails the graph.
pub type StageError = Box<dyn Error + Send + Sync>;

/// An error or panic of a node, or a stall.
#[derive(Clone, Debug, thiserror::Error)]
#[error("node `{node}` {cause}")]
#[non_exhaustive]
pub struct Failure {
    /// The node whose logic failed, even if it was fused into another's thread.
    pub node: String,
    /// What happened there.
    pub cause: Cause,
}

/// Why a node cannot go on.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// It returned this error.
    #[error("failed: {0}")]
    Error(Arc<dyn Error + Send + Sync>),
    /// It panicked with this message.
    #[error("panicked: {0}")]
    Panic(String),
    /// These nodes wait on each other, and nothing can wake them. This always fails the graph.
    ///
    /// It is found within a second or so, and never because a node is slow. The graph cannot be
    /// sure what a hosted node waits for, so a stall through one is not a failure. After about
    /// 3 seconds it is a `tracing` warning, `graph may be stalled`, even with tracing switched off.
    /// A hosted node that spends that long on one item may draw the warning too.
    #[error(
        "is stalled: {}; give the full edge more capacity, or a policy that sheds, \
         or give a join that waits a `capacity` or a `timeout`",
        list(.0)
    )]
    Stalled(Vec<Waiting>),
}

/// One link of a stall.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// The edge is full, and its producer cannot go on.
    ForRoom {
        /// The node that waits.
        from: String,
        /// The node that does not read.
        to: String,
    },
    /// The edge is empty, and its consumer cannot go on.
    ForItem {
        /// The node that does not send.
        from: String,
        /// The node that waits.
        to: String,
    },
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ForRoom { from, to } => write!(f, "`{from}` waits for `{to}` to make room"),
            Self::ForItem { from, to } => write!(f, "`{to}` waits for an item from `{from}`"),
        }
    }
}

/// What follows a node's failure. See [`GraphBuilder::on_failure`](crate::GraphBuilder::on_failure).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    /// Abort the whole graph, and keep the failure as its result. If a join or a zip fails for what
    /// is left over when its inputs end, the graph is closed instead, and drains.
    FailGraph,
    /// End this node alone, and close its edges. The nodes after it drain and end, sends to it are
    /// refused, and unrelated paths go on. Its queued items are dropped at once, and the
    /// account shows them as held by its edges. A stop returns [`StopError::Poisoned`].
    PoisonStage,
}

/// Why a graph did not start. It has been aborted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The operating system refused a thread.
    #[error(
        "cannot start a thread for node `{node}`: {cause}; raise the limit on threads or memory"
    )]
    Thread {
        /// The first node that the thread would have run.
        node: String,
        /// The refusal.
        cause: io::Error,
    },
    /// Placement is strict, and a request could not be met.
    #[error("cannot place node `{node}`: {message}; pin it elsewhere, or leave placement lenient")]
    Placement {
        /// The first node of the thread.
        node: String,
        /// What stood in the way.
        message: String,
    },
}

/// Why a stop was not clean.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StopError {
    /// These nodes were still at work at the deadline. They go on until the graph is aborted.
    #[error("the graph did not end in time: {}; \
         wait longer, or abort it (an `Inlet` must be read to its end or dropped, \
         and async code must stop a graph with `shutdown`)", list(.0))]
    TimedOut(Vec<Unfinished>),
    /// An abort cut these nodes off.
    #[error("the graph was aborted: {}", list(.0))]
    Aborted(Vec<Unfinished>),
    /// The graph ended, but these nodes had been [poisoned](Reaction::PoisonStage).
    #[error("the graph ended with poisoned nodes: {}", list(.0))]
    Poisoned(Vec<Failure>),
    /// The graph failed.
    #[error(transparent)]
    Failed(#[from] Failure),
}

fn list(items: &[impl ToString]) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(", ")
}
