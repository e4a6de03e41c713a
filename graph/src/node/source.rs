//! Sources: where items enter. They are open from the graph's start until it is closed.

use crate::{
    build::{Boxed, Flow, GraphBuilder},
    plan::{NodeKind, ONLY_PORT},
    port::{Emitter, Outlet, Sender, Stamped},
    ring::Producers,
};

impl GraphBuilder {
    /// Adds a source that any number of threads and tasks can send to.
    pub fn source<T: Send + 'static>(&mut self, name: impl Into<String>) -> (Emitter<T>, Flow<T>) {
        let emitter = Emitter::unbound();
        let handle = emitter.clone();
        let port = Boxed::port(move |sender, compiler| {
            let (writer, open) = emitter.bind(&sender);
            compiler.add_source(writer, open);
        });
        (handle, self.source_node(name, Producers::Many, port))
    }

    /// Adds a source with one producer, which is several times faster item by item.
    pub fn single_source<T: Send + 'static>(
        &mut self,
        name: impl Into<String>,
    ) -> (Outlet<T>, Flow<T>) {
        let (handle, bind) = Sender::unbound();
        let port = Boxed::port(move |sender, compiler| compiler.add_single_source(sender, bind));
        (
            Outlet::new(handle),
            self.source_node(name, Producers::One, port),
        )
    }

    /// Adds a source like [`Self::source`] that numbers its items 0, 1, 2… in the order of its edge.
    ///
    /// A refused send uses up no stamp, so a gap means that the edge has shed or redirected an
    /// item. Senders take turns at a lock.
    pub fn stamped_source<T: Send + 'static>(
        &mut self,
        name: impl Into<String>,
    ) -> (Emitter<T>, Flow<Stamped<T>>) {
        let emitter = Emitter::unbound();
        let handle = emitter.clone();
        let port = Boxed::port(move |sender, compiler| {
            let (writer, open) = emitter.bind_stamping(&sender);
            compiler.add_source(writer, open);
        });
        (handle, self.source_node(name, Producers::Many, port))
    }

    fn source_node<T>(
        &self,
        name: impl Into<String>,
        producers: Producers,
        port: Boxed<T>,
    ) -> Flow<T> {
        let node = self.draft.node(name, NodeKind::Source);
        self.draft.named_output(node, ONLY_PORT, producers, port)
    }
}
