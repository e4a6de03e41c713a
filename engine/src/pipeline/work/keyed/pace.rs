//! How many items and timers a round takes.
//!
//! What they cost in cells and outputs is only known afterwards. So the first round is small, and each
//! sets the size of the next.

use crate::pipeline::work::worker::Worker;

/// About how much memory a round is to take.
const BYTES: usize = 16 << 20;

/// The most chunks' worth that it takes.
const CHUNKS: usize = 64;

pub(super) struct Pace {
    work: usize,
    most: usize,
}

impl Pace {
    pub(super) fn new(worker: &Worker, segment: u32) -> Self {
        let plan = worker.plan();
        let chunks = match plan.makes_calls(segment) {
            true => worker.call.share(segment),
            false => CHUNKS,
        };
        Self {
            work: plan.chunk().records,
            most: plan.chunk().records * worker.group(chunks),
        }
    }

    pub(super) fn work(&self) -> usize {
        self.work
    }

    /// Hears that a round of that much `work` took that many `bytes`.
    pub(super) fn note(&mut self, work: usize, bytes: usize) {
        if work > 0 {
            let fitting = work.saturating_mul(BYTES) / bytes.max(1);
            self.work = fitting.min(self.work.max(4 * work)).clamp(1, self.most);
        }
    }
}
