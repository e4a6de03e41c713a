//! What a runtime has refused, and how long its operations took.

use std::time::Duration;

/// The last band begins at about 18 minutes.
const BANDS: usize = 32;

/// A runtime's totals since it was made.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Requests refused as an [overload](crate::Error::is_overload).
    pub refused: u64,
    /// Released operations by their time since acceptance. Band `n` has those under 2ⁿ µs that fit
    /// no earlier band, and the last has the rest.
    pub durations: [Band; BANDS],
}

/// Operations that took about as long as each other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Band {
    /// How many there were.
    pub count: u64,
    /// How long they took in all.
    pub total: Duration,
}

impl Statistics {
    pub(crate) fn release(&mut self, took: Duration) {
        let digits = u128::BITS - took.as_micros().leading_zeros();
        let band = &mut self.durations[(digits as usize).min(BANDS - 1)];
        band.count += 1;
        band.total = band.total.saturating_add(took);
    }
}
