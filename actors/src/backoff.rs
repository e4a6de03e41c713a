use std::time::Duration;

/// Pauses between tries of a call: 10 ms at first, doubling up to 2 s, each cut by up to half at
/// random so that rivals fall out of step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    tries: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(10);
    const LONGEST: Duration = Duration::from_secs(2);

    /// Waits before the next try.
    pub async fn pause(&mut self) {
        let pause = Self::LONGEST.min(Self::FIRST * (1 << self.tries.min(16)));
        self.tries += 1;
        tokio::time::sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
    }

    /// How many pauses there have been.
    pub fn tries(&self) -> u32 {
        self.tries
    }
}
