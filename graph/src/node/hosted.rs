//! Hosted nodes: the graph supplies the edges, and someone else the thread.

use std::fmt;

use crate::{
    build::{Boxed, Draft, Flow, GraphBuilder, NodeId, Upstream},
    plan::NodeKind,
    port::{Emitter, Inlet, Outlet, Receiver},
    ring::Producers,
    run::{Body, Host},
    stage::StageError,
};

/// Declares the ports of a node that a task, an actor or a thread of yours drives.
///
/// It may have any number of inputs and outputs. Closing the graph does not close the outputs:
/// drop them once the inputs have ended, so that the nodes downstream can drain in turn.
///
/// ```
/// let mut graph = braidway_graph::Graph::builder("letters");
/// let (letters, flow) = graph.source("in");
/// let mut inlet = graph.hosted("reader").input(flow);
/// let running = graph.build()?.start()?;
///
/// letters.try_send('a')?;
/// running.close();
/// assert_eq!(inlet.blocking_recv(), Some('a'));
/// assert_eq!(inlet.blocking_recv(), None);
/// running.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Hosted {
    draft: Draft,
    node: NodeId,
}

impl GraphBuilder {
    /// Adds a node for which the graph starts no thread.
    pub fn hosted(&mut self, name: impl Into<String>) -> Hosted {
        Hosted {
            node: self.draft.node(name, NodeKind::Hosted),
            draft: self.draft.clone(),
        }
    }
}

impl Hosted {
    /// Leads `flow` into this node.
    pub fn input<T: Send + 'static>(&mut self, flow: Flow<T, impl Upstream<Item = T>>) -> Inlet<T> {
        let (node, input) = (self.node, self.draft.input(self.node, flow));
        let (handle, bind) = Receiver::unbound();
        self.draft.defer(move |compiler| {
            bind(input.receiver(compiler), compiler.hosted_input(node));
        });
        Inlet::new(handle)
    }

    /// Adds an output with one producer. It closes when the outlet is dropped.
    pub fn output<T: Send + 'static>(&mut self, port: impl Into<String>) -> (Outlet<T>, Flow<T>) {
        let (sender, flow) = self.draft.port(self.node, &port.into());
        (Outlet::new(sender), flow)
    }

    /// Adds an output that the node's tasks can share. It closes when the last emitter is dropped.
    pub fn shared_output<T: Send + 'static>(
        &mut self,
        port: impl Into<String>,
    ) -> (Emitter<T>, Flow<T>) {
        let emitter = Emitter::unbound();
        let handle = emitter.clone();
        let chain = Boxed::port(move |sender, _| {
            let (_writer, open) = emitter.bind(&sender);
            open();
        });
        (
            handle,
            self.draft
                .named_output(self.node, &port.into(), Producers::Many, chain),
        )
    }

    /// Has the graph's start call `body` once, on a thread of the node's own.
    ///
    /// The graph does not end before it has returned, and its error or panic fails the node. What it
    /// captures is dropped after that is on record, so let it keep the node's outlets.
    #[doc(hidden)]
    pub fn run(self, body: impl FnMut(&Host) -> Result<(), StageError> + Send + 'static) {
        let id = self.node;
        self.draft.give_thread(id);
        self.draft.defer(move |compiler| {
            let node = compiler.context(id);
            compiler.add_task(id, Body { node, body });
        });
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Ends the flow in a hosted node that you read yourself: as a `Stream`, in a `for` loop, or by
    /// the methods of [`Inlet`].
    pub fn inlet(self, name: impl Into<String>) -> Inlet<T> {
        let draft = self.draft.clone();
        let node = draft.node(name, NodeKind::Hosted);
        Hosted { draft, node }.input(self)
    }
}

impl fmt::Debug for Hosted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosted").finish_non_exhaustive()
    }
}
