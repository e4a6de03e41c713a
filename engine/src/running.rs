use braidway_actors::Execution;

use crate::Error;

/// One start of an [`Engine`](crate::Engine). Dropping it begins a graceful stop.
///
/// Each of its waits is cancel safe: dropping one, as `tokio::time::timeout` does, leaves the stop
/// going on, and calling again waits on.
#[derive(Debug)]
#[must_use = "dropping this stops the engine"]
pub struct Running(Execution);

impl Running {
    pub(crate) fn new(execution: Execution) -> Self {
        Self(execution)
    }

    /// Stops claiming jobs, and waits until the attempts under way have ended and are stored.
    pub async fn stop(&self) -> Result<(), Error> {
        self.0.stop();
        self.stopped().await
    }

    /// Like [`Self::stop`], but fires [`Job::cancelled`](crate::Job::cancelled) for the attempts
    /// under way, and drops those that are still running 10 s later.
    pub async fn stop_and_cancel(&self) -> Result<(), Error> {
        self.0.cancel();
        self.stopped().await
    }

    /// Waits until the engine has been stopped, or has failed.
    pub async fn stopped(&self) -> Result<(), Error> {
        Ok(self.0.ended().await?)
    }
}
