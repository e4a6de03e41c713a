//! Periods that differ a little each time, so that processes fall out of step.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior};

/// Stretches a period by up to a tenth.
pub(super) fn jittered(period: Duration) -> Duration {
    period.mul_f64(1.0 + fastrand::f64() / 10.0)
}

/// A [`jittered`] timer that first fires after one period, and does not make up for ticks that it missed.
pub(super) fn every(period: Duration) -> Interval {
    let period = jittered(period);
    let mut timer = tokio::time::interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}
