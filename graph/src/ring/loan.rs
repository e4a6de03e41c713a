//! A value that one thread uses at almost no cost, and that another can call back.
//!
//! It is a lock whose price falls on the rare side. The borrower stores `in_use` and then loads
//! `lent`; the lender stores `lent` and then loads `in_use`. With a [`barrier`] pair between them,
//! at least one sees the other's store. So:
//!
//! - if the lender finds the value out of use, every later use finds it called back;
//! - if the lender finds it in use, the borrower learns of the call as that use ends, since it
//!   clears `in_use` and loads `lent` in the same way.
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
    lent: AtomicBool,
    in_use: AtomicBool,
    /// Written only while both sides are borrowed exclusively, so they agree on it.
    has_barrier: AtomicBool,
}

// SAFETY: one thread at a time reaches the value, as the module explains, so it is only ever sent.
unsafe impl<V: Send> Sync for Shared<V> {}

/// The side that hands the value over and calls it back.
pub(crate) struct Lender<V>(Arc<Shared<V>>);

/// The side that uses the value.
pub(crate) struct Borrower<V>(Arc<Shared<V>>);

/// The two sides of a loan, with nothing lent yet.
pub(crate) fn loan<V>() -> (Lender<V>, Borrower<V>) {
    barrier::register();
    let shared = Arc::new(Shared {
        value: UnsafeCell::new(None),
        lent: AtomicBool::new(false),
        in_use: AtomicBool::new(false),
        has_barrier: AtomicBool::new(barrier::is_available()),
    });
    (Lender(Arc::clone(&shared)), Borrower(shared))
}

impl<V> Lender<V> {
    pub(crate) fn lend(&mut self, value: V, to: &mut Borrower<V>) {
        assert!(Arc::ptr_eq(&self.0, &to.0), "the sides of two loans");
        // SAFETY: both sides are borrowed exclusively, so nobody else can reach the value.
        self.0.value.with_mut(|slot| unsafe { *slot = Some(value) });
        self.0.has_barrier.store(barrier::is_available(), Relaxed);
        self.0.lent.store(true, Relaxed);
    }

    /// Ends the loan, and takes the value unless it is in use. In that case the borrower is told
    /// when it has finished, and a later call gets the value.
    pub(crate) fn recall(&mut self) -> Option<V> {
        let shared = &*self.0;
        if shared.lent.load(Relaxed) {
            shared.lent.store(false, Relaxed);
            if shared.has_barrier.load(Relaxed) {
                barrier::heavy();
            } else {
                fence(SeqCst);
            }
        }
        // Acquire pairs with the release at the end of `Borrower::with`.
        if shared.in_use.load(Acquire) {
            return None;
        }
        // SAFETY: no use is under way, and any later one sees that the loan has ended.
        shared.value.with_mut(|slot| unsafe { (*slot).take() })
    }
}

impl<V> Borrower<V> {
    /// Calls `work` with the value, or with `None` if it is not on loan. Returns its result, and
    /// whether the loan still stands. If it does not, a recall may have found the value in use.
    #[inline]
    pub(crate) fn with<R>(&mut self, work: impl FnOnce(Option<&mut V>) -> R) -> (R, bool) {
        let shared = &*self.0;
        shared.in_use.store(true, Relaxed);
        let result = if shared.is_lent() {
            // SAFETY: a recall from now on sees `in_use`, and leaves the value alone.
            shared
                .value
                .with_mut(|slot| work(unsafe { (*slot).as_mut() }))
        } else {
            work(None)
        };
        shared.in_use.store(false, Release);
        (result, shared.is_lent())
    }
}

impl<V> Shared<V> {
    /// The borrower's half of the handshake.
    #[inline]
    fn is_lent(&self) -> bool {
        if self.has_barrier.load(Relaxed) {
            barrier::light();
        } else {
            fence(SeqCst);
        }
        self.lent.load(Relaxed)
    }
}

#[cfg(all(test, loom))]
mod models {
    use loom::thread;

    use super::loan;

    /// Loom itself reports a use that overlaps the taking.
    #[test]
    fn a_recall_gets_the_value_or_the_borrower_hears_of_it() {
        loom::model(|| {
            let (mut lender, mut borrower) = loan();
            lender.lend(0, &mut borrower);
            let borrowing = thread::spawn(move || {
                let mut add = || {
                    borrower.with(|total| {
                        total.map_or(0, |total| {
                            *total += 1;
                            1
                        })
                    })
                };
                let ((first, _), (second, is_lent)) = (add(), add());
                (first + second, is_lent)
            });
            let taken = lender.recall().or_else(|| lender.recall());
            let (uses, is_lent) = borrowing.join().unwrap();
            assert!(taken.is_some() || !is_lent);
            assert_eq!(taken.or_else(|| lender.recall()), Some(uses));
        });
    }
}
