//! Merge: several flows into one ring.

use crate::{
    build::{Boxed, Draft, Flow, GraphBuilder, Upstream},
    plan::{NodeKind, ONLY_PORT},
    ring::Producers,
};

impl GraphBuilder {
    /// Leads two or more flows into one. Use [`Flow::boxed`] to give them one type.
    ///
    /// A merge has no thread and no queue of its own: the producers all send into the edge after
    /// it, so set that edge's options on the merged flow. Each producer's items keep their order.
    /// The edge closes when the last producer has.
    pub fn merge<T: Send + 'static, C: Upstream<Item = T>>(
        &mut self,
        name: impl Into<String>,
        flows: impl IntoIterator<Item = Flow<T, C>>,
    ) -> Flow<T> {
        self.draft.merge(name, flows)
    }
}

impl Draft {
    pub(crate) fn merge<T: Send + 'static, C: Upstream<Item = T>>(
        &self,
        name: impl Into<String>,
        flows: impl IntoIterator<Item = Flow<T, C>>,
    ) -> Flow<T> {
        let node = self.node(name, NodeKind::Merge);
        let inputs: Vec<_> = flows
            .into_iter()
            .map(|flow| self.input(node, flow))
            .collect();
        let port = Boxed::port(move |sender, compiler| {
            for input in inputs {
                let sender = sender.fork(compiler.producer(input.edge));
                input.chain.feed(sender, compiler);
            }
        });
        self.named_output(node, ONLY_PORT, Producers::Many, port)
    }
}
