//! Holding up a stage, on however many threads it runs.

use std::sync::mpsc::{Receiver, Sender, channel};

use parking_lot::Mutex;

pub(crate) struct Latch(Mutex<Receiver<()>>);

/// The latch is shut until the sender is dropped.
pub(crate) fn latch() -> (Sender<()>, Latch) {
    let (keep_shut, opened) = channel();
    (keep_shut, Latch(Mutex::new(opened)))
}

impl Latch {
    /// Blocks until the latch is open, and gives `true`.
    pub(crate) fn wait(&self) -> bool {
        self.0.lock().recv().is_err()
    }
}
