use braidway_actors::Execution;
use braidway_store::{Access, Notification};

use crate::{Engine, Error};

/// One start of an [`Engine`]. Dropping it begins a graceful stop.
///
/// Each of its waits is cancel safe: dropping one, as `tokio::time::timeout` does, leaves the stop
/// going on, and calling again waits on.
#[derive(Debug)]
#[must_use = "dropping this stops the engine"]
pub struct Running {
    pub(crate) engine: Engine,
    pub(crate) execution: Execution,
}

impl Running {
    pub(crate) fn new(engine: Engine, execution: Execution) -> Self {
        Self { engine, execution }
    }

    /// Stops claiming jobs, and waits until the attempts under way have ended and are stored.
    pub async fn stop(&self) -> Result<(), Error> {
        self.execution.stop();
        self.stopped().await
    }

    /// Like [`Self::stop`], but fires [`cancelled`](crate::job::Attempt::cancelled) for the attempts
    /// under way, and drops those that are still running 10 s later.
    pub async fn stop_and_cancel(&self) -> Result<(), Error> {
        self.execution.cancel();
        self.stopped().await
    }

    /// Asks whichever engine leads, this one or another, to resign. It does not wait for that.
    pub async fn request_resign(&self) -> Result<(), Error> {
        let mut session = self.engine.store().session(Access::Write).await?;
        Ok(session.notify(&[Notification::RequestResign]).await?)
    }

    /// Waits until the engine has been stopped, or has failed.
    pub async fn stopped(&self) -> Result<(), Error> {
        Ok(self.execution.ended().await?)
    }
}
