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

pub(super) use imp::*;

#[cfg(all(target_os = "linux", not(loom), not(miri)))]
mod imp {
    use std::sync::{
        LazyLock,
        atomic::{Ordering::SeqCst, compiler_fence},
    };

    use rustix::thread::{MembarrierCommand, membarrier};

    /// Whether the pair may be used. An old kernel or a sandbox may refuse it.
    pub(in crate::ring) fn is_available() -> bool {
        static REGISTERED: LazyLock<bool> = LazyLock::new(|| {
            membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
                && membarrier(MembarrierCommand::PrivateExpedited).is_ok()
        });
        *REGISTERED
    }

    #[inline]
    pub(in crate::ring) fn light() {
        compiler_fence(SeqCst);
    }

    pub(in crate::ring) fn heavy() {
        compiler_fence(SeqCst);
        membarrier(MembarrierCommand::PrivateExpedited)
            .expect("membarrier works once the process has registered for it");
        compiler_fence(SeqCst);
    }
}

#[cfg(not(all(target_os = "linux", not(loom), not(miri))))]
mod imp {
    pub(in crate::ring) fn is_available() -> bool {
        false
    }

    #[inline]
    pub(in crate::ring) fn light() {}

    pub(in crate::ring) fn heavy() {
        unreachable!("a bell stays fenced where there is no heavy barrier");
    }
}
