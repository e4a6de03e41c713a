//! A pair of fences of which one is free and the other dear.
//!
//! Two threads that each store and then load what the other stores need a full fence on both
//! sides, or both may load the old value. Linux's `membarrier` lets one side pay for both: before
//! the call returns, every running thread of the process has executed a full fence, and every other
//! thread will execute one when it is next scheduled.
//!
//! Let one thread run `store A; light(); load B` and the other `store B; heavy(); load A`. [`light`]
//! keeps the compiler from swapping its two accesses, so the fence that [`heavy`] forces on the
//! first thread falls at some point of that sequence:
//!
//! - after `store A`. Then A is visible before `heavy` returns, and `load A` sees it.
//! - before `store A`, and so before `load B`. B was visible before the forced fence, because
//!   `membarrier` begins with a fence of its own, and `load B` sees it.
//!
//! So one of the loads sees the other thread's store, just as with two full fences. Rust's memory
//! model has no such barrier; the argument rests on the guarantee in `membarrier(2)`. Everywhere
//! else the pair is unavailable and the rings keep their full fences. That is the form loom checks.
//!
//! A kernel may refuse the call later on, as when the process enters a sandbox. The pair is then
//! withdrawn for good, but a thread may be between the two accesses of a light barrier just then.
//! If its `load B` came too early, it has executed `store A`, which at worst sits in its processor's
//! store buffer. That drains by itself within microseconds, and at any interrupt or switch of
//! threads. So [`heavy`] fences and then outwaits it. Each user of the pair pays this at most once.

pub(super) use imp::*;

#[cfg(all(target_os = "linux", not(loom), not(miri)))]
mod imp {
    use std::{
        sync::{
            Once,
            atomic::{
                AtomicBool,
                Ordering::{Relaxed, SeqCst},
                compiler_fence, fence,
            },
        },
        thread,
        time::Duration,
    };

    use rustix::thread::{MembarrierCommand, membarrier};

    /// Two of the longest scheduler ticks, and thousands of times what a store takes to be seen.
    const STORE_DRAIN: Duration = Duration::from_millis(20);

    /// It orders nothing: [`heavy`] keeps its promise whichever value a user of the pair has read.
    static AVAILABLE: AtomicBool = AtomicBool::new(false);

    /// Asks the kernel for the pair. The first call can take milliseconds, so it is made when a
    /// ring is, and never on the path of an item.
    pub(in crate::ring) fn register() {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            let works = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
                && membarrier(MembarrierCommand::PrivateExpedited).is_ok();
            AVAILABLE.store(works, Relaxed);
        });
    }

    /// Whether to begin using the pair. An old kernel or a sandbox may refuse it.
    pub(in crate::ring) fn is_available() -> bool {
        AVAILABLE.load(Relaxed)
    }

    #[inline]
    pub(in crate::ring) fn light() {
        compiler_fence(SeqCst);
    }

    pub(in crate::ring) fn heavy() {
        compiler_fence(SeqCst);
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            AVAILABLE.store(false, Relaxed);
            fence(SeqCst);
            thread::sleep(STORE_DRAIN);
            fence(SeqCst);
        }
        compiler_fence(SeqCst);
    }
}

#[cfg(not(all(target_os = "linux", not(loom), not(miri))))]
mod imp {
    pub(in crate::ring) fn register() {}

    pub(in crate::ring) fn is_available() -> bool {
        false
    }

    #[inline]
    pub(in crate::ring) fn light() {}

    pub(in crate::ring) fn heavy() {
        unreachable!("a wait queue stays fenced where there is no heavy barrier");
    }
}
