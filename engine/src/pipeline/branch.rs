//! Branches: copies of the items go through stages and into sinks of their own.
//!
//! A chunk is never divided. Its items wait in its ledger while their copies take the branch, so
//! one ledger counts everything and one transaction commits it.

use super::chunk::Chunk;
use super::origin::Origin;
use super::{Complete, Pipeline};

impl<T: Clone + Send + 'static> Pipeline<T> {
    /// Sends a copy of each item down a branch, which `declare` gives its stages and sinks. The
    /// items themselves go on, whatever becomes of their copies.
    ///
    /// The copies count as added. The branch's sinks write in the transaction that ends this
    /// segment, so a branch may have branches, but no durable edge.
    ///
    /// ```
    /// # use braidway::{Pipeline, Table, pipeline::Complete};
    /// # #[derive(Clone, serde::Serialize)]
    /// # struct Order { cents: i64 }
    /// # fn store(orders: Pipeline<Order>) -> Pipeline<Order, Complete> {
    /// orders
    ///     .branch("review", |orders| {
    ///         orders
    ///             .filter("large", |order| order.cents > 1_000_000)
    ///             .write("to review", Table::named("reviews"))
    ///     })
    ///     .write("store", Table::named("orders"))
    /// # }
    /// ```
    pub fn branch<U: Send + Sync + 'static>(
        mut self,
        name: &str,
        declare: impl FnOnce(Self) -> Pipeline<U, Complete>,
    ) -> Self {
        self.plan.parts.push(name.to_owned());
        let edges = self.plan.edges.len();
        let copies = self.flow.map(name, |mut chunk: Chunk<T>| {
            chunk.ledger.account.added += chunk.items.len() as u64;
            let trunk = (chunk.items.clone(), chunk.origins.clone());
            chunk.ledger.trunks.push(Box::new(trunk));
            chunk
        });
        let Pipeline {
            mut plan,
            graph,
            flow,
            sinks,
            ..
        } = declare(Self::at(self.plan, self.graph, copies.boxed()));
        if plan.edges.len() != edges {
            plan.refuse(name, "has a durable edge; put that before the branch");
        }
        let trunk = flow.flat_map(format!("(end of {name})"), move |chunk| {
            let mut ledger = sinks.prepare(chunk)?;
            let trunk = ledger.trunks.pop().and_then(|trunk| trunk.downcast().ok());
            let (items, origins): (Vec<T>, Vec<Origin>) =
                *trunk.expect("a branch continues the pipeline that it was given");
            Some(Chunk {
                items,
                origins,
                ledger,
            })
        });
        Self::at(plan, graph, trunk.boxed())
    }
}
