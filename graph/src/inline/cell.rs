//! Where an inline chain stays when its emitter does not have it.
//!
//! The chain is granted only while the graph runs. Whoever needs it otherwise revokes it and
//! does what the graph's state asks for. If it is in use just then, the emitter does that instead,
//! as its call ends, so nobody waits for a stage in order to stop it.
//!
//! The cell's lock is taken before the graph's, and no stage runs under it.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{alarm::Alarm, chain::Chain};
use crate::{
    control::{Halt, InlineSource, KeepAlive, NodeContext},
    report::{Failure, State},
    ring::{FastSide, SlowSide, biased_lock},
    run::{Awaiting, Task, Waiter},
};

pub(super) type BoxedChain<T> = Box<dyn Chain<T>>;

pub(super) struct ChainCell<T> {
    /// Unset unless the plan has inlined the source.
    link: OnceLock<Link>,
    inner: Mutex<Inner<T>>,
    /// Notified when the chain comes back or the graph's state changes.
    changed: Condvar,
}

struct Link {
    source: NodeContext,
    /// That of the worker, if there is one.
    alarm: Option<Arc<Alarm>>,
}

struct Inner<T> {
    slow_side: SlowSide<BoxedChain<T>>,
    chain: Option<BoxedChain<T>>,
    /// Keeps the graph from ending until the chain has been dropped.
    keep_alive: Option<KeepAlive>,
    emitter_is_gone: bool,
}

/// What is to be done with a chain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Wait,
    Run,
    Pause,
    Finish,
    Discard,
}

impl<T> ChainCell<T> {
    pub(super) fn new() -> (Arc<Self>, FastSide<BoxedChain<T>>) {
        let (slow_side, fast_side) = biased_lock();
        let cell = Self {
            link: OnceLock::new(),
            inner: Mutex::new(Inner {
                slow_side,
                chain: None,
                keep_alive: None,
                emitter_is_gone: false,
            }),
            changed: Condvar::new(),
        };
        (Arc::new(cell), fast_side)
    }

    pub(super) fn install(
        &self,
        chain: BoxedChain<T>,
        source: NodeContext,
        alarm: Option<Arc<Alarm>>,
        keep_alive: KeepAlive,
    ) {
        let mut inner = self.inner.lock();
        inner.chain = Some(chain);
        inner.keep_alive = Some(keep_alive);
        self.link.get_or_init(|| Link { source, alarm });
    }

    #[inline]
    pub(super) fn is_inlined(&self) -> bool {
        self.link.get().is_some()
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        self.link.get()?.source.control.failure()
    }

    /// Grants the chain if the source is open, waiting for a timer that is running.
    pub(super) fn grant(&self, to: &mut FastSide<BoxedChain<T>>) -> bool {
        let mut inner = self.inner.lock();
        while self.action(&inner) == Action::Run {
            if let Some(chain) = inner.chain.take() {
                inner.slow_side.grant(chain, to);
                return true;
            }
            self.changed.wait(&mut inner);
        }
        false
    }

    /// The emitter is gone.
    pub(super) fn close(&self) {
        self.inner.lock().emitter_is_gone = true;
        self.follow();
    }

    /// Revokes the chain and, unless it is busy, runs its timers or ends it.
    pub(super) fn service(&self) {
        let mut inner = self.inner.lock();
        inner.revoke();
        if matches!(self.action(&inner), Action::Run | Action::Pause)
            && let Some(mut chain) = inner.chain.take()
        {
            // A halt has failed the graph, which the next call of `action` finds.
            let _ = MutexGuard::unlocked(&mut inner, || chain.tick());
            inner.chain = Some(chain);
            self.changed.notify_all();
        }
        self.end_if_due(inner);
    }

    fn end_if_due(&self, mut inner: MutexGuard<'_, Inner<T>>) {
        let action = self.action(&inner);
        if let (Action::Finish | Action::Discard, Some(link)) = (action, self.link.get())
            && let Some(mut chain) = inner.chain.take()
        {
            drop(inner);
            if action == Action::Finish {
                let _ = chain.finish();
            }
            let _ = link.source.guard(|| {
                drop(chain);
                Ok(())
            });
            let keep_alive = self.inner.lock().keep_alive.take();
            drop(keep_alive);
            link.call_worker();
        }
    }

    fn action(&self, inner: &Inner<T>) -> Action {
        match self.link.get().map(|link| link.source.control.state()) {
            None | Some(State::New | State::Starting) => Action::Wait,
            Some(State::Stopping | State::Stopped | State::Failed) => Action::Discard,
            Some(State::Draining) => Action::Finish,
            _ if inner.emitter_is_gone => Action::Finish,
            Some(State::Quiescing) => Action::Pause,
            Some(State::Running) => Action::Run,
        }
    }
}

impl<T> InlineSource for ChainCell<T> {
    fn follow(&self) -> bool {
        let mut inner = self.inner.lock();
        inner.revoke();
        self.changed.notify_all();
        let is_at_rest = inner.chain.is_some() || inner.keep_alive.is_none();
        match self.link.get().filter(|link| link.has_worker()) {
            // Waking the worker of a paused chain would keep the graph from being seen at rest.
            Some(_) if self.action(&inner) == Action::Pause => {}
            Some(link) => link.call_worker(),
            None => self.end_if_due(inner),
        }
        is_at_rest
    }
}

impl Link {
    fn has_worker(&self) -> bool {
        let (started, _) = self.source.control.times();
        self.alarm.is_some() && started.is_some()
    }

    fn call_worker(&self) {
        if let Some(alarm) = &self.alarm {
            alarm.set(Instant::now());
        }
    }
}

impl<T> Inner<T> {
    fn revoke(&mut self) {
        if let Some(chain) = self.slow_side.revoke() {
            self.chain = Some(chain);
        }
    }
}

/// The worker of an inline chain. It sleeps but for the chain's timers and its end.
pub(super) struct TimerTask<T> {
    pub(super) cell: Arc<ChainCell<T>>,
    pub(super) alarm: Arc<Alarm>,
}

impl<T: 'static> Task for TimerTask<T> {
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        let mut due = None;
        while self.cell.inner.lock().keep_alive.is_some() {
            match waiter.wait(Awaiting::Input, due, |waker| self.alarm.poll_change(waker))? {
                Some(changed) => due = changed,
                None => {
                    // Whoever now gets the chain runs its timers, and sets the alarm again.
                    self.alarm.clear();
                    due = None;
                    self.cell.service();
                }
            }
        }
        Ok(())
    }
}

impl<T> Drop for TimerTask<T> {
    fn drop(&mut self) {
        self.cell.service();
    }
}
