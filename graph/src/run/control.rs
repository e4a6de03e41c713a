//! The state that a graph's handles and its workers share. No item passes through it.

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    task::{Poll, Waker},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::{Condvar, Mutex};

use super::{Cause, Failure, Placed, Settings, State, Tally, Unfinished, Wiring};
use crate::{
    Plan, Wait,
    edge::Claim,
    inline::InlineControl,
    metrics::{Meters, trace},
    ring::{Bell, Place},
};

pub(crate) struct Control {
    pub(crate) plan: Plan,
    pub(crate) wiring: Wiring,
    pub(crate) settings: Settings,
    /// One for each node.
    pub(crate) tallies: Vec<Tally>,
    pub(crate) meters: Meters,
    pub(super) placement: OnceLock<Vec<Placed>>,
    pub(super) progress: Mutex<Progress>,
    /// Notified when the phase changes.
    changed: Condvar,
    /// These two follow the phase, for those who ask often. Each is released under the lock, and
    /// before any edge closes for that reason.
    shutting_down: AtomicBool,
    aborted: AtomicBool,
    ended: Bell,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The last state that was entered on request, so never a final one.
    phase: State,
    workers: usize,
    hosted_inputs: usize,
    pub(super) sources: Vec<Arc<Claim>>,
    inline: Vec<Weak<dyn InlineControl>>,
    pub(super) failure: Option<Failure>,
    /// The failure has not aborted the graph, which is `Failed` only once it has ended.
    pub(super) drains: bool,
    pub(super) poisoned: Vec<Failure>,
    /// The nodes that were at work when the graph was aborted.
    pub(super) cut_off: Vec<Unfinished>,
    pub(super) started: Option<SystemTime>,
    pub(super) stopped: Option<SystemTime>,
}

impl Progress {
    fn count(&mut self, role: Role) -> &mut usize {
        match role {
            Role::Worker | Role::Inline(_) => &mut self.workers,
            Role::HostedInput(_) => &mut self.hosted_inputs,
        }
    }

    /// An abort leaves hosted nodes nothing to read, so it does not wait for them.
    fn has_ended(&self) -> bool {
        match self.phase {
            State::New | State::Starting => false,
            State::Stopping => self.workers == 0,
            _ => self.workers == 0 && self.hosted_inputs == 0,
        }
    }

    fn state(&self) -> State {
        match self.failure {
            Some(_) if !self.drains || self.has_ended() => State::Failed,
            None if self.has_ended() => State::Stopped,
            _ => self.phase,
        }
    }
}

/// Something that a graph's end waits for.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Worker,
    /// An input of the node with this index.
    HostedInput(usize),
    /// The chain of the inline source with this index.
    Inline(usize),
}

impl Control {
    pub(crate) fn new(plan: Plan, wiring: Wiring, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            tallies: wiring.nodes.iter().map(|_| Tally::default()).collect(),
            meters: Meters::new(&wiring, settings.switches),
            plan,
            wiring,
            settings,
            placement: OnceLock::new(),
            progress: Mutex::default(),
            changed: Condvar::new(),
            shutting_down: AtomicBool::new(false),
            aborted: AtomicBool::new(false),
            ended: Bell::new(),
        })
    }

    pub(crate) fn enter(self: &Arc<Self>, role: Role) -> Presence {
        *self.progress.lock().count(role) += 1;
        if let Role::HostedInput(node) | Role::Inline(node) = role {
            self.tallies[node].open_inlets.fetch_add(1, Relaxed);
        }
        Presence {
            control: Arc::clone(self),
            role,
        }
    }

    pub(crate) fn add_source(&self, claim: Arc<Claim>) {
        self.progress.lock().sources.push(claim);
    }

    pub(crate) fn add_inline(&self, source: &Arc<dyn InlineControl>) {
        self.progress.lock().inline.push(Arc::downgrade(source));
    }

    /// Has the inline sources follow the state, and says whether all of them are at rest.
    pub(super) fn tell_inline(&self) -> bool {
        let sources = self.progress.lock().inline.clone();
        let sources = sources.iter().filter_map(Weak::upgrade);
        sources.filter(|source| !source.follow()).count() == 0
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.progress.lock().failure.clone()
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
    pub(super) fn shift(&self, from: &[State], to: State) -> Result<(), State> {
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

    pub(super) fn close(&self) {
        // In any other state the graph is past draining already.
        let _ = self.shift(&[State::Running, State::Quiescing], State::Draining);
        let sources = self.progress.lock().sources.clone();
        sources.iter().for_each(|source| source.release());
        self.prod();
    }

    pub(super) fn announce(&self, Failure { node, cause }: &Failure) {
        if let Cause::Stalled(_) = cause {
            trace!(self, ERROR, node, %cause, "graph stalled");
        } else {
            trace!(self, ERROR, node, %cause, "node failed");
        }
    }

    /// Keeps the first failure, and aborts. Whoever sees an edge end because of it can see it.
    pub(super) fn fail(&self, failure: &Failure) {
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

    pub(super) fn abort(&self) {
        let mut progress = self.progress.lock();
        if progress.phase != State::Stopping {
            if !progress.has_ended() {
                progress.cut_off = Unfinished::of(self);
            }
            progress.phase = State::Stopping;
            self.shutting_down.store(true, Release);
            self.aborted.store(true, Release);
        }
        drop(progress);
        self.wiring.rings().for_each(|edge| edge.ring.abort());
        self.changed.notify_all();
        self.prod();
        self.tell_inline();
        self.announce_end();
    }

    /// Has every waiting worker look again.
    pub(super) fn prod(&self) {
        self.tallies.iter().for_each(|tally| tally.pulse.prod());
    }

    fn announce_end(&self) {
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

    /// Blocks until the graph has ended, and says whether that was in time.
    pub(super) fn await_end(&self, limit: Duration) -> bool {
        let (mut end, deadline) = (self.watch(), Instant::now().checked_add(limit));
        Wait::Blocking
            .until_deadline(deadline, |waker| end.poll(waker))
            .is_some()
    }

    pub(super) fn watch(&self) -> EndWatch<'_> {
        EndWatch {
            control: self,
            place: Place::default(),
        }
    }
}

/// Keeps a graph from ending until it is dropped.
pub(crate) struct Presence {
    control: Arc<Control>,
    role: Role,
}

impl Drop for Presence {
    fn drop(&mut self) {
        *self.control.progress.lock().count(self.role) -= 1;
        if let Role::HostedInput(node) | Role::Inline(node) = self.role {
            self.control.tallies[node].open_inlets.fetch_sub(1, Relaxed);
        }
        self.control.announce_end();
    }
}

/// One wait for a graph's end.
pub(super) struct EndWatch<'a> {
    control: &'a Control,
    place: Place,
}

impl EndWatch<'_> {
    pub(super) fn poll(&mut self, waker: Option<&Waker>) -> Poll<()> {
        if let Some(waker) = waker {
            self.control.ended.enlist(&mut self.place, waker);
        }
        if self.control.has_ended() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Drop for EndWatch<'_> {
    fn drop(&mut self) {
        self.control.ended.withdraw(&mut self.place);
    }
}
