//! One start of the job engine: its two threads, and the handle that stops them.
//!
//! The liveness thread registers the process, starts the actors' thread, outlives it, and
//! unregisters. So no job is ever claimed by a process that nobody would recover.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Process, Store};
use tokio::runtime::Handle;
use tokio::sync::{broadcast, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::liveness::Liveness;
use super::wiring::{Surroundings, Wiring};
use crate::supervisor::system;
use crate::{Error, Handler, QueueSettings, Subscribers, Wakes};

/// Notifications about leadership that may wait to be read. Past that, the oldest are lost.
const LEADERSHIP_NEWS: usize = 16;

/// What an [`Execution`] works, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The id that claimed jobs record. Only one execution at a time can have it.
    pub engine_id: String,
    /// The queues to work.
    pub queues: Vec<QueueSettings>,
    /// How often each queue is looked at without a wake.
    pub poll_interval: Duration,
    /// How long a silent process keeps its jobs, on PostgreSQL.
    pub lease: Duration,
    /// Who hears of results.
    pub subscribers: Subscribers,
}

/// A running job engine. Dropping it begins a graceful stop.
#[derive(Debug)]
pub struct Execution {
    wakes: Wakes,
    stop: CancellationToken,
    cancel: CancellationToken,
    ended: watch::Receiver<Option<Result<(), Error>>>,
}

impl Execution {
    /// Recovers the jobs of dead processes, and begins to claim. `handler` runs on the current
    /// tokio runtime.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops whatever it has started.
    pub async fn start(
        store: &Store,
        settings: Settings,
        handler: Arc<dyn Handler>,
    ) -> Result<Self, Error> {
        let wiring = Wiring::new(settings.queues);
        let (end, ended) = watch::channel(None);
        let execution = Self {
            wakes: wiring.wakes.clone(),
            stop: CancellationToken::new(),
            cancel: CancellationToken::new(),
            ended,
        };
        let around = Surroundings {
            store: store.clone(),
            process: Arc::new(Process::new(settings.engine_id)),
            handler,
            runtime: Handle::current(),
            subscribers: settings.subscribers,
            poll_interval: settings.poll_interval,
            leadership: broadcast::Sender::new(LEADERSHIP_NEWS),
            stop: execution.stop.clone(),
            cancel: execution.cancel.clone(),
        };
        let (entered, has_entered) = oneshot::channel();
        spawn("braidway-liveness", move || async move {
            end.send_replace(Some(live(wiring, around, settings.lease, entered).await));
        })?;
        match has_entered.await {
            Ok(()) => Ok(execution),
            Err(_) => execution.ended().await.map(|()| execution),
        }
    }

    /// A handle that tells this execution of new work.
    pub fn wakes(&self) -> &Wakes {
        &self.wakes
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

    /// Waits until the execution has stopped or failed, and holds no job. It is cancel safe.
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

async fn live(
    wiring: Wiring,
    around: Surroundings,
    lease: Duration,
    entered: oneshot::Sender<()>,
) -> Result<(), Error> {
    let (store, process) = (around.store.clone(), around.process.clone());
    let mut liveness = Liveness::enter(store, process, lease, wiring.wakes.clone()).await?;
    let (stop, cancel) = (around.stop.clone(), around.cancel.clone());

    let drained = CancellationToken::new();
    let on_exit = drained.clone().drop_guard();
    let (end, ended) = oneshot::channel();
    let spawned = spawn("braidway-actors", move || async move {
        let _ = end.send(wiring.run(around).await);
        drop(on_exit);
    });
    let ran = async {
        spawned?;
        let _ = entered.send(());
        let watched = liveness.watch(&drained).await;
        stop.cancel();
        cancel.cancel();
        let ended = ended.await.unwrap_or_else(|_| Err(vanished()));
        watched.and(ended)
    };
    ran.await.and(liveness.leave().await)
}

/// Runs a future on a new thread, in an actix system of its own.
fn spawn<F: Future<Output = ()>>(
    name: &str,
    main: impl FnOnce() -> F + Send + 'static,
) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread.spawn(move || {
        let system = system().expect("the system has room for a tokio runtime");
        system.block_on(main());
    })?;
    Ok(())
}

fn vanished() -> Error {
    io::Error::other("a thread panicked").into()
}
