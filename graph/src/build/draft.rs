//! The declaration so far, which a builder shares with its flows.

use std::{mem, sync::Arc};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Compiler, Inlining, NodeId, topology::Topology};
use crate::plan::NodeKind;

#[derive(Clone, Default)]
pub(crate) struct Draft(Arc<Mutex<Declared>>);

type End = Box<dyn FnOnce(&mut Compiler) + Send>;

#[derive(Default)]
pub(super) struct Declared {
    pub(super) topology: Topology,
    pub(super) ends: Vec<End>,
}

impl Draft {
    pub(super) fn topology(&self) -> MappedMutexGuard<'_, Topology> {
        MutexGuard::map(self.0.lock(), |declared| &mut declared.topology)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Leaves an empty declaration for any flow that outlives the build.
    pub(super) fn take(&self) -> Declared {
        mem::take(&mut self.0.lock())
    }

    pub(crate) fn node(&self, name: impl Into<String>, kind: NodeKind) -> NodeId {
        let name = name.into();
        self.topology().add_node(&name, kind)
    }

    /// Makes the build fail because of `node`'s `setting`. `problem` gives the value and the
    /// remedy, as in "is 0; use at least 1".
    pub(crate) fn invalid(&self, node: NodeId, setting: &'static str, problem: String) {
        self.topology().nodes[node.0].refuse(setting, problem);
    }

    /// Asks that the chain after `source` run on its sender.
    pub(crate) fn inline(&self, source: NodeId, inlining: Inlining) {
        self.topology().nodes[source.0].inlining = Some(inlining);
    }

    /// Records that the graph runs the hosted `node` itself.
    pub(crate) fn give_thread(&self, node: NodeId) {
        if let Some(node) = self.topology().nodes.get_mut(node.0) {
            node.has_body = true;
        }
    }

    /// Records the most items that `node` may keep while it waits for more.
    pub(crate) fn holds(&self, node: NodeId, items: usize) {
        self.topology().nodes[node.0].holds = items;
    }

    /// Has `build` run `end`, which attaches the inputs of a node that no chain goes on from.
    pub(crate) fn defer(&self, end: impl FnOnce(&mut Compiler) + Send + 'static) {
        self.0.lock().ends.push(Box::new(end));
    }
}
