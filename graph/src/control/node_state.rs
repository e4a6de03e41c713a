//! What one node has counted, and what its thread is doing.

use std::{
    sync::{
        OnceLock,
        atomic::{
            AtomicBool, AtomicU8, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    task::Waker,
    thread::Thread,
};

use parking_lot::Mutex;

use crate::metrics::{Counter, WorkerState};

/// The figures order nothing, so every access to them is relaxed. The lock under which a worker
/// leaves makes them exact for whoever sees the graph's end.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct NodeState {
    pub(super) shed: AtomicU64,
    pub(super) held: AtomicU64,
    /// Its outputs, as `outputs` says, wrapping. If that is unset, its edges have counted them.
    pub(crate) surplus: AtomicU64,
    pub(crate) outputs: OnceLock<Outputs>,
    pub(super) is_poisoned: AtomicBool,
    /// For a hosted node, the inputs that have not been read to their end. For an inline source,
    /// 1 until its chain has ended.
    pub(super) open_inlets: AtomicUsize,
    pub(super) counters: [AtomicU64; Counter::COUNT],
    /// In use if a thread begins at this node.
    pub(crate) thread: ThreadStatus,
}

impl NodeState {
    pub(crate) fn count(&self, counter: Counter) -> u64 {
        self.counters[counter as usize].load(Relaxed)
    }
}

/// Which of its outputs a node counts.
#[derive(Clone, Copy)]
pub(crate) enum Outputs {
    All,
    /// How many more it has made than it had inputs. A node that makes one of each counts nothing.
    BeyondInputs,
}

/// What a worker is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// There is no thread, or it has yet to start.
    Absent,
    /// It has an item in hand that no node counts as held.
    Handling,
    /// It is running other logic, or waits for work that it has begun.
    Working,
    /// It waits for input or for a timer.
    Timed,
    /// Only input can wake it.
    Idle,
    Ended,
}

/// A wait for room that ends by itself.
const TIMED: usize = usize::MAX;

/// What a worker's thread is doing. Only that worker writes it, between batches.
#[derive(Default)]
pub(crate) struct ThreadStatus {
    activity: AtomicU8,
    /// How often it has looked for input and found nothing to do. The release pairs with the
    /// acquire of an observer, who then sees all that the worker sent before it looked.
    looks: AtomicU64,
    /// 0, unless it waits for room: then [`TIMED`], or one more than the edge's index.
    blocked: AtomicUsize,
    pub(crate) handle: OnceLock<Thread>,
    /// For a thread that sleeps in a way of its own.
    waker: Mutex<Option<Waker>>,
}

impl ThreadStatus {
    pub(crate) fn set(&self, activity: Activity) {
        self.activity.store(activity as u8, Release);
    }

    pub(crate) fn activity(&self) -> Activity {
        use Activity::{Absent, Ended, Handling, Idle, Timed, Working};
        [Absent, Handling, Working, Timed, Idle, Ended][usize::from(self.activity.load(Acquire))]
    }

    pub(super) fn worker_state(&self) -> Option<WorkerState> {
        match self.activity() {
            Activity::Absent => None,
            _ if self.blocked.load(Relaxed) != 0 => Some(WorkerState::Blocked),
            Activity::Handling | Activity::Working => Some(WorkerState::Busy),
            Activity::Timed | Activity::Idle => Some(WorkerState::Idle),
            Activity::Ended => Some(WorkerState::Ended),
        }
    }

    /// Whether there is a thread that has started and not ended.
    pub(crate) fn is_live(&self) -> bool {
        !matches!(self.activity(), Activity::Absent | Activity::Ended)
    }

    pub(crate) fn looked(&self) {
        self.looks.store(self.looks.load(Relaxed) + 1, Release);
    }

    pub(crate) fn looks(&self) -> u64 {
        self.looks.load(Acquire)
    }

    pub(super) fn block(&self, edge: usize, is_timed: bool) {
        let blocked = if is_timed { TIMED } else { edge + 1 };
        self.blocked.store(blocked, Relaxed);
    }

    pub(super) fn unblock(&self) {
        self.blocked.store(0, Relaxed);
    }

    /// The edge on which it waits for room without a limit.
    pub(crate) fn blocked_on(&self) -> Option<usize> {
        let blocked = self.blocked.load(Relaxed);
        blocked.checked_sub(1).filter(|_| blocked != TIMED)
    }

    /// Has a waiting worker look again.
    pub(super) fn wake(&self) {
        if let Some(thread) = self.handle.get() {
            thread.unpark();
        }
        let waker = self.waker.lock().take();
        waker.into_iter().for_each(Waker::wake);
    }

    /// Has the next [`Self::wake`] wake `waker`. The lock shows the caller all that led to earlier
    /// ones.
    pub(crate) fn register(&self, waker: &Waker) {
        self.waker
            .lock()
            .get_or_insert_with(|| waker.clone())
            .clone_from(waker);
    }
}
