//! An output that is yet to be connected. Each kind of node adds its own methods to it.

use std::{fmt, marker::PhantomData};

use super::{
    Boxed, Draft, Input, NodeId, Upstream,
    options::NodeOptions,
    topology::{EdgeId, PoolSpec, Topology},
};
use crate::{
    edge::{Edge, Overflow},
    placement::Affinity,
    plan::{NodeKind, ONLY_PORT},
    port::Sender,
    ring::Producers,
    slab::Pool,
    wait::Wait,
};

/// A node's output of `T`s, waiting to be led into the next node.
///
/// Connecting a flow consumes it, so it has exactly one consumer, and of the right type:
///
/// ```compile_fail,E0631
/// let mut graph = braidway_graph::Graph::builder("g");
/// let (_emitter, flow) = graph.source::<u8>("in");
/// flow.sink("out", |text: String| drop(text));
/// ```
///
/// `C` is the chain of stages that leads here. It lets the compiler fuse them into one loop, and
/// [`Self::boxed`] erases it.
#[must_use = "a flow that leads nowhere fails the build"]
pub struct Flow<T, C = Boxed<T>> {
    pub(crate) draft: Draft,
    pub(super) edge: EdgeId,
    pub(super) options: Option<Edge>,
    next: NodeOptions,
    chain: C,
    item: PhantomData<fn() -> T>,
}

impl<T, C> Flow<T, C> {
    pub(super) fn new(draft: Draft, edge: EdgeId, chain: C) -> Self {
        Self {
            draft,
            edge,
            options: None,
            next: NodeOptions::default(),
            chain,
            item: PhantomData,
        }
    }

    /// Sets the options of the edge into the next node.
    pub fn edge(mut self, mut options: Edge) -> Self {
        let earlier = self.options.unwrap_or_default().overflow;
        if matches!(earlier, Overflow::Coalesce | Overflow::Redirect) {
            options.overflow = self.sole_policy(earlier, options.overflow);
        }
        self.options = Some(options);
        self
    }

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

    /// Says that each item from here on occupies a slot of `pool`.
    ///
    /// The build then fails if the nodes downstream could hold every slot while they wait for
    /// more items, as a batch, a window or a join may.
    pub fn pool<P, A>(self, pool: &Pool<P, A>) -> Self {
        self.draft.topology().pools.push(PoolSpec {
            edge: self.edge,
            name: pool.name().to_owned(),
            capacity: pool.capacity(),
        });
        self
    }

    /// Whichever of two policies is not the default. If neither is, the build fails.
    pub(super) fn sole_policy(&self, first: Overflow, second: Overflow) -> Overflow {
        if first == Overflow::Block {
            return second;
        }
        if second != Overflow::Block {
            let problem = format!("has two overflow policies, {first:?} and {second:?}; keep one");
            // An edge's options belong to the node that it leaves.
            let Topology { nodes, edges, .. } = &mut *self.draft.topology();
            if let Some(edge) = edges.get(self.edge.0) {
                nodes[edge.from.0].refuse("output", problem);
            }
        }
        first
    }

    /// Keeps the ring into the next node, which reads it in a loop of its own.
    #[cfg(feature = "tokio")]
    pub(crate) fn unfused(mut self) -> Self {
        self.options = Some(self.options.unwrap_or_default().unfused());
        self
    }

    pub(super) fn map_chain<D>(self, wrap: impl FnOnce(C) -> D) -> Flow<T, D> {
        Flow {
            options: self.options,
            next: self.next,
            ..Flow::new(self.draft, self.edge, wrap(self.chain))
        }
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Erases the chain's type, so that the flow can be named, stored or merged with another.
    ///
    /// Stages still fuse across this point, by one dynamic call for each item.
    pub fn boxed(self) -> Flow<T> {
        self.map_chain(C::boxed)
    }

    /// Adds a node whose only input is this flow.
    pub(crate) fn lead_into(self, name: impl Into<String>, kind: NodeKind) -> (Draft, Input<C>) {
        let draft = self.draft.clone();
        let input = draft.input(draft.node(name, kind), self);
        (draft, input)
    }
}

/// Where flows begin and end.
impl Draft {
    /// Gives `node` its only output, which `chain` will drive.
    pub(crate) fn output<T, C>(&self, node: NodeId, chain: C) -> Flow<T, C> {
        self.named_output(node, ONLY_PORT, Producers::One, chain)
    }

    /// [`Self::output`] for a node with several outputs, or an output with several producers.
    pub(crate) fn named_output<T, C>(
        &self,
        node: NodeId,
        port: &str,
        producers: Producers,
        chain: C,
    ) -> Flow<T, C> {
        let edge = self.topology().add_output(node, port, producers);
        Flow::new(self.clone(), edge, chain)
    }

    /// Adds an output to `node`. Its sender is bound before any thread starts.
    pub(crate) fn port<T: Send + 'static>(&self, node: NodeId, name: &str) -> (Sender<T>, Flow<T>) {
        let (sender, bind) = Sender::unbound();
        let chain = Boxed::port(move |bound, _| bind(bound));
        (sender, self.named_output(node, name, Producers::One, chain))
    }

    /// Leads `flow` into `node`.
    pub(crate) fn input<T, C: Upstream>(&self, node: NodeId, flow: Flow<T, C>) -> Input<C> {
        let mut topology = self.topology();
        if self.is(&flow.draft) {
            topology.connect(flow.edge, node, flow.options, flow.chain.can_call());
            topology.nodes[node.0].apply(flow.next);
        } else {
            topology.nodes[node.0].has_foreign_input = true;
        }
        Input {
            chain: flow.chain,
            edge: flow.edge,
            node,
        }
    }
}

impl<T, C> fmt::Debug for Flow<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Flow")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
