//! How the worker of an inline chain learns that it is needed.

use std::{
    mem,
    task::{Poll, Waker},
    time::Instant,
};

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Alarm(Mutex<Setting>);

#[derive(Default)]
struct Setting {
    due: Option<Instant>,
    changed: bool,
    waker: Option<Waker>,
}

impl Alarm {
    /// Has the worker service the chain at `due`, unless it is to do so sooner.
    pub(super) fn set(&self, due: Instant) {
        let mut setting = self.0.lock();
        setting.due = Some(setting.due.map_or(due, |earlier| earlier.min(due)));
        setting.changed = true;
        let waker = setting.waker.take();
        drop(setting);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub(super) fn clear(&self) {
        self.0.lock().due = None;
    }

    /// Ready with the time that it is set to, once after each [`Self::set`].
    pub(super) fn poll_change(&self, waker: Option<&Waker>) -> Poll<Option<Instant>> {
        let mut setting = self.0.lock();
        if mem::take(&mut setting.changed) {
            return Poll::Ready(setting.due);
        }
        setting.waker = waker.cloned();
        Poll::Pending
    }
}
