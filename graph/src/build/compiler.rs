//! Carrying out a plan: the services that nodes use to turn themselves into rings and workers.

use std::{fmt, sync::Arc};

use super::{
    NodeId,
    topology::{EdgeId, Topology},
};
use crate::{
    control::{
        Control, InlineSource, KeepAlive, NodeContext, NodeState, Role, Settings, WiredEdge,
        WiredNode, Wiring,
    },
    edge::{EdgeState, Writer},
    metrics::{EdgeMeter, Switches, WorkerMeter},
    plan::{Plan, Transport},
    port::{Receiver, Sender},
    run::{Graph, Task, Worker},
    wait::Wait,
};

/// A graph under construction.
pub struct Compiler {
    graph: Graph,
    /// For each node, how a thread that begins there waits.
    waits: Vec<Wait>,
}

impl Compiler {
    pub(super) fn new(plan: Plan, topology: &Topology, settings: Settings) -> Self {
        let wiring = wire(&plan, topology, settings.switches);
        let waits = topology.nodes.iter().map(|node| node.options.wait);
        Self {
            graph: Graph::new(Control::new(plan, wiring, settings)),
            waits: waits.map(Option::unwrap_or_default).collect(),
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

    /// Makes the ring of `edge`.
    pub(crate) fn open<T>(&self, edge: EdgeId) -> (Sender<T>, Receiver<T>) {
        Sender::open(self.state(edge), self.producer(edge))
    }

    pub(super) fn state(&self, edge: EdgeId) -> &Arc<EdgeState> {
        let state = self.control().wiring.edges[edge.0].state.as_ref();
        state.expect("the plan gave this edge a ring")
    }

    /// The context of the node that `edge` leaves.
    pub(crate) fn producer(&self, edge: EdgeId) -> NodeContext {
        self.context(NodeId(self.control().wiring.edges[edge.0].from))
    }

    pub(crate) fn context(&self, node: NodeId) -> NodeContext {
        NodeContext::new(Arc::clone(self.control()), node.0)
    }

    /// The context of `node`, whose failures are reported under the name of `whole`.
    pub(crate) fn part_of(&self, node: NodeId, whole: NodeId) -> NodeContext {
        self.context(node).blaming(whole.0)
    }

    /// Keeps the graph from finishing while a hosted node has an input to read.
    pub(crate) fn hosted_input(&self, node: NodeId) -> KeepAlive {
        self.control().enter(Role::HostedInput(node.0))
    }

    /// Adds a thread, named after `node`, that runs `task`.
    pub(crate) fn add_task(&mut self, node: NodeId, task: impl Task) {
        let worker = Worker::new(self.context(node), self.waits[node.0], task);
        self.graph.workers.push(worker);
    }

    /// Adds an inline source, which keeps the graph from ending until it drops the result.
    pub(crate) fn add_inline(&mut self, node: NodeId, source: Arc<dyn InlineSource>) -> KeepAlive {
        self.control().add_inline(&source);
        // Its emitter may be gone already, and the chain must still end once the graph starts.
        self.graph.openers.push(Box::new(move || drop(source)));
        self.control().enter(Role::Inline(node.0))
    }

    /// Adds a source. Starting the graph calls `open`, and closing it closes `writer`.
    pub(crate) fn add_source(&mut self, writer: Arc<Writer>, open: impl FnOnce() + Send + 'static) {
        self.control().add_source(writer);
        self.graph.openers.push(Box::new(open));
    }

    /// Adds a source with one producer. Starting the graph gives `sender` to `bind`.
    pub(crate) fn add_single_source<T: Send + 'static>(
        &mut self,
        sender: Sender<T>,
        bind: impl FnOnce(Sender<T>) + Send + 'static,
    ) {
        let writer = Arc::clone(sender.writer().expect("the compiler's senders are bound"));
        self.add_source(writer, move || bind(sender));
    }
}

fn wire(plan: &Plan, topology: &Topology, switches: Switches) -> Wiring {
    let nodes = topology.nodes.iter().map(|node| WiredNode {
        name: node.name.clone(),
        kind: node.kind,
        inputs: Vec::new(),
        outputs: Vec::new(),
        state: NodeState::default(),
        meter: WorkerMeter::new(switches),
    });
    let (mut nodes, mut edges) = (Vec::from_iter(nodes), Vec::new());
    for (planned, spec) in plan.edges.iter().zip(&topology.edges) {
        let (from, to) = (spec.from.0, spec.end().0);
        nodes[from].outputs.push(edges.len());
        nodes[to].inputs.push(edges.len());
        let state = || Arc::new(EdgeState::new(spec.options.unwrap_or_default(), spec.ring));
        let state = planned.transport.has_ring().then(state);
        let names = [&*plan.graph, &planned.from, &planned.to];
        edges.push(WiredEdge {
            from,
            port: spec.port.clone(),
            to,
            capacity: planned.capacity,
            meter: EdgeMeter::new(state.as_deref(), names, switches),
            state,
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
