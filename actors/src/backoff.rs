//! Waiting between the tries of what keeps failing.

use std::time::Duration;

use braidway_admission::internal;

const PAUSES: internal::Backoff = internal::Backoff {
    first: Duration::from_millis(10),
    longest: Duration::from_secs(2),
};

/// Pauses between tries of a call: 10 ms at first, doubling up to 2 s, each cut by up to half at
/// random so that rivals fall out of step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    /// Waits before the next try.
    pub async fn pause(&mut self) {
        self.tries += 1;
        tokio::time::sleep(PAUSES.after(self.tries)).await;
    }

    /// How many pauses there have been.
    pub fn tries(&self) -> u32 {
        self.tries
    }
}
