//! Deciding which edges become direct calls. Nothing here knows a type or starts anything.

use super::{
    NodeId,
    topology::{EdgeSpec, NodeSpec, Topology},
};
use crate::{
    edge::Overflow,
    placement::Affinity,
    plan::{FusionKind, NodeKind, Reason},
    ring::Producers,
};

/// The settings of a graph that bear on fusion.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) fusion: bool,
    pub(super) custom_handler: bool,
    pub(super) spread: bool,
}

/// What becomes of one edge. It is `None` where a direct call never comes into question.
pub(super) type Verdict = Option<Result<FusionKind, Reason>>;

pub(super) struct Decisions {
    /// One for each edge.
    pub(super) verdicts: Vec<Verdict>,
    /// For each node, the node at which its thread begins.
    pub(super) heads: Vec<NodeId>,
    /// For each node, its own pin or the one it took from a sink.
    pub(super) pins: Vec<Option<Affinity>>,
}

impl Decisions {
    /// Decides for a valid topology.
    pub(super) fn new(topology: &Topology, rules: Rules) -> Self {
        let nodes = &topology.nodes;
        let mut made = Self {
            verdicts: Vec::new(),
            heads: (0..nodes.len()).map(NodeId).collect(),
            pins: nodes.iter().map(|node| node.options.pin.clone()).collect(),
        };
        // A stage's input is declared before its output, so its thread is known by then.
        for edge in &topology.edges {
            let verdict = made.judge(topology, edge, rules);
            if let Some(Ok(_)) = verdict {
                let head = made.heads[edge.from.0];
                made.heads[edge.end().0] = head;
                if let Some(pin) = &topology.target(edge).options.pin {
                    made.pins[head.0] = Some(pin.clone());
                }
            }
            made.verdicts.push(verdict);
        }
        for source in nodes.iter().filter(|node| node.inlining.is_some()) {
            made.inline(topology, source, rules);
        }
        made
    }

    fn judge(&self, topology: &Topology, edge: &EdgeSpec, rules: Rules) -> Verdict {
        match (topology.node(edge.from).kind, topology.target(edge).kind) {
            (NodeKind::Source | NodeKind::Hosted, _) | (_, NodeKind::Merge | NodeKind::Hosted) => {
                None
            }
            _ => Some(self.fuse(topology, edge, rules)),
        }
    }

    fn fuse(
        &self,
        topology: &Topology,
        edge: &EdgeSpec,
        rules: Rules,
    ) -> Result<FusionKind, Reason> {
        use NodeKind::{BatchStage, Join, Sink, Stage, TaskStage};

        let (from, to) = (topology.node(edge.from), topology.target(edge));
        let head = self.heads[edge.from.0];
        require(rules.fusion, Reason::Disabled)?;
        fusible(edge)?;
        let is_linear = from.outputs.len() == 1 && !from.kind.is_router() && to.kind != Join;
        require(is_linear, Reason::NonLinearTopology)?;
        let kind = match (from.kind, to.kind) {
            (Stage, Stage) => FusionKind::StageChain,
            (Stage | BatchStage | TaskStage, Sink) => FusionKind::StageToSink,
            (Join, Sink) => FusionKind::JoinToSink,
            (Stage, router) if router.is_router() && head == edge.from => FusionKind::StageToRouter,
            (BatchStage, _) => return Err(Reason::BatchStage),
            (_, BatchStage) => return Err(Reason::EdgeBatch),
            _ => return Err(Reason::NonFusibleStage),
        };
        require(edge.callable, Reason::NonFusibleStage)?;
        if kind == FusionKind::StageToRouter {
            let mut branches = to.outputs.iter().map(|&id| topology.edge(id));
            let redirects = branches.any(|branch| branch.overflow_of.is_some());
            require(!redirects, Reason::NonLinearTopology)?;
        }
        require(to.options.wait.is_none(), Reason::RequiresWorkerPlacement)?;
        if to.options.pin.is_some() {
            require(to.kind == Sink, Reason::RequiresWorkerPlacement)?;
            require(self.pins[head.0].is_none(), Reason::ConflictingExplicitPins)?;
        }
        Ok(kind)
    }

    /// Moves the chain after `source` onto its sender, if it may go there.
    fn inline(&mut self, topology: &Topology, source: &NodeSpec, rules: Rules) {
        let first = source.outputs[0];
        let edge = topology.edge(first);
        let chain = self.inline_chain(topology, edge, rules);
        for node in chain.iter().flatten() {
            self.heads[node.0] = edge.from;
        }
        self.verdicts[first.0] = Some(chain.map(|_| FusionKind::InlineSourceChain));
    }

    /// The nodes from the end of `edge` to a sink.
    fn inline_chain(
        &self,
        topology: &Topology,
        edge: &EdgeSpec,
        rules: Rules,
    ) -> Result<Vec<NodeId>, Reason> {
        let is_merged = topology.target(edge).kind == NodeKind::Merge;
        require(rules.fusion, Reason::Disabled)?;
        require(!is_merged, Reason::MultiProducerSource)?;
        require(!rules.custom_handler, Reason::CustomHandler)?;
        require(!rules.spread, Reason::RequiresWorkerPlacement)?;
        fusible(edge)?;
        let mut chain = Vec::new();
        let mut id = edge.end();
        loop {
            let node = topology.node(id);
            require(!node.options.are_set(), Reason::RequiresWorkerPlacement)?;
            chain.push(id);
            let output = match node.kind {
                NodeKind::Sink => return Ok(chain),
                NodeKind::Stage => node.outputs[0],
                NodeKind::BatchStage => return Err(Reason::BatchStage),
                NodeKind::TaskStage | NodeKind::Hosted => return Err(Reason::NonFusibleStage),
                _ => return Err(Reason::NonLinearTopology),
            };
            self.verdicts[output.0].transpose()?;
            id = topology.edge(output).end();
        }
    }
}

/// Whether the options of `edge` can do without a ring.
fn fusible(edge: &EdgeSpec) -> Result<(), Reason> {
    let options = edge.options.unwrap_or_default();
    require(options.fusible, Reason::NonFusibleEdge)?;
    require(edge.ring == Producers::One, Reason::EdgeKind)?;
    require(options.overflow == Overflow::Block, Reason::EdgeOverflow)
}

fn require(condition: bool, otherwise: Reason) -> Result<(), Reason> {
    condition.then_some(()).ok_or(otherwise)
}
