//! Starting and stopping an engine's work on jobs.

use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{Execution, Handler, Settings, Subscribers};
use braidway_store::Access;
use tokio::time::{sleep, timeout};

use crate::dispatch::Dispatch;
use crate::job::Workers;
use crate::maintenance::Maintenance;
use crate::periodic::{InitialJobs, PeriodicJobs};
use crate::queue::{InitialQueues, Polling, QueueOptions};
use crate::telemetry::Health;
use crate::{DatabaseError, Engine, Error, ExecutionError, Outstanding};

/// How long a stop waits for transactions once the attempts are stored, unless it has a deadline.
const TRANSACTIONS: Duration = Duration::from_secs(30);

/// How often a stop logs what it is waiting for.
const REMINDER: Duration = Duration::from_secs(10);

/// One start of an [`Engine`]. Dropping it begins a graceful stop.
///
/// Each of its waits is cancel safe: dropping one, as `tokio::time::timeout` does, leaves the stop
/// going on, and calling again waits on.
#[derive(Debug)]
#[must_use = "dropping this stops the engine"]
pub struct Running {
    engine: Engine,
    execution: Execution,
    periodic: PeriodicJobs,
}

impl Engine {
    /// Recovers the jobs of dead processes, and begins to work jobs on the current tokio runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops whatever it has started.
    pub async fn start(&self) -> Result<Running, Error> {
        if self.part::<Workers>().is_empty() {
            let remedy = "has no worker to start; add one with `Engine::builder().worker(..)`";
            return Err(Error::invalid("the engine", remedy));
        }
        // The tables may have been migrated, up or down, since the engine was opened.
        self.store().validate().await?;
        let (maintenance, InitialQueues(queues)) = (self.part::<Maintenance>(), self.part());
        let periodic = self.part::<InitialJobs>().check(maintenance.leads())?;
        let settings = Settings {
            candidacy: self.candidacy(&periodic),
            subscribers: self.part::<Subscribers>().clone(),
            queues: queues.clone(),
            poll_only: self.part::<Polling>().only,
            schedule_interval: maintenance.schedule_interval,
        };
        let handler: Arc<dyn Handler> = Arc::new(Dispatch::new(self));
        if !settings.poll_only {
            // Before there is a process to unregister.
            (self.store().check_listening()).map_err(ExecutionError::from)?;
        }
        let execution = Execution::start(self.presence().await?, settings, handler).await?;
        self.set_wakes(execution.wakes().clone());
        // A job inserted since the first claim had nobody to tell.
        queues.iter().for_each(|queue| self.wake(&queue.name));
        Ok(Running {
            engine: self.clone(),
            execution,
            periodic,
        })
    }
}

impl Running {
    /// Stops claiming jobs, and waits until the attempts under way have ended and are stored.
    ///
    /// It then waits for the engine's open transactions, such as one that a worker has passed to
    /// a task of its own, and fails with [`Error::StillStopping`] if they take over 30 s. Every
    /// 10 s it logs what is [outstanding](Self::outstanding).
    ///
    /// It does not wait for a transaction that the calling task began. On SQLite the stop needs the
    /// writer, so it fails after a second if that transaction has it, and goes on once it ends.
    pub async fn stop(&self) -> Result<(), Error> {
        self.execution.stop();
        self.stopped().await
    }

    /// Like [`Self::stop`], but waits for `limit` in all. It then fails with
    /// [`Error::StillStopping`], which says what is outstanding, and the stop goes on.
    pub async fn stop_within(&self, limit: Duration) -> Result<(), Error> {
        self.execution.stop();
        let stopped = timeout(limit, self.wind_down(Duration::MAX)).await;
        stopped.unwrap_or_else(|_| Err(Error::StillStopping(self.outstanding())))
    }

    /// What is under way: attempts that are not yet stored, the engine's own database calls, and
    /// its open transactions, whoever began them.
    pub fn outstanding(&self) -> Outstanding {
        let transactions = self.engine.store().in_use();
        self.execution.under_way().chain(transactions).collect()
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
        let (name, options) = (name.into(), workers.into());
        let what = format!("the queue `{name}`");
        let queue = options.check(name, self.engine.parts())?;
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

    /// Whether the engine is working jobs, and if not, why. It makes no database call, so a
    /// readiness probe can ask as often as it likes.
    pub fn health(&self) -> Health {
        self.execution.health()
    }

    /// The periodic jobs, which can be changed while the engine runs.
    pub fn periodic(&self) -> &PeriodicJobs {
        &self.periodic
    }

    /// Whether this engine is the leader. The answer may already be stale.
    pub fn is_leader(&self) -> bool {
        self.periodic.is_leading()
    }

    /// Asks whichever engine leads, this one or another, to resign. It does not wait for that.
    /// A leader that is not [listening](Health::is_listening) resigns at its next renewal.
    pub async fn request_resign(&self) -> Result<(), Error> {
        Ok(self.execution.request_resign().await?)
    }

    /// Waits until the engine has been stopped, or has failed.
    pub async fn stopped(&self) -> Result<(), Error> {
        tokio::select! {
            () = self.execution.stopping() => {}
            _ = self.execution.ended() => {}
        }
        self.wind_down(TRANSACTIONS).await
    }

    async fn wind_down(&self, patience: Duration) -> Result<(), Error> {
        let store = self.engine.store();
        let blocked_by_caller = async {
            if store.is_used_by_caller()
                && let Err(error @ DatabaseError::OwnTransaction) =
                    store.admitted_by_caller().session(Access::Write).await
            {
                return error;
            }
            std::future::pending().await
        };
        let ending = async {
            tokio::select! {
                biased;
                ended = self.execution.ended() => ended?,
                error = blocked_by_caller => return Err(error.into()),
            }
            let ended = timeout(patience, store.others_ended()).await;
            ended.map_err(|_| Error::StillStopping(self.outstanding()))
        };
        let reminding = async {
            loop {
                sleep(REMINDER).await;
                tracing::warn!(outstanding = %self.outstanding(), "the engine is still stopping");
            }
        };
        tokio::select! {
            ended = ending => ended,
            never = reminding => never,
        }
    }
}
