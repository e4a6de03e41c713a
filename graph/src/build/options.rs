//! What a node asks of the thread that runs it.

use super::{Flow, NodeKind, topology::NodeSpec};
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

    fn problem(&self) -> Option<String> {
        let highest = match self {
            Self::Cpu(cpu) => Some(cpu),
            Self::AnyOf(cpus) => cpus.iter().max(),
            Self::Inherited => return None,
        };
        let max = Self::MAX_CPU;
        match highest {
            None => Some("is an empty set; name at least one CPU".to_owned()),
            Some(&cpu) if cpu > max => Some(format!("names CPU {cpu}; use one from 0 to {max}")),
            Some(_) => None,
        }
    }
}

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
pub(crate) struct NodeOptions {
    pub(crate) pin: Option<Affinity>,
    pub(crate) wait: Option<Wait>,
}

impl NodeOptions {
    pub(super) fn are_set(&self) -> bool {
        self.pin.is_some() || self.wait.is_some()
    }

    /// Adds what one of its inputs asks for to `node`.
    pub(super) fn apply(self, node: &mut NodeSpec) {
        if let Some(problem) = self.pin.as_ref().and_then(Affinity::problem) {
            node.refuse("pin", problem);
        }
        let has_thread = !matches!(node.kind, NodeKind::Merge | NodeKind::Hosted);
        // Whether a hosted node gets a thread to pin is known only at the build.
        let may_pin = node.kind != NodeKind::Merge;
        if let Err(problem) = set(&mut node.options.pin, self.pin, may_pin) {
            node.refuse("pin", problem.to_owned());
        }
        if let Err(problem) = set(&mut node.options.wait, self.wait, has_thread) {
            node.refuse("wait strategy", problem.to_owned());
        }
    }
}

pub(super) const NO_THREAD: &str = "has no thread of the graph to apply to; remove it";

fn set<V: PartialEq>(
    slot: &mut Option<V>,
    value: Option<V>,
    has_thread: bool,
) -> Result<(), &'static str> {
    match value {
        None => Ok(()),
        Some(_) if !has_thread => Err(NO_THREAD),
        Some(_) if slot.is_some() && *slot != value => {
            Err("differs between its inputs; set it on one")
        }
        Some(_) => {
            *slot = value;
            Ok(())
        }
    }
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
