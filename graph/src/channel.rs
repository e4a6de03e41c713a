//! An edge on its own, as a channel.

use crate::{
    build::{BuildError, Flow, GraphBuilder},
    edge::Edge,
    port::{Emitter, Inlet, Outlet},
    run::Graph,
};

impl Edge {
    /// Opens this edge as a channel with any number of senders. It starts no thread.
    ///
    /// ```
    /// use braidway_graph::{Edge, Overflow};
    ///
    /// let (readings, latest) = Edge::new(2).overflow(Overflow::DropOldest).channel()?;
    /// readings.blocking_send_iter(1..=5)?;
    /// readings.close();
    /// assert_eq!(Vec::from_iter(latest), [4, 5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If an option is out of range.
    pub fn channel<T: Send + 'static>(self) -> Result<(Emitter<T>, Inlet<T>), BuildError> {
        self.open(|graph| graph.source("sender"))
    }

    /// Opens this edge as a channel with one sender, which is several times faster item by item.
    ///
    /// # Errors
    ///
    /// If an option is out of range.
    pub fn single_channel<T: Send + 'static>(self) -> Result<(Outlet<T>, Inlet<T>), BuildError> {
        self.open(|graph| graph.single_source("sender"))
    }

    fn open<H, T: Send + 'static>(
        self,
        source: impl FnOnce(&mut GraphBuilder) -> (H, Flow<T>),
    ) -> Result<(H, Inlet<T>), BuildError> {
        let mut graph = Graph::builder("channel");
        let (handle, flow) = source(&mut graph);
        let inlet = flow.edge(self).inlet("receiver");
        let running = graph.build()?.start();
        // Dropping either handle closes the edge, and there is nothing else to stop.
        (running.expect("a graph without workers needs no thread")).detach();
        Ok((handle, inlet))
    }
}
