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
    /// One large key takes as much memory for one item as for many, so only a round that has been given up
    /// takes the work below a chunk.
    least: usize,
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
            least: plan.chunk().records,
            most: plan.chunk().records * worker.group(chunks),
        }
    }

    pub(super) fn work(&self) -> usize {
        self.work
    }

    /// Hears that a round of that much `work` took that many `bytes`, or was given up.
    pub(super) fn note(&mut self, work: usize, bytes: Option<usize>) {
        let Some(bytes) = bytes else {
            self.work = (work.min(self.work) / 8).max(1);
            self.least = self.least.min(self.work);
            return;
        };
        if work > 0 {
            let fitting = work.saturating_mul(BYTES) / bytes.max(1);
            self.work = fitting
                .min(self.work.max(4 * work))
                .clamp(self.least, self.most);
        }
    }
}
