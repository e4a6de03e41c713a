//! Where an event's time comes from.

use std::{
    fmt,
    time::{Duration, Instant, SystemTime},
};

/// What gives an event of type `T` its time: [`ProcessingTime`] or [`EventTime`]. Only this crate
/// implements it.
pub trait Clock<T>: Sealed + Send + 'static {
    /// The time of `event`, since the epoch.
    #[doc(hidden)]
    fn time_of(&mut self, event: &T) -> Duration;

    /// The clock, if it moves without events.
    #[doc(hidden)]
    fn running(&self) -> Option<&ProcessingTime>;
}

pub trait Sealed {}

/// An event's time is when it reaches the node, since the Unix epoch.
///
/// The system's clock is read once, so that windows begin on round times. From then on the
/// monotonic clock counts, and setting the system's has no effect.
#[derive(Clone, Copy, Debug)]
pub struct ProcessingTime {
    origin: Instant,
    since_epoch: Duration,
}

impl ProcessingTime {
    pub(super) fn new() -> Self {
        Self {
            origin: Instant::now(),
            since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        }
    }

    pub(super) fn time_at(&self, instant: Instant) -> Duration {
        self.since_epoch + instant.duration_since(self.origin)
    }

    pub(super) fn instant_of(&self, time: Duration) -> Instant {
        self.origin + time.saturating_sub(self.since_epoch)
    }
}

impl Sealed for ProcessingTime {}

impl<T> Clock<T> for ProcessingTime {
    #[inline]
    fn time_of(&mut self, _: &T) -> Duration {
        self.time_at(Instant::now())
    }

    #[inline]
    fn running(&self) -> Option<&Self> {
        Some(self)
    }
}

/// An event carries its own time. See [`Windows::event_time`](super::Windows::event_time).
#[derive(Clone, Copy)]
pub struct EventTime<F>(pub(super) F);

impl<F> Sealed for EventTime<F> {}

impl<T, F: FnMut(&T) -> Duration + Send + 'static> Clock<T> for EventTime<F> {
    #[inline]
    fn time_of(&mut self, event: &T) -> Duration {
        (self.0)(event)
    }

    #[inline]
    fn running(&self) -> Option<&ProcessingTime> {
        None
    }
}

impl<F> fmt::Debug for EventTime<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventTime").finish_non_exhaustive()
    }
}
