//! Copies of one stage, each on a thread of its own.
//!
//! A router deals the items to the copies. Without order, their outputs are merged. With order, the
//! router deals strictly in turn, and `ordered` reads the outputs in the same turns.

mod ordered;

use crate::{
    build::{Flow, NodeId, Upstream},
    edge::Edge,
    node::Then,
    plan::NodeKind,
    port::FirstWithRoom,
    route::Router,
    stage::{Map, Stage},
};

/// The options of [`Flow::parallel`]. A number converts into that many copies, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Parallel {
    copies: usize,
    ordered: bool,
    capacity: usize,
}

impl Parallel {
    /// From 1 to [`MAX_BRANCHES`](crate::route::MAX_BRANCHES) copies, whose outputs keep the order of
    /// their inputs. A slow item therefore holds up those after it.
    pub const fn new(copies: usize) -> Self {
        Self {
            copies,
            ordered: true,
            capacity: 256,
        }
    }

    /// Passes outputs on as they are made, and deals past a copy whose edge is full.
    pub const fn unordered(mut self) -> Self {
        self.ordered = false;
        self
    }

    /// Sets the capacity of the edge into each copy and, if order is kept, of the edge out of it.
    /// It must be a power of two. The default is 256; with few, slow items a smaller one shares the
    /// work more evenly.
    pub const fn capacity(mut self, capacity: usize) -> Self {
        self.capacity = capacity;
        self
    }
}

impl From<usize> for Parallel {
    fn from(copies: usize) -> Self {
        Self::new(copies)
    }
}

impl<T: Send + 'static, C: Upstream<Item = T>> Flow<T, C> {
    /// Shares the items among clones of `stage`, each on a thread of its own.
    ///
    /// A copy may make any number of outputs of an item. Copies share no state, and any item may go
    /// to any of them; for state by key, use [`Self::partition`]. If order is kept, what the copies
    /// hand over in [`Stage::finish`] comes last, and what their timers make waits for no turn.
    ///
    /// A failure is reported under `name`. In the plan and the account, `name` deals the items,
    /// `name[0]` and so on are the copies, and `name[out]` gathers their outputs. A single copy is
    /// an ordinary stage.
    pub fn parallel<S>(
        self,
        name: impl Into<String>,
        options: impl Into<Parallel>,
        stage: S,
    ) -> Flow<S::Out>
    where
        S: Stage<T, Out: Send + 'static> + Clone,
    {
        let (name, options) = (name.into(), options.into());
        if options.copies == 1 {
            return self.stage(name, stage).boxed();
        }
        let router = Router::new(self, &name, NodeKind::Dispatch);
        let draft = router.draft.clone();
        let copies = Copies {
            name: name.trim(),
            owner: router.node,
            edge: Edge::new(options.capacity),
        };
        let gather = format!("{}[out]", copies.name);
        if options.ordered {
            let branches = router.in_turn("copy count", options.copies);
            let branches = copies.run(branches, ordered::Marked(stage));
            ordered::gather(&draft, gather, branches, copies.edge)
        } else {
            let (senders, branches) = router.branches("copy count", options.copies);
            router.run(|node| FirstWithRoom::new(senders, node));
            draft.merge(gather, copies.run(branches, stage))
        }
    }

    /// [`Self::map`] on several threads. See [`Self::parallel`].
    ///
    /// ```
    /// let (report, squares) = std::sync::mpsc::channel();
    /// let mut graph = braidway_graph::Graph::builder("squares");
    /// let (numbers, flow) = graph.source::<u32>("numbers");
    /// flow.map_parallel("square", 4, |n| n * n)
    ///     .try_sink("report", move |square| report.send(square));
    /// let running = graph.build()?.start()?;
    ///
    /// (1..=5).try_for_each(|n| numbers.blocking_send(n).map(drop))?;
    /// running.stop()?;
    /// assert_eq!(Vec::from_iter(squares), [1, 4, 9, 16, 25]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn map_parallel<U: Send + 'static>(
        self,
        name: impl Into<String>,
        options: impl Into<Parallel>,
        convert: impl FnMut(T) -> U + Clone + Send + 'static,
    ) -> Flow<U> {
        self.parallel(name, options, Map::new(convert))
    }
}

/// What the copies of a stage have in common.
#[derive(Clone, Copy)]
struct Copies<'a> {
    name: &'a str,
    /// The node that their failures are reported under.
    owner: NodeId,
    edge: Edge,
}

impl Copies<'_> {
    /// Leads each branch through a clone of `stage`.
    fn run<T: Send + 'static, S: Stage<T, Out: Send + 'static> + Clone>(
        self,
        branches: Vec<Flow<T>>,
        stage: S,
    ) -> Vec<Flow<S::Out>> {
        let copies = branches.into_iter().enumerate().map(|(n, branch)| {
            let name = format!("{}[{n}]", self.name);
            let (draft, input) = branch.edge(self.edge).lead_into(name, NodeKind::Stage);
            let node = input.node;
            let copy = Then::new(input, stage.clone()).blaming(self.owner);
            draft.output(node, copy.boxed())
        });
        copies.collect()
    }
}
