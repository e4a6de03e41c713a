//! One call to `run` or `serve`.

use std::sync::Arc;

use braidway_store::Account;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::CrashCounter;
use crate::Engine;
use crate::pipeline::plan::Plan;
use crate::pipeline::stop::InFlight;

/// What a call has for all the runs that it works on.
pub(in crate::pipeline) struct Call {
    pub(in crate::pipeline) engine: Engine,
    pub(in crate::pipeline) plan: Plan,
    /// How many chunks it takes off each edge at once, if the user has said.
    pub(in crate::pipeline) workers: Option<usize>,
    /// The most bytes of state that it keeps in memory for each keyed stage.
    pub(in crate::pipeline) state_cache: usize,
    pub(in crate::pipeline) until_idle: bool,
    pub(in crate::pipeline) crash: CrashCounter,
    pub(in crate::pipeline) in_flight: InFlight,
    /// The sum of its commits.
    pub(in crate::pipeline) committed: Arc<Mutex<Account>>,
    /// Once this is cancelled, no task takes more input.
    pub(in crate::pipeline) stopping: CancellationToken,
}

impl Call {
    /// How many chunks it takes at once off the edge before `segment`.
    pub(super) fn share(&self, segment: u32) -> usize {
        self.workers.unwrap_or_else(|| self.plan.share(segment))
    }
}
