//! The primitives that the rings are made of: the real ones, or loom's under `--cfg loom`.

pub(crate) use imp::*;

#[cfg(not(loom))]
mod imp {
    pub(crate) use parking_lot::Mutex;
    pub(crate) use std::{
        sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence},
        thread::yield_now,
    };

    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(std::cell::UnsafeCell::new(value))
        }

        #[inline]
        pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
            access(self.0.get())
        }
    }

    /// Idles the processor for `spins` short moments.
    #[inline]
    pub(crate) fn pause(spins: u32) {
        for _ in 0..spins {
            std::hint::spin_loop();
        }
    }

    /// Stands between two `SeqCst` accesses, which are ordered without it.
    #[inline]
    pub(crate) fn between_seq_cst() {}
}

#[cfg(loom)]
mod imp {
    pub(crate) use loom::{
        cell::UnsafeCell,
        sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence},
        thread::yield_now,
    };

    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().expect("a model stops at its first panic")
        }
    }

    pub(crate) fn pause(_spins: u32) {}

    /// Loom weakens `SeqCst` accesses to acquire and release, so it needs their order spelled out.
    pub(crate) fn between_seq_cst() {
        fence(std::sync::atomic::Ordering::SeqCst);
    }
}
