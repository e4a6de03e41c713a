//! A graph that is built but not started.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, mpsc},
    thread,
};

use super::{Monitor, Running, Worker, stall};
use crate::{
    control::{Control, trace},
    placement::{self, Placed},
    plan::Plan,
    report::{StartError, State},
};

/// A checked graph, whose shape never changes. Dropping it stops it, and closes every edge.
#[must_use = "a graph does nothing until it is started"]
pub struct Graph {
    pub(crate) running: Running,
    pub(crate) workers: Vec<Worker>,
    /// Each lets one source's handle send.
    pub(crate) openers: Vec<Box<dyn FnOnce() + Send>>,
}

impl Graph {
    pub(crate) fn new(control: Arc<Control>) -> Self {
        Self {
            running: Running::new(control),
            workers: Vec::new(),
            openers: Vec::new(),
        }
    }

    /// How the graph will run.
    pub fn plan(&self) -> &Plan {
        self.running.plan()
    }

    /// A handle that observes the graph, and may outlive it.
    pub fn monitor(&self) -> Monitor {
        self.running.monitor()
    }

    /// Starts a thread for each run of fused nodes, waits until all are placed, and opens the
    /// sources. A graph starts once:
    ///
    /// ```compile_fail,E0382
    /// # fn twice(graph: braidway_graph::Graph) {
    /// let first = graph.start();
    /// let second = graph.start();
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the operating system refuses a thread, or a [strict](crate::Placement::strict) placement
    /// cannot be met.
    pub fn start(self) -> Result<Running, StartError> {
        let control = self.running.control();
        control
            .shift(&[State::New], State::Starting)
            .expect("only its start changes a new graph");
        let placed = spawn(control, self.workers)?;
        let placed = control.placement.get_or_init(|| placed);
        for Placed { node, message, .. } in placed {
            trace!(control, DEBUG, node, outcome = message, "node placed");
        }
        let unmet = placed.iter().find(|placed| placed.is_unmet());
        if let Some(Placed { node, message, .. }) = unmet.cloned()
            && control.settings.placement.strict
        {
            return Err(StartError::Placement { node, message });
        }
        if let Some(node) = stall::risk(control) {
            let watched = Arc::clone(control);
            let watcher = thread::Builder::new().name("stall watch".to_owned());
            (watcher.spawn(move || stall::watch(&watched))).map_err(refused(control, node))?;
        }
        trace!(control, INFO, "graph started");
        // A hosted node's items may have failed the graph already, and the caller will find that.
        let _ = control.shift(&[State::Starting], State::Running);
        for open in self.openers {
            open();
        }
        Ok(self.running)
    }
}

/// Starts the workers, and returns the placement of each node that they run.
fn spawn(control: &Control, mut workers: Vec<Worker>) -> Result<Vec<Placed>, StartError> {
    workers.sort_by_key(|worker| worker.node.index);
    if control.settings.placement.spread {
        let unpinned = workers.iter_mut().filter(|worker| worker.pin.is_none());
        for (turn, worker) in unpinned.enumerate() {
            worker.pin = Some(placement::spread(turn));
        }
    }
    let (report, reports) = mpsc::channel();
    for worker in workers {
        let refused = refused(control, worker.node.index);
        worker.spawn(report.clone()).map_err(refused)?;
    }
    drop(report);
    let threads = BTreeMap::from_iter(reports);
    let nodes = control.wiring.nodes.iter().enumerate();
    let placed = nodes.filter_map(|(index, node)| {
        Some(Placed {
            node: node.name.clone(),
            ..threads.get(&control.wiring.head(index))?.clone()
        })
    });
    Ok(placed.collect())
}

fn refused(control: &Control, node: usize) -> impl FnOnce(std::io::Error) -> StartError {
    move |cause| {
        control.abort();
        let node = control.wiring.nodes[node].name.clone();
        StartError::Thread { node, cause }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("plan", self.plan())
            .finish_non_exhaustive()
    }
}
