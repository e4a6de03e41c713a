//! A map that sets its errors aside.

use super::{Port, Router};
use crate::{
    build::{Flow, Upstream},
    control::{Halt, NodeContext},
    metrics::Counter,
    plan::{NodeKind, ONLY_PORT},
    port::Push,
};

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Adds a node that applies `convert`, and returns the flows of its results and of its rejects.
    ///
    /// An `Err` goes to the rejects, is counted in [`Counter::Rejects`], and fails nothing. Put the
    /// item in the error to keep it. For an error that should fail the graph, use
    /// [`stage::TryMap`](crate::stage::TryMap).
    ///
    /// ```
    /// let mut graph = braidway_graph::Graph::builder("parse");
    /// let (lines, flow) = graph.source::<&str>("lines");
    /// let (numbers, rejects) = flow.try_map("parse", |line| line.parse::<u8>().or(Err(line)));
    /// numbers.sink("numbers", |number| assert_eq!(number, 7));
    /// rejects.sink("rejects", |line| assert_eq!(line, "seven"));
    /// let running = graph.build()?.start()?;
    ///
    /// lines.blocking_send("seven")?;
    /// lines.blocking_send("7")?;
    /// running.stop()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_map<U: Send + 'static, E: Send + 'static>(
        self,
        name: impl Into<String>,
        convert: impl FnMut(T) -> Result<U, E> + Send + 'static,
    ) -> (Flow<U>, Flow<E>) {
        let router = Router::new(self, name, NodeKind::Dispatch);
        let (results, result_flow) = router.port(ONLY_PORT);
        let (rejects, reject_flow) = router.port("rejects");
        router.run(|node| Sorter {
            convert,
            results: node.counted(results),
            rejects: node.counted(rejects),
            node,
        });
        (result_flow, reject_flow)
    }
}

struct Sorter<F, U: Send + 'static, E: Send + 'static> {
    convert: F,
    results: Port<U>,
    rejects: Port<E>,
    node: NodeContext,
}

impl<T, F, U: Send + 'static, E: Send + 'static> Push<T> for Sorter<F, U, E>
where
    F: FnMut(T) -> Result<U, E> + Send + 'static,
{
    #[inline]
    fn push(&mut self, item: T) -> Result<(), Halt> {
        match self.node.guard_item(|| (self.convert)(item))? {
            Ok(result) => self.results.push(result),
            Err(reject) => {
                self.node.count(Counter::Rejects, 1);
                self.rejects.push(reject)
            }
        }
    }
}
