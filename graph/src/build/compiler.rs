//! Carrying out a plan: the services that nodes use to turn themselves into rings and workers.

use std::{fmt, sync::Arc};

use super::{EdgeId, NodeId, NodeOptions, Topology};
use crate::{
    Graph,
    edge::{Claim, EdgeState, Receiver, Sender},
    inline::InlineControl,
    plan::{Plan, Transport},
    run::{
        Control, NodeContext, Presence, Role, Settings, Task, WiredEdge, WiredNode, Wiring, Worker,
    },
};

/// A graph under construction.
pub struct Compiler {
    graph: Graph,
    options: Vec<NodeOptions>,
}

impl Compiler {
    pub(super) fn new(plan: Plan, topology: &Topology, settings: Settings) -> Self {
        let wiring = wire(&plan, topology);
        let nodes = plan.nodes.iter().zip(&topology.nodes);
        let options = nodes
            .map(|(planned, spec)| NodeOptions {
                pin: planned.pin.clone(),
                wait: spec.options.wait,
            })
            .collect();
        Self {
            graph: Graph::new(Control::new(plan, wiring, settings)),
            options,
        }
    }

    pub(super) fn finish(self) -> Graph {
        self.graph
    }

    fn control(&self) -> &Arc<Control> {
        self.graph.running.control()
    }

    pub(super) fn is_fused(&self, edge: EdgeId) -> bool {
        let transport = self.control().plan.edges[edge.0].transport;
        matches!(transport, Transport::Fused | Transport::Inline)
    }

    /// What is asked of the thread that begins at `node`, by that node or by a sink fused into it.
    pub(crate) fn options(&self, node: NodeId) -> &NodeOptions {
        &self.options[node.0]
    }

    /// Makes the ring of `edge`.
    pub(crate) fn open<T>(&self, edge: EdgeId) -> (Sender<T>, Receiver<T>) {
        Sender::open(self.state(edge), self.producer(edge))
    }

    pub(super) fn state(&self, edge: EdgeId) -> &Arc<EdgeState> {
        let state = self.control().wiring.edges[edge.0].ring.as_ref();
        state.expect("the plan gave this edge a ring")
    }

    /// The context of the node that `edge` leaves.
    pub(crate) fn producer(&self, edge: EdgeId) -> NodeContext {
        self.context(NodeId(self.control().wiring.edges[edge.0].from))
    }

    pub(crate) fn context(&self, node: NodeId) -> NodeContext {
        NodeContext::new(Arc::clone(self.control()), node.0)
    }

    /// Keeps the graph from finishing while a hosted node has an input to read.
    pub(crate) fn hosted_input(&self, node: NodeId) -> Presence {
        self.control().enter(Role::HostedInput(node.0))
    }

    /// Adds a thread, named after `node`, that runs `task`.
    pub(crate) fn add_task(&mut self, node: NodeId, task: impl Task) {
        let worker = Worker::new(self.context(node), self.options(node), task);
        self.graph.workers.push(worker);
    }

    /// Adds an inline source, which keeps the graph from ending until it drops the result.
    pub(crate) fn add_inline(&mut self, node: NodeId, source: Arc<dyn InlineControl>) -> Presence {
        self.control().add_inline(&source);
        // Its emitter may be gone already, and the chain must still end once the graph starts.
        self.graph.openers.push(Box::new(move || drop(source)));
        self.control().enter(Role::Inline(node.0))
    }

    /// Adds a source. Starting the graph calls `open`, and closing it releases `claim`.
    pub(crate) fn add_source(&mut self, claim: Arc<Claim>, open: impl FnOnce() + Send + 'static) {
        self.control().add_source(claim);
        self.graph.openers.push(Box::new(open));
    }
}

fn wire(plan: &Plan, topology: &Topology) -> Wiring {
    let nodes = topology.nodes.iter().map(|node| WiredNode {
        name: node.name.clone(),
        kind: node.kind,
        inputs: Vec::new(),
        outputs: Vec::new(),
    });
    let (mut nodes, mut edges) = (Vec::from_iter(nodes), Vec::new());
    for (planned, spec) in plan.edges.iter().zip(&topology.edges) {
        let (from, to) = (spec.from.0, spec.to.expect("every output is connected").0);
        nodes[from].outputs.push(edges.len());
        nodes[to].inputs.push(edges.len());
        let state = || Arc::new(EdgeState::new(spec.options.unwrap_or_default(), spec.ring));
        edges.push(WiredEdge {
            from,
            port: spec.port.clone(),
            to,
            capacity: planned.capacity,
            ring: planned.transport.has_ring().then(state),
        });
    }
    Wiring {
        graph: plan.graph.clone(),
        nodes,
        edges,
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiler").finish_non_exhaustive()
    }
}
