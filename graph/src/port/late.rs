//! Handles are given out while a graph is declared, but their rings exist only once it is built.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

struct Cell<V> {
    /// Ready with `None` if the value will never come, or has been taken.
    value: Poll<Option<V>>,
    waker: Option<Waker>,
}

/// A value that arrives later. If this is dropped first, so is the value when it comes.
pub(super) struct Late<V>(Arc<Mutex<Cell<V>>>);

/// Supplies a [`Late`] value or, by being dropped, says that none will come.
pub(super) struct Promise<V> {
    cell: Arc<Mutex<Cell<V>>>,
    value: Option<V>,
}

pub(super) fn late<V>() -> (Promise<V>, Late<V>) {
    let cell = Arc::new(Mutex::new(Cell {
        value: Poll::Pending,
        waker: None,
    }));
    let late = Late(Arc::clone(&cell));
    (Promise { cell, value: None }, late)
}

impl<V> Late<V> {
    pub(super) fn poll_take(&self, waker: Option<&Waker>) -> Poll<Option<V>> {
        let mut cell = self.0.lock();
        if let Poll::Ready(value) = &mut cell.value {
            return Poll::Ready(value.take());
        }
        cell.waker = waker.cloned();
        Poll::Pending
    }
}

impl<V> Promise<V> {
    pub(super) fn keep(mut self, value: V) {
        self.value = Some(value);
    }
}

impl<V> Drop for Promise<V> {
    fn drop(&mut self) {
        let mut cell = self.cell.lock();
        cell.value = Poll::Ready(self.value.take());
        let waker = cell.waker.take();
        drop(cell);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
