//! Where an inline chain stays when its emitter does not have it.
//!
//! The chain is on loan only while the graph runs. Whoever needs it otherwise calls it back and
//! does what the graph's state asks for. If it is in use just then, the emitter does that instead,
//! as its call ends, so nobody waits for a stage in order to stop it.
//!
//! The station's lock is taken before the graph's, and is never held while a stage runs.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{alarm::Alarm, chain::Chain};
use crate::{
    Failure, State,
    ring::{Borrower, Lender, loan},
    run::{Awaiting, Halt, NodeContext, Presence, Task, Waiter},
};

pub(super) type BoxedChain<T> = Box<dyn Chain<T>>;

/// An inline source, as the graph's lifecycle sees it.
pub(crate) trait InlineControl: Send + Sync {
    /// Brings the source in line with the graph's state, and says whether its chain is at rest.
    fn follow(&self) -> bool;
}

pub(super) struct Station<T> {
    /// Unset unless the plan has inlined the source.
    link: OnceLock<Link>,
    bay: Mutex<Bay<T>>,
    /// Notified when the chain comes back or the graph's state changes.
    changed: Condvar,
}

struct Link {
    source: NodeContext,
    /// That of the worker, if there is one.
    alarm: Option<Arc<Alarm>>,
}

struct Bay<T> {
    lender: Lender<BoxedChain<T>>,
    chain: Option<BoxedChain<T>>,
    /// Keeps the graph from ending until the chain has been dropped.
    presence: Option<Presence>,
    emitter_is_gone: bool,
}

/// What is to be done with a chain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    Wait,
    Run,
    Pause,
    Finish,
    Discard,
}

impl<T> Station<T> {
    pub(super) fn new() -> (Arc<Self>, Borrower<BoxedChain<T>>) {
        let (lender, borrower) = loan();
        let station = Self {
            link: OnceLock::new(),
            bay: Mutex::new(Bay {
                lender,
                chain: None,
                presence: None,
                emitter_is_gone: false,
            }),
            changed: Condvar::new(),
        };
        (Arc::new(station), borrower)
    }

    pub(super) fn install(
        &self,
        chain: BoxedChain<T>,
        source: NodeContext,
        alarm: Option<Arc<Alarm>>,
        presence: Presence,
    ) {
        let mut bay = self.bay.lock();
        bay.chain = Some(chain);
        bay.presence = Some(presence);
        self.link.get_or_init(|| Link { source, alarm });
    }

    #[inline]
    pub(super) fn is_inlined(&self) -> bool {
        self.link.get().is_some()
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        self.link.get()?.source.control.failure()
    }

    /// Lends the chain if the source is open, waiting for a timer that is running.
    pub(super) fn lend(&self, to: &mut Borrower<BoxedChain<T>>) -> bool {
        let mut bay = self.bay.lock();
        while self.duty(&bay) == Duty::Run {
            if let Some(chain) = bay.chain.take() {
                bay.lender.lend(chain, to);
                return true;
            }
            self.changed.wait(&mut bay);
        }
        false
    }

    /// The emitter is gone.
    pub(super) fn close(&self) {
        self.bay.lock().emitter_is_gone = true;
        self.follow();
    }

    /// Calls the chain back and, unless it is busy, runs its timers or ends it.
    pub(super) fn attend(&self) {
        let mut bay = self.bay.lock();
        bay.recall();
        if matches!(self.duty(&bay), Duty::Run | Duty::Pause)
            && let Some(mut chain) = bay.chain.take()
        {
            // A halt has failed the graph, which the next look at the duty finds.
            let _ = MutexGuard::unlocked(&mut bay, || chain.tick());
            bay.chain = Some(chain);
            self.changed.notify_all();
        }
        self.end_if_due(bay);
    }

    fn end_if_due(&self, mut bay: MutexGuard<'_, Bay<T>>) {
        let duty = self.duty(&bay);
        if let (Duty::Finish | Duty::Discard, Some(link)) = (duty, self.link.get())
            && let Some(mut chain) = bay.chain.take()
        {
            drop(bay);
            if duty == Duty::Finish {
                let _ = chain.finish();
            }
            let _ = link.source.guard(|| {
                drop(chain);
                Ok(())
            });
            let presence = self.bay.lock().presence.take();
            drop(presence);
            link.call_worker();
        }
    }

    fn duty(&self, bay: &Bay<T>) -> Duty {
        match self.link.get().map(|link| link.source.control.state()) {
            None | Some(State::New | State::Starting) => Duty::Wait,
            Some(State::Stopping | State::Stopped | State::Failed) => Duty::Discard,
            Some(State::Draining) => Duty::Finish,
            _ if bay.emitter_is_gone => Duty::Finish,
            Some(State::Quiescing) => Duty::Pause,
            Some(State::Running) => Duty::Run,
        }
    }
}

impl<T> InlineControl for Station<T> {
    fn follow(&self) -> bool {
        let mut bay = self.bay.lock();
        bay.recall();
        self.changed.notify_all();
        let is_at_rest = bay.chain.is_some() || bay.presence.is_none();
        match self.link.get().filter(|link| link.has_worker()) {
            // Waking the worker of a paused chain would keep the graph from being seen at rest.
            Some(_) if self.duty(&bay) == Duty::Pause => {}
            Some(link) => link.call_worker(),
            None => self.end_if_due(bay),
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

impl<T> Bay<T> {
    fn recall(&mut self) {
        if let Some(chain) = self.lender.recall() {
            self.chain = Some(chain);
        }
    }
}

/// The worker of an inline chain. It sleeps but for the chain's timers and its end.
pub(super) struct Keeper<T> {
    pub(super) station: Arc<Station<T>>,
    pub(super) alarm: Arc<Alarm>,
}

impl<T: 'static> Task for Keeper<T> {
    fn run(&mut self, waiter: &mut Waiter) -> Result<(), Halt> {
        let mut due = None;
        while self.station.bay.lock().presence.is_some() {
            match waiter.wait(Awaiting::Input, due, |waker| self.alarm.poll_change(waker))? {
                Some(changed) => due = changed,
                None => {
                    // Whoever now gets the chain runs its timers, and sets the alarm again.
                    self.alarm.clear();
                    due = None;
                    self.station.attend();
                }
            }
        }
        Ok(())
    }
}

impl<T> Drop for Keeper<T> {
    fn drop(&mut self) {
        self.station.attend();
    }
}
