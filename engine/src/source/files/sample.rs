//! A bounded sample of a file's records, by which a corrected copy of the file is recognised.

use std::fmt::Write;

/// The most records that a sample holds, besides the last.
const LIMIT: usize = 1024;
const DIGITS: usize = 16;

/// The hash of every record up to the limit, and beyond that of every 2nd, 4th, 8th and so on.
#[derive(Default)]
pub(super) struct Sampler {
    hashes: Vec<u64>,
    /// The base-2 logarithm of the distance between sampled records.
    shift: u32,
    records: u64,
}

impl Sampler {
    /// Counts a record, and calls `hash` only if it is sampled.
    #[inline]
    pub(super) fn add(&mut self, hash: impl FnOnce() -> u64) {
        if self.records.trailing_zeros() >= self.shift {
            if self.hashes.len() == LIMIT {
                self.hashes = self.hashes.iter().copied().step_by(2).collect();
                self.shift += 1;
            }
            self.hashes.push(hash());
        }
        self.records += 1;
    }

    pub(super) fn records(&self) -> u64 {
        self.records
    }

    /// The sample as text, with the hash of the last record.
    pub(super) fn encode(&self, last: u64) -> String {
        let last = Some(&last).filter(|&last| self.hashes.last() != Some(last));
        let mut text = String::with_capacity((self.hashes.len() + 1) * DIGITS);
        for hash in self.hashes.iter().chain(last) {
            let _ = write!(text, "{hash:0DIGITS$x}");
        }
        text
    }

    pub(super) fn decode(text: &str) -> impl Iterator<Item = u64> {
        let hash = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        text.as_bytes().chunks(DIGITS).filter_map(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_evenly_spread_and_has_the_last_record() {
        for (records, stride) in [(1, 1), (1024, 1), (1025, 2), (100_000, 128)] {
            let mut sample = Sampler::default();
            (0..records).for_each(|n| sample.add(|| n));
            let mut expected = Vec::from_iter((0..records).step_by(stride).chain([records - 1]));
            expected.dedup();
            let stored = sample.encode(records - 1);
            assert_eq!(Vec::from_iter(Sampler::decode(&stored)), expected);
        }
    }
}
