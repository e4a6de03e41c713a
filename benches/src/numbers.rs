//! The work of the benches in memory: the numbers from 1 up, for a fixed time.
//!
//! Contenders differ a hundredfold in speed, so a fixed count would be too short for some or too
//! long for others.

use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Unit;

/// The unit of [`Run::rate`].
pub const UNIT: Unit = Unit::Rate("M items/s");

/// How long a producer goes on.
pub const DURATION: Duration = Duration::from_millis(300);

/// Numbers sent between two looks at the clock.
const BLOCK: u64 = 16_384;

/// One run of one contender, timed from its creation.
#[derive(Clone, Copy, Debug)]
pub struct Run(Instant);

impl Run {
    /// Starts the clock.
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// Offers consecutive ranges until the time is up or `send` refuses, and returns all that it
    /// offered.
    #[inline]
    pub fn blocks(self, mut send: impl FnMut(Range<u64>) -> bool) -> Range<u64> {
        let mut end = 1 + BLOCK;
        while send(end - BLOCK..end) && self.0.elapsed() < DURATION {
            end += BLOCK;
        }
        1..end
    }

    /// [`Self::blocks`], a number at a time.
    #[inline]
    pub fn items(self, mut send: impl FnMut(u64) -> bool) -> Range<u64> {
        self.blocks(|mut block| block.all(&mut send))
    }

    /// Stops the clock. The result turns a count of items into millions a second.
    pub fn rate(self) -> impl Fn(u64) -> f64 {
        let elapsed = self.0.elapsed();
        move |items| items as f64 / elapsed.as_secs_f64() / 1e6
    }

    /// Stops the clock, checks that `received` is `work` of each number sent, in order, and returns
    /// the rate.
    pub fn finish(
        self,
        sent: Range<u64>,
        work: impl Fn(u64) -> u64,
        received: Checksum,
    ) -> Result<f64> {
        let rate = self.rate()(sent.end - sent.start);
        let expected = Checksum::of(sent.map(work));
        ensure!(
            received == expected,
            "expected {expected:?}, received {received:?}"
        );
        Ok(rate)
    }
}

/// Sensitive to order, at two additions an item.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checksum {
    /// The part that order does not change.
    pub sum: u64,
    sums: u64,
}

impl Checksum {
    /// The checksum of `items`.
    #[inline]
    pub fn of(items: impl IntoIterator<Item = u64>) -> Self {
        Self::default().with(items)
    }

    /// The checksum after further `items`.
    #[inline]
    #[must_use]
    pub fn with(self, items: impl IntoIterator<Item = u64>) -> Self {
        items
            .into_iter()
            .fold(self, |Self { sum, sums }, item| Self {
                sum: sum.wrapping_add(item),
                sums: sums.wrapping_add(sum),
            })
    }
}

/// A consumer to hand to another thread, and where its checksum arrives once it has been dropped.
pub fn tally() -> (impl FnMut(u64) + Send + Unpin, mpsc::Receiver<Checksum>) {
    struct Tally(Checksum, mpsc::Sender<Checksum>);

    impl Tally {
        #[inline]
        fn add(&mut self, item: u64) {
            self.0 = self.0.with([item]);
        }
    }

    impl Drop for Tally {
        fn drop(&mut self) {
            // Nobody listens if the run has failed.
            let _ = self.1.send(self.0);
        }
    }

    let (report, checksum) = mpsc::channel();
    let mut tally = Tally(Checksum::default(), report);
    (move |item| tally.add(item), checksum)
}
