//! How a graph fails.

use std::{error::Error, io, sync::Arc};

/// The first error or panic in a graph, which aborted it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("node `{node}` {cause}")]
#[non_exhaustive]
pub struct Failure {
    /// The node whose logic failed, even if it was fused into another's thread.
    pub node: String,
    /// What happened there.
    pub cause: Cause,
}

/// What a node's logic did to fail.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    /// It returned this error.
    #[error("failed: {0}")]
    Error(Arc<dyn Error + Send + Sync>),
    /// It panicked with this message.
    #[error("panicked: {0}")]
    Panic(String),
}

/// The operating system refused a thread. The graph has been aborted.
#[derive(Debug, thiserror::Error)]
#[error("cannot start a thread for node `{node}`: {cause}")]
#[non_exhaustive]
pub struct StartError {
    /// The first node that the thread would have run.
    pub node: String,
    /// The refusal.
    pub cause: io::Error,
}
