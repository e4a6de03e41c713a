use braidway_actors::Execution;

use crate::builder::QueueOptions;
use crate::periodic::PeriodicJobs;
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
    pub(crate) periodic: PeriodicJobs,
}

impl Running {
    pub(crate) fn new(engine: Engine, execution: Execution, periodic: PeriodicJobs) -> Self {
        Self {
            engine,
            execution,
            periodic,
        }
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

    /// Begins to work another queue, until this start ends. It takes what
    /// [`Builder::queue`](crate::Builder::queue) does, and fails if the queue is worked already or
    /// the engine is stopping.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the queue may or may not have been added.
    pub async fn add_queue(
        &self,
        name: impl Into<String>,
        workers: impl Into<QueueOptions>,
    ) -> Result<(), Error> {
        let (config, name, options) = (self.engine.config(), name.into(), workers.into());
        let what = format!("the queue `{name}`");
        let queue = options.check(name, config.workers.kinds(), config.poll_interval)?;
        if self.execution.is_stopping() {
            let problem = "cannot be added once the engine is stopping; start the engine again";
            return Err(Error::invalid(what, problem));
        }
        if !self.execution.add_queue(queue).await? {
            let problem = "is worked already; to change its options, remove it first";
            return Err(Error::invalid(what, problem));
        }
        Ok(())
    }

    /// Stops claiming from a queue, and waits for its attempts to end, so one of those must not
    /// wait for this. The queue's other jobs stay where they are. Fails if it is not being worked.
    ///
    /// # Cancel safety
    ///
    /// The queue is removed when the future is first polled. Dropping it leaves the attempts running.
    pub async fn remove_queue(&self, name: &str) -> Result<(), Error> {
        if !self.execution.remove_queue(name).await {
            let problem = "is not one that this engine works";
            return Err(Error::invalid(format!("the queue `{name}`"), problem));
        }
        Ok(())
    }

    /// Whether the engine is receiving notifications. If not, it polls, and keeps trying to listen
    /// unless it is [poll-only](crate::Builder::poll_only). A connection that dies without a word
    /// is noticed within 10 s.
    pub fn is_listening(&self) -> bool {
        self.execution.is_listening()
    }

    /// Asks whichever engine leads, this one or another, to resign. It does not wait for that.
    /// Another engine hears this only if it is [listening](Self::is_listening).
    pub async fn request_resign(&self) -> Result<(), Error> {
        Ok(self.execution.request_resign().await?)
    }

    /// Waits until the engine has been stopped, or has failed.
    pub async fn stopped(&self) -> Result<(), Error> {
        Ok(self.execution.ended().await?)
    }
}
