//! One caller at a time for each step, and the refusal of a wait that would never end.

use std::collections::HashMap;
use std::iter::successors;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::{Error, Scope};

/// A scope's name and a step's id.
type Key = (Arc<str>, Arc<str>);

#[derive(Clone, Default)]
struct Lock {
    mutex: Arc<tokio::sync::Mutex<()>>,
    /// Fires when its holder cannot end before the job is suspended.
    stalled: CancellationToken,
}

/// The lock of each step that is in use, and how many hold it or wait for it.
#[derive(Clone, Default)]
pub(super) struct Turns(Arc<Mutex<HashMap<Key, (Lock, usize)>>>);

/// A place in a step's line, given up when it is dropped.
pub(super) struct Turn {
    turns: Turns,
    key: Key,
    stalled: CancellationToken,
    held: Option<OwnedMutexGuard<()>>,
}

/// An effect that is being polled, and those around it.
struct Frame {
    turns: Turns,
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

/// Whether the caller is inside an effect of `scope` that passes `test`.
fn inside(scope: &Scope, mut test: impl FnMut(&Frame) -> bool) -> bool {
    let search = |innermost: &Arc<Frame>| {
        successors(Some(&**innermost), |frame| frame.outer.as_deref()).any(|frame| {
            let same = Arc::ptr_eq(&frame.turns.0, &scope.replay.turns.0);
            same && frame.key.0 == scope.name && test(frame)
        })
    };
    INSIDE.try_with(search).unwrap_or(false)
}

pub(super) fn in_transaction(scope: &Scope) -> bool {
    inside(scope, |frame| frame.transactional)
}

/// The ids of the effects of `scope` that the caller is inside.
pub(super) fn enclosing(scope: &Scope) -> Vec<String> {
    let mut ids = Vec::new();
    inside(scope, |frame| {
        ids.push(frame.key.1.to_string());
        false
    });
    ids
}

/// Fails the effects of `scope` that the caller is inside, whatever they go on to return.
pub(super) fn spoil(scope: &Scope, error: &Error) {
    inside(scope, |frame| {
        frame.misfit.get_or_init(|| error.clone());
        false
    });
}

/// Tells those in line for the effects that the caller is inside to suspend the job as well.
pub(super) fn stall(scope: &Scope) {
    inside(scope, |frame| {
        frame.stalled.cancel();
        false
    });
}

impl Turn {
    pub(super) async fn take(scope: &Scope, id: &str) -> Result<Self, Error> {
        if inside(scope, |frame| &*frame.key.1 == id) {
            let problem = "its effect runs a step with the same id; give the inner one another";
            return Err(Error::invalid(problem));
        }
        let (turns, key) = (scope.replay.turns.clone(), (scope.name.clone(), id.into()));
        let lock = {
            let mut locks = turns.0.lock();
            let (lock, users) = locks.entry(Key::clone(&key)).or_default();
            *users += 1;
            lock.clone()
        };
        let Lock { mutex, stalled } = lock;
        let mut turn = Self {
            turns,
            key,
            stalled,
            held: None,
        };
        turn.held = mutex.clone().try_lock_owned().ok();
        if turn.held.is_none() {
            // Whoever has the turn may be waiting for all else to settle.
            let _aside = scope.job.as_ref().map(|job| job.activity.step_aside());
            turn.held = turn.stalled.run_until_cancelled(mutex.lock_owned()).await;
        }
        match turn.held {
            Some(_) => Ok(turn),
            None => Err(scope.suspend().await),
        }
    }

    /// Runs this turn's effect.
    pub(super) async fn enter<T>(
        &self,
        transactional: bool,
        effect: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let frame = Arc::new(Frame {
            turns: self.turns.clone(),
            key: self.key.clone(),
            transactional,
            stalled: self.stalled.clone(),
            misfit: OnceLock::new(),
            outer: INSIDE.try_with(Arc::clone).ok(),
        });
        let outcome = INSIDE.scope(frame.clone(), effect).await;
        frame.misfit.get().cloned().map_or(outcome, Err)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut locks = self.turns.0.lock();
        let (_, users) = locks.get_mut(&self.key).expect("a turn keeps its entry");
        *users -= 1;
        if *users == 0 {
            locks.remove(&self.key);
        }
    }
}
