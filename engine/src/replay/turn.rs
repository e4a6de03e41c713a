//! One caller at a time for each step, and the refusal of a wait that would never end.

use std::collections::HashMap;
use std::iter::successors;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::Error;

/// A scope's name and a step's id.
type Key = (Arc<str>, Arc<str>);

#[derive(Clone, Default)]
struct Lock {
    mutex: Arc<tokio::sync::Mutex<()>>,
    /// Fires when whoever has it cannot end before the job is suspended.
    stalled: CancellationToken,
}

/// The lock of each step that is in use, and how many have it or wait for it.
#[derive(Clone, Default)]
pub(super) struct Locks(Arc<Mutex<HashMap<Key, (Lock, usize)>>>);

/// The turns of one scope's steps.
#[derive(Clone)]
pub(super) struct Turns {
    locks: Locks,
    scope: Arc<str>,
}

/// A caller in a step's line, who leaves it when this is dropped.
pub(super) struct Turn {
    locks: Locks,
    key: Key,
    lock: Lock,
    guard: Option<OwnedMutexGuard<()>>,
}

/// An effect that is being polled, and those around it.
struct Frame {
    locks: Locks,
    key: Key,
    transactional: bool,
    stalled: CancellationToken,
    /// The first misfit that a step or gate inside it met.
    misfit: OnceLock<Error>,
    outer: Option<Arc<Frame>>,
}

tokio::task_local! {
    /// Set only while an effect is polled, so the siblings in a `join!` do not see each other.
    static INSIDE: Arc<Frame>;
}

impl Turns {
    pub(super) fn new(locks: Locks, scope: Arc<str>) -> Self {
        Self { locks, scope }
    }

    /// Joins the line of the step `id`.
    pub(super) fn join(&self, id: &str) -> Result<Turn, Error> {
        if self.inside(|frame| &*frame.key.1 == id) {
            let problem = "its effect runs a step with the same id; give the inner one another";
            return Err(Error::invalid(problem));
        }
        let key = (self.scope.clone(), id.into());
        let mut locks = self.locks.0.lock();
        let (lock, users) = locks.entry(Key::clone(&key)).or_default();
        *users += 1;
        Ok(Turn {
            locks: self.locks.clone(),
            key,
            lock: lock.clone(),
            guard: None,
        })
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.inside(|frame| frame.transactional)
    }

    /// The ids of the effects that the caller is inside.
    pub(super) fn enclosing(&self) -> Vec<String> {
        let mut ids = Vec::new();
        self.inside(|frame| {
            ids.push(frame.key.1.to_string());
            false
        });
        ids
    }

    /// Fails the effects that the caller is inside, whatever they go on to return.
    pub(super) fn spoil(&self, error: &Error) {
        self.inside(|frame| {
            frame.misfit.get_or_init(|| error.clone());
            false
        });
    }

    /// Tells those in line for the effects that the caller is inside to suspend the job as well.
    pub(super) fn stall(&self) {
        self.inside(|frame| {
            frame.stalled.cancel();
            false
        });
    }

    /// Whether the caller is inside an effect of this scope that passes `test`.
    fn inside(&self, mut test: impl FnMut(&Frame) -> bool) -> bool {
        let search = |innermost: &Arc<Frame>| {
            successors(Some(&**innermost), |frame| frame.outer.as_deref()).any(|frame| {
                let same = Arc::ptr_eq(&frame.locks.0, &self.locks.0);
                same && frame.key.0 == self.scope && test(frame)
            })
        };
        INSIDE.try_with(search).unwrap_or(false)
    }
}

impl Turn {
    /// Takes the turn if it is free, and says whether it was.
    pub(super) fn try_take(&mut self) -> bool {
        self.guard = self.lock.mutex.clone().try_lock_owned().ok();
        self.guard.is_some()
    }

    /// Waits for the turn. Gives `false` if whoever has it cannot end before the job is suspended.
    pub(super) async fn take(&mut self) -> bool {
        let Lock { mutex, stalled } = &self.lock;
        self.guard = stalled
            .run_until_cancelled(mutex.clone().lock_owned())
            .await;
        self.guard.is_some()
    }

    /// Runs this turn's effect.
    pub(super) async fn enter<T>(
        &self,
        transactional: bool,
        effect: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let frame = Arc::new(Frame {
            locks: self.locks.clone(),
            key: self.key.clone(),
            transactional,
            stalled: self.lock.stalled.clone(),
            misfit: OnceLock::new(),
            outer: INSIDE.try_with(Arc::clone).ok(),
        });
        let outcome = INSIDE.scope(frame.clone(), effect).await;
        frame.misfit.get().cloned().map_or(outcome, Err)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock();
        let (_, users) = locks.get_mut(&self.key).expect("a turn keeps its entry");
        *users -= 1;
        if *users == 0 {
            locks.remove(&self.key);
        }
    }
}
