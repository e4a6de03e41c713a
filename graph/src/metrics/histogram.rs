//! Distributions, in fixed memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::bump;

/// Each doubling is cut into `1 << PRECISION` buckets.
const PRECISION: u32 = 3;
const BUCKETS: usize = bucket(u64::MAX) + 1;

const fn bucket(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(PRECISION);
    ((shift as usize) << PRECISION) + (value >> shift) as usize
}

/// The greatest value that falls in `bucket`.
const fn ceiling(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    (((bucket - (shift << PRECISION)) as u64) << shift) | ((1 << shift) - 1)
}

/// How the recorded values are distributed. Each is rounded up, by at most an eighth.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram(Vec<(u64, u64)>);

impl Histogram {
    /// How many values were recorded.
    pub fn count(&self) -> u64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// The value that the given share of them, from 0 to 1, do not exceed. `None` if there are none.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let rank = (share.clamp(0.0, 1.0) * self.count() as f64).ceil() as u64;
        let mut seen = 0;
        self.buckets().find_map(|(value, count)| {
            seen += count;
            (seen >= rank).then_some(value)
        })
    }

    /// Each rounded value that was recorded, in rising order, and how often.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().copied()
    }
}

/// A histogram that one thread at a time writes, and any may read.
pub(crate) struct Recorder(Box<[AtomicU64]>);

impl Recorder {
    pub(crate) fn new() -> Self {
        Self((0..BUCKETS).map(|_| AtomicU64::new(0)).collect())
    }

    pub(crate) fn record(&self, value: u64) {
        bump(&self.0[bucket(value)], 1);
    }

    pub(crate) fn read(&self) -> Histogram {
        let counts = self.0.iter().map(|count| count.load(Relaxed)).enumerate();
        let used = counts.filter(|&(_, count)| count > 0);
        Histogram(used.map(|(i, count)| (ceiling(i), count)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_rounded_up_by_at_most_an_eighth() {
        let edges = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for value in (0..300).chain(edges).chain([u64::MAX]) {
            let rounded = ceiling(bucket(value));
            assert!(rounded >= value && rounded - value <= value / 8, "{value}");
        }
    }

    #[test]
    fn quantiles_follow_the_ranks() {
        let recorder = Recorder::new();
        assert_eq!(recorder.read().quantile(0.5), None);
        (1..=10).for_each(|value| recorder.record(value));
        let quantiles = [0.0, 0.5, 1.0].map(|share| recorder.read().quantile(share));
        assert_eq!(quantiles, [Some(1), Some(5), Some(10)]);
    }
}
