//! The states that a graph passes through.

/// Where a graph is in its life. It only moves down this list, except from quiescing to running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Built, and not started.
    #[default]
    New,
    /// Its threads are being started and placed.
    Starting,
    /// Its sources take items.
    Running,
    /// Its sources refuse items until it is resumed.
    Quiescing,
    /// Its sources are closed, and what they accepted is on its way.
    Draining,
    /// It was aborted, and a worker has yet to exit.
    Stopping,
    /// It has ended without failing. This is final.
    Stopped,
    /// It has failed, though a worker may have yet to exit. This is final.
    Failed,
}

/// Only a quiescing graph can be resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot resume a graph that is {state:?}; only a quiescing one can be resumed")]
#[non_exhaustive]
pub struct ResumeError {
    /// The state that it was in.
    pub state: State,
}
