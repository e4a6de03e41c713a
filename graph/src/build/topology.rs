//! The shape of a graph as it was declared, without types or logic.

use super::{Inlining, options::NodeOptions};
use crate::{edge::Edge, placement::Affinity, plan::NodeKind, ring::Producers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EdgeId(pub(super) usize);

pub(super) struct NodeSpec {
    pub(super) name: String,
    pub(super) kind: NodeKind,
    pub(super) inputs: Vec<EdgeId>,
    pub(super) outputs: Vec<EdgeId>,
    /// It was given a flow of another builder.
    pub(super) has_foreign_input: bool,
    /// The first of its settings that is out of range, and what is wrong with it.
    pub(super) invalid: Option<(&'static str, String)>,
    /// The most items that it may keep while it waits for more.
    pub(super) holds: usize,
    pub(super) options: NodeOptions,
    /// It is a source that asks to be inlined.
    pub(super) inlining: Option<Inlining>,
    /// It is a hosted node for which the graph starts a thread.
    pub(super) has_body: bool,
}

impl NodeSpec {
    pub(super) fn refuse(&mut self, setting: &'static str, problem: String) {
        self.invalid.get_or_insert((setting, problem));
    }

    /// Adds what one of its inputs asks for.
    pub(super) fn apply(&mut self, asked: NodeOptions) {
        if let Some(problem) = asked.pin.as_ref().and_then(Affinity::problem) {
            self.refuse("pin", problem);
        }
        let has_thread = !matches!(self.kind, NodeKind::Merge | NodeKind::Hosted);
        // Whether a hosted node gets a thread to pin is known only at the build.
        let may_pin = self.kind != NodeKind::Merge;
        if let Err(problem) = set(&mut self.options.pin, asked.pin, may_pin) {
            self.refuse("pin", problem.to_owned());
        }
        if let Err(problem) = set(&mut self.options.wait, asked.wait, has_thread) {
            self.refuse("wait strategy", problem.to_owned());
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

/// A slab pool whose handles enter the graph on `edge`.
pub(super) struct PoolSpec {
    pub(super) edge: EdgeId,
    pub(super) name: String,
    pub(super) capacity: usize,
}

/// An edge exists from the moment its output does, and gets its other end later.
pub(super) struct EdgeSpec {
    pub(super) from: NodeId,
    pub(super) port: String,
    pub(super) to: Option<NodeId>,
    /// How many there are.
    pub(super) producers: Producers,
    /// How many its ring is made for.
    pub(super) ring: Producers,
    /// Its chain can call the next node directly.
    pub(super) callable: bool,
    /// The edge whose overflow is all that it carries.
    pub(super) overflow_of: Option<EdgeId>,
    /// `None` unless the user set them.
    pub(super) options: Option<Edge>,
}

impl EdgeSpec {
    /// The node that it leads to, in a topology known to have no loose output.
    pub(super) fn end(&self) -> NodeId {
        self.to.expect("every output is connected")
    }

    /// How many producers it was declared to have.
    pub(super) fn declared(&self) -> Producers {
        let declared = self.options.and_then(|options| options.producers);
        declared.unwrap_or(self.producers)
    }
}

#[derive(Default)]
pub(super) struct Topology {
    pub(super) nodes: Vec<NodeSpec>,
    pub(super) edges: Vec<EdgeSpec>,
    pub(super) pools: Vec<PoolSpec>,
}

impl Topology {
    pub(super) fn add_node(&mut self, name: &str, kind: NodeKind) -> NodeId {
        self.nodes.push(NodeSpec {
            name: name.trim().to_owned(),
            kind,
            inputs: Vec::new(),
            outputs: Vec::new(),
            inlining: None,
            has_body: false,
            has_foreign_input: false,
            invalid: None,
            holds: 0,
            options: NodeOptions::default(),
        });
        NodeId(self.nodes.len() - 1)
    }

    pub(super) fn add_output(&mut self, from: NodeId, port: &str, producers: Producers) -> EdgeId {
        self.edges.push(EdgeSpec {
            from,
            port: port.trim().to_owned(),
            to: None,
            producers,
            ring: producers,
            callable: false,
            overflow_of: None,
            options: None,
        });
        let id = EdgeId(self.edges.len() - 1);
        self.nodes[from.0].outputs.push(id);
        id
    }

    pub(super) fn add_redirect(&mut self, full: EdgeId) -> EdgeId {
        // As in `connect`, a missing edge belongs to a build that has failed already.
        let Some(edge) = self.edges.get(full.0) else {
            return full;
        };
        let id = self.add_output(
            edge.from,
            &format!("{} overflow", edge.port),
            Producers::Many,
        );
        self.edges[id.0].overflow_of = Some(full);
        id
    }

    /// Gives `id` its other end.
    pub(super) fn connect(
        &mut self,
        id: EdgeId,
        to: NodeId,
        options: Option<Edge>,
        callable: bool,
    ) {
        // The edge is missing only if its flow has outlived a build, which it made fail.
        let Some(edge) = self.edges.get_mut(id.0) else {
            return;
        };
        edge.to = Some(to);
        edge.options = options;
        edge.callable = callable;
        // A source knows how many producers it has, whatever its edge declares.
        if self.nodes[edge.from.0].kind != NodeKind::Source {
            edge.ring = edge.declared();
        }
        self.nodes[to.0].inputs.push(id);
    }

    pub(super) fn edge(&self, id: EdgeId) -> &EdgeSpec {
        &self.edges[id.0]
    }

    pub(super) fn node(&self, id: NodeId) -> &NodeSpec {
        &self.nodes[id.0]
    }

    /// The node that `edge` leads to, in a topology known to have no loose output.
    pub(super) fn target(&self, edge: &EdgeSpec) -> &NodeSpec {
        self.node(edge.end())
    }
}
