//! Inline sources: a chain that runs on the thread that sends to it.
//!
//! The `chain` is compiled like any fused run of nodes. Its `cell` grants it to the `emitter`,
//! which calls it without a lock, and revokes it whenever the graph has need of it.

mod alarm;
mod cell;
mod chain;
mod emitter;

pub use self::emitter::{EmitError, InlineEmitter};

use std::{fmt, sync::Arc};

use self::{
    cell::{ChainCell, TimerTask},
    chain::Fused,
};
use crate::{
    build::{Compiler, Flow, GraphBuilder, Inlining, NodeId, Upstream},
    plan::NodeKind,
    port::{Push, Sender},
};

impl GraphBuilder {
    /// Adds a source with one producer, whose thread also runs every node up to the sink.
    ///
    /// No item is queued, so nothing is faster; but the sender waits for each stage.
    ///
    /// ```
    /// use braidway_graph::{Graph, Inlining};
    ///
    /// let (results, squares) = std::sync::mpsc::channel();
    /// let mut graph = Graph::builder("squares");
    /// let (mut numbers, flow) = graph.inline_source::<u32>("numbers", Inlining::WithoutWorker);
    /// flow.map("square", |n| n * n)
    ///     .try_sink("collect", move |square| results.send(square));
    /// let running = graph.build()?.start()?;
    ///
    /// numbers.emit_iter(1..=3)?;
    /// assert!(squares.try_iter().eq([1, 4, 9]));
    /// running.stop()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// This needs a chain of stages that [fuses](crate::plan#fusion) from the source to a sink,
    /// with no pin or wait strategy, in a graph that neither spreads its threads nor has a failure
    /// handler of its own. Otherwise the source sends into a ring as
    /// [`single_source`](Self::single_source) does, and the [plan](crate::plan::Plan::fallbacks) says why.
    pub fn inline_source<T: Send + 'static>(
        &mut self,
        name: impl Into<String>,
        inlining: Inlining,
    ) -> (InlineEmitter<T>, Flow<T, Inline<T>>) {
        let node = self.draft.node(name, NodeKind::Source);
        self.draft.inline(node, inlining);
        let (cell, fast_side) = ChainCell::new();
        let (ring, bind) = Sender::unbound();
        let chain = Inline {
            node,
            inlining,
            cell: Arc::clone(&cell),
            bind: Box::new(bind),
        };
        (
            InlineEmitter::new(fast_side, cell, ring),
            self.draft.output(node, chain),
        )
    }
}

/// The chain that begins at an [inline source](GraphBuilder::inline_source).
pub struct Inline<T> {
    node: NodeId,
    inlining: Inlining,
    cell: Arc<ChainCell<T>>,
    /// Gives the emitter a ring, if the plan falls back on one.
    bind: Box<dyn FnOnce(Sender<T>) + Send>,
}

impl<T: Send + 'static> Upstream for Inline<T> {
    type Item = T;

    fn fuse(self, down: impl Push<T>, compiler: &mut Compiler) {
        let source = compiler.context(self.node);
        let alarm = (self.inlining == Inlining::WithWorker).then(Arc::default);
        if let Some(alarm) = alarm.clone() {
            let cell = Arc::clone(&self.cell);
            compiler.add_task(self.node, TimerTask { cell, alarm });
        }
        let chain = Box::new(Fused::new(source.clone(), down, alarm.clone()));
        let keep_alive = compiler.add_inline(self.node, self.cell.clone());
        self.cell.install(chain, source, alarm, keep_alive);
    }

    fn feed(self, sender: Sender<T>, compiler: &mut Compiler) {
        compiler.add_single_source(sender, self.bind);
    }
}

impl<T> fmt::Debug for Inline<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inline").finish_non_exhaustive()
    }
}
