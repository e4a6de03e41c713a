//! Joins: nodes that bring together the items of several flows that have the same key.
//!
//! The values with one key form a [`Group`], which is *open* until every branch has supplied it.
//! [`Join`] says when a group is passed to the combiner, and what limits the open ones.
//!
//! ```
//! use braidway_graph::{Graph, join::{self, Join}};
//!
//! let (report, lines) = std::sync::mpsc::channel();
//! let mut graph = Graph::builder("labels");
//! let (names, name_flow) = graph.source::<(u32, &str)>("names");
//! let (prices, price_flow) = graph.source::<(u32, f64)>("prices");
//! let branches = (join::on(name_flow, |name| name.0), join::on(price_flow, |price| price.0));
//! graph
//!     .join("label", Join::all_of(), branches, |group| {
//!         let (Some((_, name)), Some((_, price))) = group.values else {
//!             unreachable!("an incomplete group fails the join");
//!         };
//!         format!("{name} costs {price}")
//!     })
//!     .try_sink("report", move |line| report.send(line));
//! let running = graph.build()?.start()?;
//!
//! names.blocking_send((7, "tea"))?;
//! prices.blocking_send((7, 2.5))?;
//! running.stop()?;
//! assert_eq!(Vec::from_iter(lines), ["tea costs 2.5"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A tuple, an array or a `Vec` of branches takes one value from each. To pair an order with each
//! of its payments, use [`one_to_many`].
//!
//! # Values without a partner
//!
//! [`Join::all_of`] drops nothing unless it is told to. A second value for an open group fails it,
//! and so does a group that ends without every branch. [`Duplicates`] and [`Missing`] give the
//! other choices.
//!
//! # A full join
//!
//! A join reads its inputs in turn until [`Join::DEFAULT_CAPACITY`] groups are open. Then
//! [`Join::all_of`] stops reading the inputs that have supplied the oldest group, so a branch that
//! is only slow loses nothing. That group is evicted, and follows [`Missing`], only if a branch that
//! it lacks has ended, or has supplied a group that opened 32,768 or more groups later.
//!
//! A branch that sends nothing looks like a slow one. If it is starved by the input that is left
//! unread, the graph fails as [stalled](crate::Cause::Stalled); if it has a source of its own, the
//! join waits for it. Give such a join a [`Join::timeout`] or a [`Join::capacity`], and say with
//! [`Join::missing`] what becomes of the groups that these end.
//!
//! With a capacity, and in [`Join::any_of`], every input is read: a new group evicts the oldest.

mod branch;
mod branches;
mod group;
mod groups;
mod options;
mod task;

#[doc(hidden)]
pub use self::branches::OneToMany;
pub use self::{
    branch::{Branch, On, on},
    branches::{Branches, one_to_many},
    group::{Group, Reason},
    options::{Duplicates, Join, Missing},
};

use self::task::Joined;
use crate::{
    build::{Flow, GraphBuilder, Upstream},
    plan::NodeKind,
    stage::{Map, Stage},
};

impl GraphBuilder {
    /// Adds a node that groups the items of `branches` by key, and passes on what `combine` makes of
    /// each group. See the [`join`](crate::join) module.
    ///
    /// The branches must have one type of key:
    ///
    /// ```compile_fail,E0271
    /// use braidway_graph::{Graph, join::{self, Join}};
    ///
    /// let mut graph = Graph::builder("g");
    /// let (_a, numbers) = graph.source::<u32>("numbers");
    /// let (_b, letters) = graph.source::<char>("letters");
    /// let branches = (join::on(numbers, |n| *n), join::on(letters, |c| *c));
    /// graph.join("pair", Join::all_of(), branches, drop);
    /// ```
    pub fn join<B: Branches, U: Send + 'static>(
        &mut self,
        name: impl Into<String>,
        options: Join,
        branches: B,
        combine: impl FnMut(Group<B::Key, B::Values>) -> U + Send + 'static,
    ) -> Flow<U> {
        self.join_with(name, options, branches, Map::new(combine))
    }

    /// [`Self::join`] with any stage as the combiner, such as one that may fail or pass nothing on.
    pub fn join_with<B: Branches, S>(
        &mut self,
        name: impl Into<String>,
        options: Join,
        branches: B,
        combiner: S,
    ) -> Flow<S::Out>
    where
        S: Stage<Group<B::Key, B::Values>, Out: Send + 'static>,
    {
        let draft = &self.draft;
        let node = draft.node(name, NodeKind::Join);
        let mut inputs = branches::Inputs::new(draft, node);
        let blank = branches.connect(&mut inputs);
        let (inputs, share) = (inputs.into_vec(), B::share());
        if let Some((setting, problem)) = options.problem(inputs.len(), share.is_some()) {
            draft.invalid(node, setting, problem);
        }
        draft.holds(node, options.most_held(inputs.len()));
        let chain = Joined {
            node,
            options,
            inputs,
            blank,
            share,
            combiner,
        };
        draft.output(node, chain.boxed())
    }
}
