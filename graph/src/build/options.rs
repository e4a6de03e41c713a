//! What a node asks of the thread that runs it.

use crate::{placement::Affinity, wait::Wait};

/// Whether the graph keeps a thread for the chain of an inline source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inlining {
    /// An idle thread runs the stages' timers between sends, and lets them hand over what they
    /// hold once the source has closed.
    #[default]
    WithWorker,
    /// There is no thread. Timers run only at a send, and the stages hand over what they hold
    /// within the call that closes the source, or within the send that it races.
    WithoutWorker,
}

#[derive(Clone, Debug, Default)]
pub(super) struct NodeOptions {
    pub(super) pin: Option<Affinity>,
    pub(super) wait: Option<Wait>,
}

impl NodeOptions {
    pub(super) fn are_set(&self) -> bool {
        self.pin.is_some() || self.wait.is_some()
    }
}
