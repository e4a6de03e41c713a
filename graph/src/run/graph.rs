//! A graph that is built but not started.

use std::{fmt, sync::Arc};

use super::{Control, Running, StartError, Worker};
use crate::{GraphBuilder, Plan};

/// A checked graph, whose shape never changes. Dropping it closes every edge.
#[must_use = "a graph does nothing until it is started"]
pub struct Graph {
    pub(crate) running: Running,
    pub(crate) workers: Vec<Worker>,
    /// Each lets one source's handle send.
    pub(crate) openers: Vec<Box<dyn FnOnce() + Send>>,
}

impl Graph {
    /// Begins the declaration of a graph.
    pub fn builder(name: impl Into<String>) -> GraphBuilder {
        GraphBuilder::new(&name.into())
    }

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

    /// Starts a thread for each run of fused nodes, and opens the sources.
    ///
    /// # Errors
    ///
    /// If the operating system refuses a thread.
    pub fn start(self) -> Result<Running, StartError> {
        self.workers.into_iter().try_for_each(Worker::spawn)?;
        for open in self.openers {
            open();
        }
        Ok(self.running)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("plan", self.plan())
            .finish_non_exhaustive()
    }
}
