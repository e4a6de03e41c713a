//! What all the pipelines of an engine share: the stages' threads, and one look at the database.
//!
//! No idle pipeline polls. One task reads the revisions of all their runs, and the list of processes,
//! and touches the monitors of those for which something may have changed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use braidway_store::{Access, Error, RunId, Store};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;

use super::cores::cores;
use super::monitor::Monitor;
use crate::Engine;

/// How often every run is looked at. With over 500 runs, each takes a millisecond more, up to 2 s.
const LOOK: Duration = Duration::from_millis(500);

/// How often a run is looked at while several workers are busy with it, and so wait for their turns.
const GLANCE: Duration = Duration::from_millis(10);

/// How long after a change a run counts as busy.
const BUSY: Duration = Duration::from_secs(2);

/// It lasts for as long as some call of the engine works on a run or waits for one.
pub(crate) struct Execution {
    /// The threads of all segments, apart from those of parallel stages. They are granted in turn.
    pub(super) threads: Arc<Semaphore>,
    monitors: Mutex<Vec<Weak<Monitor>>>,
    served: Mutex<Vec<(String, watch::Sender<Vec<RunId>>)>>,
    nudge: Arc<Notify>,
}

/// An engine's execution, for as long as anybody uses it.
#[derive(Default)]
struct Current(Mutex<Weak<Execution>>);

impl Engine {
    /// What this engine's pipelines share. The first to ask starts it, on the current runtime.
    pub(crate) fn pipelines(&self) -> Arc<Execution> {
        let mut current = self.part::<Current>().0.lock();
        let execution = (current.upgrade()).unwrap_or_else(|| Execution::start(self.store()));
        *current = Arc::downgrade(&execution);
        execution
    }
}

impl Execution {
    fn start(store: &Store) -> Arc<Self> {
        let execution = Arc::new(Self {
            threads: Arc::new(Semaphore::new((2 * cores()).max(16))),
            monitors: Mutex::default(),
            served: Mutex::default(),
            nudge: Arc::default(),
        });
        let nudge = execution.nudge.clone();
        tokio::spawn(watch(Arc::downgrade(&execution), store.clone(), nudge));
        execution
    }

    pub(super) fn monitor(&self, run: RunId) -> Arc<Monitor> {
        let monitor = Arc::new(Monitor::new(run));
        self.monitors.lock().push(Arc::downgrade(&monitor));
        monitor
    }

    /// Says that a run is shared, and has just changed.
    pub(super) fn nudge(&self) {
        self.nudge.notify_one();
    }

    /// Follows the running runs of a pipeline. They are sent after each look, changed or not.
    pub(super) fn running_runs(&self, pipeline: &str) -> watch::Receiver<Vec<RunId>> {
        let (runs, receiver) = watch::channel(Vec::new());
        self.served.lock().push((pipeline.to_owned(), runs));
        receiver
    }

    fn monitors(&self) -> Vec<Arc<Monitor>> {
        let mut monitors = self.monitors.lock();
        monitors.retain(|monitor| monitor.strong_count() > 0);
        monitors.iter().filter_map(Weak::upgrade).collect()
    }

    /// Looks at everything. `processes` are those that the last look found.
    async fn look(&self, store: &Store, processes: &mut Vec<i64>) -> Result<(), Error> {
        let (monitors, mut session) = (self.monitors(), store.session(Access::Read).await?);
        let now = Vec::from_iter(
            session
                .processes()
                .list()
                .await?
                .iter()
                .map(|row| row.process.token),
        );
        // A death raises no revision.
        if processes.is_empty() || processes.iter().any(|token| !now.contains(token)) {
            monitors.iter().for_each(|monitor| monitor.touch());
        }
        *processes = now;

        let pipelines = {
            let mut served = self.served.lock();
            served.retain(|(_, runs)| !runs.is_closed());
            Vec::from_iter(served.iter().map(|(pipeline, _)| pipeline.clone()))
        };
        if !pipelines.is_empty() {
            let mut running = HashMap::<_, Vec<_>>::new();
            for (pipeline, run) in session.runs().running_runs(&pipelines).await? {
                running.entry(pipeline).or_default().push(run);
            }
            for (pipeline, runs) in &*self.served.lock() {
                runs.send_replace(running.get(pipeline).cloned().unwrap_or_default());
            }
        }
        drop(session);
        compare(store, &monitors).await
    }
}

async fn watch(execution: Weak<Execution>, store: Store, nudge: Arc<Notify>) {
    let (mut processes, mut due) = (Vec::new(), Instant::now());
    while let Some(execution) = execution.upgrade() {
        let mut busy = execution.monitors();
        busy.retain(|monitor| {
            let latest = monitor.latest();
            latest.is_some_and(|seen| seen.status.workers > 1 && seen.at.elapsed() < BUSY)
        });
        // A failure is made up for by the next look, and a worker reports one of its own.
        if Instant::now() >= due {
            drop(store.watched(execution.look(&store, &mut processes)).await);
            let runs = execution.monitors.lock().len() as u64;
            due = Instant::now() + Duration::from_millis(runs).clamp(LOOK, 4 * LOOK);
        } else {
            drop(store.watched(compare(&store, &busy)).await);
        }
        let is_busy = !busy.is_empty();
        drop((execution, busy));
        match is_busy {
            true => tokio::time::sleep(GLANCE).await,
            false => drop(tokio::time::timeout_at(due, nudge.notified()).await),
        }
    }
}

/// Touches the monitors whose runs have changed or gone.
async fn compare(store: &Store, monitors: &[Arc<Monitor>]) -> Result<(), Error> {
    if monitors.is_empty() {
        return Ok(());
    }
    let runs = Vec::from_iter(monitors.iter().map(|monitor| monitor.run));
    let revisions = store
        .session(Access::Read)
        .await?
        .runs()
        .revisions(&runs)
        .await?;
    let revisions: HashMap<_, _> = revisions.into_iter().collect();
    for monitor in monitors {
        if let Some(seen) = monitor.latest()
            && revisions
                .get(&monitor.run)
                .is_none_or(|&now| now > seen.status.run.revision)
        {
            monitor.touch();
        }
    }
    Ok(())
}
