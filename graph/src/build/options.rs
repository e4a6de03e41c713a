//! What a node asks of the thread that runs it.

use super::Flow;
use crate::wait::Wait;

/// The CPUs that a node's thread may run on, set with [`Flow::pin`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Affinity {
    /// This one.
    Cpu(usize),
    /// Those of these that the process may use.
    AnyOf(Vec<usize>),
    /// Those of the thread that starts the graph.
    Inherited,
}

impl Affinity {
    /// The highest CPU number that can be asked for.
    pub const MAX_CPU: usize = 1023;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeOptions {
    pub(crate) pin: Option<Affinity>,
    pub(crate) wait: Option<Wait>,
}

impl<T, C> Flow<T, C> {
    /// Pins the thread of the next node.
    ///
    /// A pinned stage or router gets a thread of its own. A pinned sink is still fused into an
    /// unpinned thread, which then takes its pin.
    pub fn pin(mut self, affinity: Affinity) -> Self {
        self.next.pin = Some(affinity);
        self
    }

    /// Sets how the next node waits for input. It then gets a thread of its own.
    pub fn wait(mut self, strategy: Wait) -> Self {
        self.next.wait = Some(strategy);
        self
    }
}
