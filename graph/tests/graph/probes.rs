//! Holding a graph still, and waiting for what it gives no signal of.

use std::{
    sync::mpsc::{Receiver, Sender, channel},
    thread,
    time::{Duration, Instant},
};

/// A limit that only a hung test reaches.
pub(crate) const GENEROUS: Duration = Duration::from_secs(120);

/// Holds up whoever calls its function, until it is dropped.
pub(crate) struct Gate {
    arrivals: Receiver<()>,
    _shut: Sender<()>,
}

impl Gate {
    pub(crate) fn new() -> (Self, impl Fn() + Send) {
        let ((arrive, arrivals), (_shut, opened)) = (channel(), channel());
        let pass = move || _ = arrive.send(()).map(|()| opened.recv());
        (Self { arrivals, _shut }, pass)
    }

    pub(crate) fn await_arrival(&self) {
        self.arrivals.recv().unwrap();
    }
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < GENEROUS, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}
