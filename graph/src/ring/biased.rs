//! A biased lock: one thread uses its value at almost no cost, and another can revoke that right.
//!
//! The price falls on the rare side. The fast side stores `in_use` and then loads `granted`; the
//! slow side stores `granted` and then loads `in_use`. With a [`barrier`] pair between them, at
//! least one sees the other's store. So:
//!
//! - if the slow side finds the value out of use, every later use finds the grant revoked;
//! - if it finds it in use, the fast side learns of the revocation as that use ends, since it
//!   clears `in_use` and loads `granted` in the same way.
//!
//! Neither side ever waits.

use std::sync::{
    Arc,
    atomic::Ordering::{Acquire, Relaxed, Release, SeqCst},
};

use super::{
    barrier,
    sync::{AtomicBool, UnsafeCell, fence},
};

struct Shared<V> {
    value: UnsafeCell<Option<V>>,
    granted: AtomicBool,
    in_use: AtomicBool,
    /// Written only while both sides are borrowed exclusively, so they agree on it.
    has_barrier: AtomicBool,
}

// SAFETY: one thread at a time reaches the value, as the module explains, so it is only ever sent.
unsafe impl<V: Send> Sync for Shared<V> {}

/// The side that grants the value and revokes it.
pub(crate) struct SlowSide<V>(Arc<Shared<V>>);

/// The side that uses the value.
pub(crate) struct FastSide<V>(Arc<Shared<V>>);

/// The two sides of a lock, with nothing granted yet.
pub(crate) fn biased_lock<V>() -> (SlowSide<V>, FastSide<V>) {
    barrier::register();
    let shared = Arc::new(Shared {
        value: UnsafeCell::new(None),
        granted: AtomicBool::new(false),
        in_use: AtomicBool::new(false),
        has_barrier: AtomicBool::new(barrier::is_available()),
    });
    (SlowSide(Arc::clone(&shared)), FastSide(shared))
}

impl<V> SlowSide<V> {
    pub(crate) fn grant(&mut self, value: V, to: &mut FastSide<V>) {
        assert!(Arc::ptr_eq(&self.0, &to.0), "the sides of two locks");
        // SAFETY: both sides are borrowed exclusively, so nobody else can reach the value.
        self.0.value.with_mut(|slot| unsafe { *slot = Some(value) });
        self.0.has_barrier.store(barrier::is_available(), Relaxed);
        self.0.granted.store(true, Relaxed);
    }

    /// Ends the grant, and takes the value unless it is in use. In that case the fast side is told
    /// when it has finished, and a later call gets the value.
    pub(crate) fn revoke(&mut self) -> Option<V> {
        let shared = &*self.0;
        if shared.granted.load(Relaxed) {
            shared.granted.store(false, Relaxed);
            if shared.has_barrier.load(Relaxed) {
                barrier::heavy();
            } else {
                fence(SeqCst);
            }
        }
        // Acquire pairs with the release at the end of `FastSide::with`.
        if shared.in_use.load(Acquire) {
            return None;
        }
        // SAFETY: no use is under way, and any later one sees that the grant has ended.
        shared.value.with_mut(|slot| unsafe { (*slot).take() })
    }
}

impl<V> FastSide<V> {
    /// Calls `work` with the value, or with `None` if it is not granted. Returns its result, and
    /// whether the grant still stands. If not, a revocation may have found the value in use.
    #[inline]
    pub(crate) fn with<R>(&mut self, work: impl FnOnce(Option<&mut V>) -> R) -> (R, bool) {
        let shared = &*self.0;
        shared.in_use.store(true, Relaxed);
        let result = if shared.is_granted() {
            // SAFETY: a revocation from now on sees `in_use`, and leaves the value alone.
            shared
                .value
                .with_mut(|slot| work(unsafe { (*slot).as_mut() }))
        } else {
            work(None)
        };
        shared.in_use.store(false, Release);
        (result, shared.is_granted())
    }
}

impl<V> Shared<V> {
    /// The fast side's half of the handshake.
    #[inline]
    fn is_granted(&self) -> bool {
        if self.has_barrier.load(Relaxed) {
            barrier::light();
        } else {
            fence(SeqCst);
        }
        self.granted.load(Relaxed)
    }
}

#[cfg(all(test, loom))]
mod models {
    use loom::thread;

    use super::biased_lock;

    /// Loom itself reports a use that overlaps the taking.
    #[test]
    fn a_revocation_gets_the_value_or_the_fast_side_learns_of_it() {
        loom::model(|| {
            let (mut slow_side, mut fast_side) = biased_lock();
            slow_side.grant(0, &mut fast_side);
            let using = thread::spawn(move || {
                let mut add = || {
                    fast_side.with(|total| {
                        total.map_or(0, |total| {
                            *total += 1;
                            1
                        })
                    })
                };
                let ((first, _), (second, is_granted)) = (add(), add());
                (first + second, is_granted)
            });
            let taken = slow_side.revoke().or_else(|| slow_side.revoke());
            let (uses, is_granted) = using.join().unwrap();
            assert!(taken.is_some() || !is_granted);
            assert_eq!(taken.or_else(|| slow_side.revoke()), Some(uses));
        });
    }
}
