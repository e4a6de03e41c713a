//! Branches: copies of the items go through stages and into sinks of their own.
//!
//! A chunk is never divided. Its items wait in it while their copies take the branch, so
//! all are accounted for together, and one transaction commits them.

use super::{Complete, Pipeline};
use crate::pipeline::PartKind;
use crate::pipeline::plan::Step;
use crate::pipeline::process::Chunk;

impl<T: Clone + Send + 'static> Pipeline<T> {
    /// Sends a copy of each item down a branch, which `declare` gives its stages and sinks. The
    /// items themselves go on, whatever becomes of their copies.
    ///
    /// The copies count as added. The branch's sinks write in the transaction that ends this
    /// segment, so a branch may have branches, but a durable edge only after a keyed stage.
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
        self,
        name: &str,
        declare: impl FnOnce(Self) -> Pipeline<U, Complete>,
    ) -> Self {
        self.fork(name, Chunk::branch::<T>, declare)
    }
}

impl<T: Send + 'static> Pipeline<T> {
    /// Adds a branch of items `B`, which `divide` sets apart from the items `V` that go on.
    pub(super) fn fork<B: Send + 'static, U: Send + Sync + 'static, V: Send + 'static>(
        mut self,
        name: &str,
        divide: fn(&mut Chunk, &str),
        declare: impl FnOnce(Pipeline<B>) -> Pipeline<U, Complete>,
    ) -> Pipeline<V> {
        let tip = self.plan.tip;
        self.plan.add(PartKind::Branch, name);
        let (segment, fork) = (self.plan.current, name.to_owned());
        self.plan.push(Step::Stage(Box::new(move |chunk| {
            divide(chunk, &fork);
            Ok(())
        })));
        let mut plan = declare(Pipeline::at(self.plan)).close();
        (plan.tip, plan.current) = (tip, segment);
        if plan.segment(segment).next.is_some() {
            plan.refuse(name, "has a durable edge; put that before the branch");
        }
        Pipeline::at(plan)
    }
}
