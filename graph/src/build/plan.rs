//! Writing the decisions down as the rows of a [`Plan`].

use super::{
    Inlining, NodeId,
    fusion::{Decisions, Rules, Verdict},
    topology::{EdgeSpec, Topology},
};
use crate::{
    plan::{
        Fallback, Fusion, FusionKind, NodeKind, Plan, PlannedEdge, PlannedNode, Purpose, Reason,
        Runner, Transport,
    },
    ring::Producers,
};

/// Plans a valid topology.
pub(super) fn plan(graph: String, topology: &Topology, rules: Rules) -> Plan {
    let rows = Rows {
        topology,
        decisions: Decisions::new(topology, rules),
    };
    let nodes = (0..topology.nodes.len()).map(|index| rows.node(NodeId(index)));
    let mut plan = Plan {
        graph,
        nodes: nodes.collect(),
        edges: Vec::new(),
        fusions: Vec::new(),
        fallbacks: Vec::new(),
    };
    for (edge, &verdict) in topology.edges.iter().zip(&rows.decisions.verdicts) {
        let row = rows.edge(edge, verdict);
        let fallback = |reason| Fallback {
            from: row.from.clone(),
            to: row.to.clone(),
            reason,
        };
        if edge.declared() != edge.ring {
            plan.fallbacks.push(fallback(Reason::SpecializedToSpsc));
        }
        match verdict {
            Some(Ok(kind)) => plan.fusions.push(Fusion {
                from: row.from.clone(),
                to: row.to.clone(),
                kind,
            }),
            Some(Err(reason)) => plan.fallbacks.push(fallback(reason)),
            None => {}
        }
        if let Some(full) = edge.overflow_of {
            plan.edges[full.0].redirect = Some(plan.edges.len());
        }
        plan.edges.push(row);
    }
    plan
}

struct Rows<'a> {
    topology: &'a Topology,
    decisions: Decisions,
}

impl Rows<'_> {
    fn node(&self, id: NodeId) -> PlannedNode {
        let node = self.topology.node(id);
        let head = self.decisions.heads[id.0];
        let runner = match (self.topology.node(head).kind, head == id) {
            (NodeKind::Source, false) => Runner::Inline {
                source: self.thread(id),
            },
            (_, false) => Runner::Fused {
                into: self.thread(id),
            },
            (NodeKind::Source, true)
                if node.inlining == Some(Inlining::WithWorker)
                    && matches!(self.decisions.verdicts[node.outputs[0].0], Some(Ok(_))) =>
            {
                Runner::Worker
            }
            (NodeKind::Hosted, true) if node.has_body => Runner::Worker,
            (NodeKind::Source | NodeKind::Merge | NodeKind::Hosted, true) => Runner::Caller,
            (_, true) => Runner::Worker,
        };
        PlannedNode {
            name: node.name.clone(),
            kind: node.kind,
            runner,
            pin: self.decisions.pins[id.0].clone(),
        }
    }

    fn edge(&self, edge: &EdgeSpec, verdict: Verdict) -> PlannedEdge {
        let (from, to) = (self.topology.node(edge.from), self.topology.target(edge));
        let options = edge.options.unwrap_or_default();
        PlannedEdge {
            from: from.name.clone(),
            port: edge.port.clone(),
            to: to.name.clone(),
            capacity: options.capacity,
            overflow: options.overflow,
            declared: ring(edge.declared()),
            transport: match verdict {
                Some(Ok(FusionKind::InlineSourceChain)) => Transport::Inline,
                Some(Ok(_)) => Transport::Fused,
                _ if to.kind == NodeKind::Merge => Transport::Merged,
                _ if options.overflow.evicts() => Transport::Evicting,
                _ => ring(edge.ring),
            },
            purpose: match edge.overflow_of {
                Some(_) => Purpose::Redirect,
                None if from.kind.is_router() => Purpose::Branch,
                None => Purpose::Output,
            },
            senders: self.senders(edge.from),
            owner: self.owner(edge.end()),
            redirect: None,
        }
    }

    /// The name of the node at which the thread of `node` begins.
    fn thread(&self, node: NodeId) -> String {
        let head = self.decisions.heads[node.0];
        self.topology.node(head).name.clone()
    }

    /// The threads that send what leaves `node`.
    fn senders(&self, node: NodeId) -> Vec<String> {
        let spec = self.topology.node(node);
        if spec.kind != NodeKind::Merge {
            return vec![self.thread(node)];
        }
        let inputs = spec.inputs.iter().map(|&id| self.topology.edge(id));
        inputs.flat_map(|edge| self.senders(edge.from)).collect()
    }

    /// The thread that takes what enters `node`.
    fn owner(&self, node: NodeId) -> String {
        let spec = self.topology.node(node);
        match spec.kind {
            NodeKind::Merge => self.owner(self.topology.edge(spec.outputs[0]).end()),
            _ => self.thread(node),
        }
    }
}

fn ring(producers: Producers) -> Transport {
    match producers {
        Producers::One => Transport::Spsc,
        Producers::Many => Transport::Mpsc,
    }
}
