//! Branches: copies of the items go through stages and into sinks of their own.
//!
//! A chunk is never divided. Its items wait in its ledger while their copies take the branch, so
//! one ledger counts everything and one transaction commits it.

use super::PartKind;
use super::chunk::Chunk;
use super::origin::Origin;
use super::replay::Pick;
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
        let tip = self.plan.tip;
        self.plan.add(PartKind::Branch, name);
        let edges = self.plan.edges.len();
        let fork = name.to_owned();
        let copies = self.flow.map(name, move |chunk| split(&fork, chunk));
        let Pipeline {
            mut plan,
            graph,
            flow,
            sinks,
            ..
        } = declare(Self::at(self.plan, self.graph, copies.boxed()));
        plan.tip = tip;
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

/// Leaves the items in the ledger, and returns their copies. A retried reject goes only the way
/// that it went before.
fn split<T: Clone + Send + 'static>(name: &str, chunk: Chunk<T>) -> Chunk<T> {
    const TRUNK: usize = 0;
    const COPY: usize = 1;
    let Chunk {
        items,
        origins,
        mut ledger,
    } = chunk;
    let way = || {
        (
            Vec::with_capacity(items.len()),
            Vec::with_capacity(items.len()),
        )
    };
    let mut ways: [(Vec<T>, Vec<Origin>); 2] = [way(), way()];
    for (item, origin) in items.into_iter().zip(origins) {
        let wanted = ledger.lineage.wanted(origin, name);
        let mut send = |way: usize, item| {
            ways[way].0.push(item);
            ways[way]
                .1
                .push(ledger.lineage.fork(origin, name, Pick { nth: way, of: 2 }));
        };
        match wanted {
            Some(way) => send(way.nth.min(COPY), item),
            None => {
                send(COPY, item.clone());
                send(TRUNK, item);
                ledger.account.added += 1;
            }
        }
    }
    let [trunk, (items, origins)] = ways;
    ledger.output.pass(name, items.len());
    ledger.trunks.push(Box::new(trunk));
    Chunk {
        items,
        origins,
        ledger,
    }
}
