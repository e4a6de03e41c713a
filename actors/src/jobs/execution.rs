//! One start of the job engine, and the handle that stops it.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::Notification;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::health::Listening;
use super::leader::{Candidate, Election};
use super::presence::{Resources, Work};
use super::queue::rows;
use super::telemetry::declare;
use super::threads::{contain, spawn, vanished};
use super::wiring::{Controls, Parts, Wiring};
use crate::{Error, Handler, Health, Intake, Presence, QueueSettings, Settings, Unready, Wakes};

/// A running job engine. Dropping it begins a graceful stop.
#[derive(Debug)]
pub struct Execution {
    pub(super) resources: Resources,
    controls: Controls,
    ended: watch::Receiver<Option<Result<(), Error>>>,
}

impl Execution {
    /// Recovers the jobs of dead processes, and begins to claim in the name of `presence`, which it
    /// keeps until it has ended. `handler` runs on the current tokio runtime.
    ///
    /// A presence has one execution at a time. Another fails with [`Error::IdInUse`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops whatever it has started.
    pub async fn start(
        presence: Presence,
        mut settings: Settings,
        handler: Arc<dyn Handler>,
    ) -> Result<Self, Error> {
        let (reservation, resources) = (presence.reserve()?, presence.resources().clone());
        if !settings.poll_only {
            resources.store.check_listening()?;
        }
        let wiring = Wiring::new();
        let execution = Self {
            resources: resources.clone(),
            controls: wiring.controls.clone(),
            ended: reservation.ended.subscribe(),
        };
        for queue in settings.queues.drain(..) {
            declare(&queue);
            execution.add(queue).await?;
        }
        let Controls {
            wakes,
            stop,
            cancel,
            ..
        } = &execution.controls;
        handler.attach(Intake {
            queues: wakes.queues.clone(),
            stop: stop.clone(),
        });
        let parts = Parts {
            resources,
            settings,
            batch_handlers: handler.batch_handlers(),
            handler,
            runtime: Handle::current(),
        };
        let (began, has_begun) = oneshot::channel();
        let work = Work {
            queues: wakes.queues.clone(),
            cancel: cancel.clone(),
            run: Box::new(move || run(wiring, parts, began).boxed_local()),
        };
        presence.run(reservation, work).await?;
        match has_begun.await {
            Ok(()) => execution.advertise().await.map(|()| execution),
            Err(_) => execution.ended().await.map(|()| execution),
        }
    }

    /// A handle that tells this execution of new work.
    pub fn wakes(&self) -> &Wakes {
        &self.controls.wakes
    }

    /// Begins to work a queue. Returns `false` if it is worked already.
    pub async fn add_queue(&self, queue: QueueSettings) -> Result<bool, Error> {
        let added = self.add(queue).await?;
        // The queue is worked whatever becomes of this, and the watcher makes up for a failure.
        let _ = self.advertise().await;
        Ok(added)
    }

    /// Stops claiming from a queue, and waits for its attempts. Returns `false` if it is not worked.
    pub async fn remove_queue(&self, name: &str) -> bool {
        let Some(queue) = self.wakes().queues.remove(name) else {
            return false;
        };
        // As above.
        let _ = self.advertise().await;
        queue.slots.drained().await;
        true
    }

    async fn add(&self, queue: QueueSettings) -> Result<bool, Error> {
        let name = [queue.name.clone()];
        let row = self
            .resources
            .database
            .control("queue.add", async move |mut session| {
                session.queues().touch_queues(&name).await?;
                rows::read(&mut session, &name).await
            });
        let row = row.await?.pop();
        Ok(self.wakes().queues.add(queue, row))
    }

    async fn advertise(&self) -> Result<(), Error> {
        let (database, process) = (&self.resources.database, &self.resources.process);
        let advertised = database.control("process.advertise", async move |mut session| {
            // The row outlives this execution, and may be the next one's by now.
            if self.is_stopping() {
                return Ok(());
            }
            rows::advertise(&mut session, process, &self.wakes().queues).await
        });
        Ok(advertised.await?)
    }

    /// The label and age of each attempt that is not yet stored, and of each database call under way.
    pub fn under_way(&self) -> impl Iterator<Item = (String, Duration)> + use<> {
        let attempts = self.controls.attempts.under_way();
        attempts
            .into_iter()
            .chain(self.resources.database.under_way())
    }

    /// Whether it can work jobs. It makes no call.
    pub fn health(&self) -> Health {
        let unready = match &*self.ended.borrow() {
            Some(Ok(())) => Some(Unready::Stopped),
            Some(Err(error)) => Some(Unready::Failed(error.clone())),
            None if self.is_stopping() => Some(Unready::Stopping),
            None => self.resources.vitals.trouble(),
        };
        let listening = *self.controls.listening.borrow();
        Health { unready, listening }
    }

    /// Asks whichever execution leads, this one or another, to resign.
    pub async fn request_resign(&self) -> Result<(), braidway_store::Error> {
        if *self.controls.listening.borrow() != Listening::Yes {
            let _ = self.controls.leadership.send(Notification::RequestResign);
        }
        let dismissed = self
            .resources
            .database
            .control("leader.dismiss", async |mut session| {
                session.maintenance().dismiss_leader().await
            });
        dismissed.await
    }

    /// Waits until it has been told to stop, or has failed. It is cancel safe.
    pub async fn stopping(&self) {
        self.controls.stop.cancelled().await;
    }

    /// Whether it has been told to stop, or has failed.
    pub fn is_stopping(&self) -> bool {
        self.controls.stop.is_cancelled()
    }

    /// Stops claiming. Attempts under way run to their end.
    pub fn stop(&self) {
        self.controls.stop.cancel();
    }

    /// Stops claiming, and asks the attempts under way to end.
    pub fn cancel(&self) {
        self.controls.cancel.cancel();
    }

    /// Waits until the execution has stopped or failed, and has no job claimed. If it had the last handle
    /// of its presence, the process is unregistered by then. It is cancel safe.
    pub async fn ended(&self) -> Result<(), Error> {
        let mut ended = self.ended.clone();
        let result = ended
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|end| end.clone());
        result.unwrap_or_else(|| Err(vanished()))
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Runs on the liveness thread until the actors have drained, and a leader has resigned. So the
/// lease is kept while it resigns, which matters to a presence that outlasts the execution.
async fn run(wiring: Wiring, parts: Parts, began: oneshot::Sender<()>) -> Result<(), Error> {
    let controls = wiring.controls.clone();
    let candidate = parts.settings.candidacy.clone().map(|candidacy| Candidate {
        candidacy,
        engine_id: parts.resources.process.engine_id.clone(),
        database: parts.resources.database.clone(),
        handler: parts.handler.clone(),
        runtime: parts.runtime.clone(),
    });
    let (end, ended) = oneshot::channel();
    spawn(
        "actors",
        move || wiring.run(parts),
        move |ran| drop(end.send(ran)),
    )?;
    let _ = began.send(());

    let standing = async {
        let Some(candidate) = candidate else {
            return Ok(());
        };
        let election = Election::run(candidate, controls.leadership.subscribe(), &controls.stop);
        let stood = contain("leadership", election).await;
        stood.inspect_err(|_| controls.stop.cancel())
    };
    let working = ended.inspect(|_| controls.cancel.cancel());
    let (stood, worked) = tokio::join!(standing, working);
    stood.and(worked.unwrap_or_else(|_| Err(vanished())))
}
