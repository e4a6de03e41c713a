//! One start of the job engine, and the handle that stops it.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::Notification;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use super::health::Vitals;
use super::holds::Holds;
use super::leader::{Election, Office};
use super::roster::Roster;
use super::telemetry::declare;
use super::threads::{End, Parts, Start, vanished};
use super::transactor::Transactor;
use super::wiring::{Surroundings, Wiring};
use crate::{
    Candidacy, Error, Handler, Health, Intake, Presence, QueueSettings, Subscribers, Unready, Wakes,
};

/// Notifications about leadership that may wait to be read. Past that, the oldest are lost.
const LEADERSHIP_NEWS: usize = 16;

/// What an [`Execution`] works, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The queues to work.
    pub queues: Vec<QueueSettings>,
    /// Whether to do without listening for notifications.
    pub poll_only: bool,
    /// How often waiting jobs are made available.
    pub schedule_interval: Duration,
    /// How it stands for leader, if it does.
    pub candidacy: Option<Candidacy>,
    /// Who hears of results.
    pub subscribers: Subscribers,
}

/// A running job engine. Dropping it begins a graceful stop.
#[derive(Debug)]
pub struct Execution {
    pub(super) gate: Gate,
    holds: Holds,
    roster: Roster,
    listening: watch::Receiver<bool>,
    poll_only: bool,
    vitals: Vitals,
    leadership: broadcast::Sender<Notification>,
    stop: CancellationToken,
    cancel: CancellationToken,
    ended: watch::Receiver<Option<Result<(), Error>>>,
}

impl Execution {
    /// Recovers the jobs of dead processes, and begins to claim in the name of `presence`, which it
    /// holds until it has ended. `handler` runs on the current tokio runtime.
    ///
    /// A presence has one execution at a time. Another fails with [`Error::IdInUse`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops whatever it has started.
    pub async fn start(
        presence: Presence,
        settings: Settings,
        handler: Arc<dyn Handler>,
    ) -> Result<Self, Error> {
        let (store, seat) = (presence.0.store.clone(), presence.take_seat()?);
        if !settings.poll_only {
            store.check_listening()?;
        }
        let (gate, wiring) = (presence.0.gate.clone(), Wiring::new());
        let process = presence.0.process.clone();
        let roster = Roster {
            process: process.clone(),
            wakes: wiring.wakes.clone(),
            grace: presence.0.lease,
        };
        for queue in settings.queues {
            declare(&queue);
            roster.add(&gate, queue).await?;
        }
        let listening = watch::Sender::new(false);
        let (end, ended) = watch::channel(None);
        let cancel = CancellationToken::new();
        let execution = Self {
            gate: gate.clone(),
            holds: Holds::new(cancel.clone()),
            roster: roster.clone(),
            listening: listening.subscribe(),
            poll_only: settings.poll_only,
            vitals: presence.0.vitals.clone(),
            leadership: broadcast::Sender::new(LEADERSHIP_NEWS),
            stop: CancellationToken::new(),
            cancel,
            ended,
        };
        handler.attach(Intake {
            wakes: wiring.wakes.clone(),
            stop: execution.stop.clone(),
        });
        let around = Surroundings {
            transactor: Transactor {
                handlers: handler.batch_handlers(),
                store,
                process: process.clone(),
                wakes: wiring.wakes.clone(),
                subscribers: settings.subscribers.clone(),
                stop: execution.stop.clone(),
                cancel: execution.cancel.clone(),
            },
            gate: gate.clone(),
            holds: execution.holds.clone(),
            vitals: execution.vitals.clone(),
            process,
            handler,
            runtime: Handle::current(),
            subscribers: settings.subscribers,
            roster,
            poll_only: settings.poll_only,
            listening,
            schedule_interval: settings.schedule_interval,
            leadership: execution.leadership.clone(),
            stop: execution.stop.clone(),
            cancel: execution.cancel.clone(),
        };
        let election = settings.candidacy.map(|candidacy| Election {
            office: Office {
                candidacy,
                gate,
                handler: around.handler.clone(),
                runtime: around.runtime.clone(),
            },
            engine_id: around.process.engine_id.clone(),
            news: around.leadership.subscribe(),
        });
        let (entered, has_entered) = oneshot::channel();
        let start = Start {
            presence,
            parts: Parts {
                wiring,
                around,
                election,
                entered,
            },
            end: End { seat, ended: end },
        };
        Presence::host(start).await?;
        match has_entered.await {
            Ok(()) => execution.advertise().await.map(|()| execution),
            Err(_) => execution.ended().await.map(|()| execution),
        }
    }

    /// A handle that tells this execution of new work.
    pub fn wakes(&self) -> &Wakes {
        &self.roster.wakes
    }

    /// Begins to work a queue. Returns `false` if it is worked already.
    pub async fn add_queue(&self, queue: QueueSettings) -> Result<bool, Error> {
        let added = self.roster.add(&self.gate, queue).await?;
        // The queue is worked whatever becomes of this, and the watcher makes up for a failure.
        let _ = self.advertise().await;
        Ok(added)
    }

    /// Stops claiming from a queue, and waits for its attempts. Returns `false` if it is not worked.
    pub async fn remove_queue(&self, name: &str) -> bool {
        let Some(queue) = self.wakes().remove(name) else {
            return false;
        };
        // As above.
        let _ = self.advertise().await;
        queue.drained().await;
        true
    }

    async fn advertise(&self) -> Result<(), Error> {
        let mut visit = self.gate.visit("process.advertise").await?;
        // The row outlives this execution, and may be the next one's by now.
        if self.is_stopping() {
            return Ok(());
        }
        Ok(self.roster.advertise(&mut visit.session).await?)
    }

    /// The label and age of each attempt that is not yet stored, and of each database call under way.
    pub fn under_way(&self) -> impl Iterator<Item = (String, Duration)> + use<> {
        self.holds.attempts().into_iter().chain(self.gate.calls())
    }

    /// Whether it can work jobs. It makes no call.
    pub fn health(&self) -> Health {
        let unready = match &*self.ended.borrow() {
            Some(Ok(())) => Some(Unready::Stopped),
            Some(Err(error)) => Some(Unready::Failed(error.clone())),
            None if self.is_stopping() => Some(Unready::Stopping),
            None => self.vitals.trouble(),
        };
        // The notifier sends the outcome of each try, and this receiver marks none as seen.
        let untried = matches!(self.listening.has_changed(), Ok(false));
        Health {
            unready,
            listening: *self.listening.borrow(),
            polls_by_design: self.poll_only || untried,
        }
    }

    /// Asks whichever execution leads, this one or another, to resign.
    pub async fn request_resign(&self) -> Result<(), braidway_store::Error> {
        if !*self.listening.borrow() {
            let _ = self.leadership.send(Notification::RequestResign);
        }
        let mut visit = self.gate.visit("leader.dismiss").await?;
        visit.session.dismiss_leader().await
    }

    /// Waits until it has been told to stop, or has failed. It is cancel safe.
    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    /// Whether it has been told to stop, or has failed.
    pub fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Stops claiming. Attempts under way run to their end.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Stops claiming, and asks the attempts under way to end.
    pub fn cancel(&self) {
        self.stop.cancel();
        self.cancel.cancel();
    }

    /// Waits until the execution has stopped or failed, and holds no job. If it had the last handle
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
