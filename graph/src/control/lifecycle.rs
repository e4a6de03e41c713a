//! A graph's changes of state. Each is on record before any edge closes because of it.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    time::{Duration, SystemTime},
};

use parking_lot::{Condvar, Mutex};

use super::{
    InlineSource, Settings, Wiring, node_state::ThreadStatus, progress::Progress,
    snapshot::Snapshot, trace,
};
use crate::{
    edge::Writer,
    placement::Placed,
    plan::Plan,
    report::{Account, Cause, Failure, State},
    ring::WaitQueue,
};

pub(crate) struct Control {
    pub(crate) plan: Plan,
    pub(crate) wiring: Wiring,
    pub(crate) settings: Settings,
    pub(crate) placement: OnceLock<Vec<Placed>>,
    pub(super) progress: Mutex<Progress>,
    /// Notified when the phase changes.
    changed: Condvar,
    /// These two follow the phase, for those who ask often. Each is released under the lock, and
    /// before any edge closes for that reason.
    shutting_down: AtomicBool,
    aborted: AtomicBool,
    pub(super) ended: WaitQueue,
}

impl Control {
    pub(crate) fn new(plan: Plan, wiring: Wiring, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            plan,
            wiring,
            settings,
            placement: OnceLock::new(),
            progress: Mutex::default(),
            changed: Condvar::new(),
            shutting_down: AtomicBool::new(false),
            aborted: AtomicBool::new(false),
            ended: WaitQueue::new(),
        })
    }

    pub(crate) fn add_source(&self, writer: Arc<Writer>) {
        self.progress.lock().sources.push(writer);
    }

    pub(crate) fn add_inline(&self, source: &Arc<dyn InlineSource>) {
        self.progress.lock().inline.push(Arc::downgrade(source));
    }

    /// Has the inline sources follow the state, and says whether all of them are at rest.
    pub(crate) fn tell_inline(&self) -> bool {
        let sources = self.progress.lock().inline.clone();
        let sources = sources.iter().filter_map(Weak::upgrade);
        sources.filter(|source| !source.follow()).count() == 0
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.progress.lock().failure.clone()
    }

    pub(crate) fn poisoned(&self) -> Vec<Failure> {
        self.progress.lock().poisoned.clone()
    }

    pub(crate) fn account(&self) -> Account {
        Snapshot::read(&self.wiring).account()
    }

    pub(crate) fn state(&self) -> State {
        self.progress.lock().state()
    }

    /// When the graph started, and when it ended.
    pub(crate) fn times(&self) -> (Option<SystemTime>, Option<SystemTime>) {
        let progress = self.progress.lock();
        (progress.started, progress.stopped)
    }

    /// Enters `to` if the state is one of `from`, and otherwise returns the state.
    ///
    /// The sources are paused and resumed under the lock, so that they agree with the state.
    pub(crate) fn shift(&self, from: &[State], to: State) -> Result<(), State> {
        let mut progress = self.progress.lock();
        let state = progress.state();
        if !from.contains(&state) {
            return Err(state);
        }
        progress.phase = to;
        match (state, to) {
            (State::Starting, State::Running) => progress.started = Some(SystemTime::now()),
            (_, State::Running) => progress.sources.iter().for_each(|source| source.resume()),
            (_, State::Quiescing) => progress.sources.iter().for_each(|source| source.pause()),
            (_, State::Draining) => self.shutting_down.store(true, Release),
            _ => {}
        }
        drop(progress);
        self.changed.notify_all();
        self.tell_inline();
        self.announce_end();
        Ok(())
    }

    pub(crate) fn close(&self) {
        // In any other state the graph is past draining already.
        let _ = self.shift(&[State::Running, State::Quiescing], State::Draining);
        let sources = self.progress.lock().sources.clone();
        sources.iter().for_each(|source| source.close());
        self.wake_workers();
    }

    pub(crate) fn announce(&self, Failure { node, cause }: &Failure) {
        if let Cause::Stalled(_) = cause {
            trace!(self, ERROR, node, %cause, "graph stalled");
        } else {
            trace!(self, ERROR, node, %cause, "node failed");
        }
    }

    /// Keeps the first failure, and aborts. Whoever sees an edge end because of it can see it.
    pub(crate) fn fail(&self, failure: &Failure) {
        let mut progress = self.progress.lock();
        progress.failure.get_or_insert_with(|| failure.clone());
        progress.drains = false;
        drop(progress);
        self.abort();
    }

    /// Keeps the first failure, and closes the sources. The items inside go on.
    pub(super) fn fail_and_drain(&self, failure: &Failure) {
        let mut progress = self.progress.lock();
        if progress.failure.is_none() {
            progress.failure = Some(failure.clone());
            progress.drains = true;
        }
        drop(progress);
        self.close();
    }

    pub(crate) fn abort(&self) {
        let mut progress = self.progress.lock();
        if progress.phase != State::Stopping {
            if !progress.has_ended() {
                progress.cut_off = Snapshot::read(&self.wiring).unfinished();
            }
            progress.phase = State::Stopping;
            self.shutting_down.store(true, Release);
            self.aborted.store(true, Release);
        }
        drop(progress);
        self.wiring.rings().for_each(|edge| edge.ring.abort());
        self.changed.notify_all();
        self.wake_workers();
        self.tell_inline();
        self.announce_end();
    }

    /// Has every waiting worker look again.
    pub(crate) fn wake_workers(&self) {
        self.wiring.threads().for_each(ThreadStatus::wake);
    }

    pub(super) fn announce_end(&self) {
        let mut progress = self.progress.lock();
        if !progress.has_ended() || progress.stopped.is_some() {
            return;
        }
        progress.stopped = Some(SystemTime::now());
        let state = progress.state();
        drop(progress);
        trace!(self, INFO, ?state, "graph stopped");
        self.ended.wake_all();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.progress.lock().has_ended()
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.shutting_down.load(Acquire)
    }

    #[inline]
    pub(crate) fn is_aborted(&self) -> bool {
        self.aborted.load(Acquire)
    }

    /// Blocks until the phase is one that `wanted` accepts, and says whether that was in time.
    pub(crate) fn await_phase(&self, limit: Duration, wanted: impl Fn(State) -> bool) -> bool {
        let mut progress = self.progress.lock();
        self.changed
            .wait_while_for(&mut progress, |progress| !wanted(progress.phase), limit);
        wanted(progress.phase)
    }
}
