//! Pauses that grow with each failure in a row.

use std::time::Duration;

/// The bounds of such pauses.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The pause after one failure, before it is cut.
    pub first: Duration,
    /// No pause is longer.
    pub longest: Duration,
}

impl Backoff {
    /// The pause after one or more `failures`. It doubles with each, and is cut by up to half at
    /// random, so that those who failed together do not return together.
    pub fn after(self, failures: u32) -> Duration {
        let factor = 2_f64.powf(f64::from(failures - 1));
        let full = Duration::try_from_secs_f64(self.first.as_secs_f64() * factor)
            .map_or(self.longest, |full| full.min(self.longest));
        full.mul_f64(1.0 - fastrand::f64() / 2.0)
    }
}
