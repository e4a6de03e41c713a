//! The key, the clock and the expiry of a stage with state of the user's own.

use std::fmt;
use std::time::Duration;

use super::time::{TimeOf, length, nanos};
use crate::pipeline::keyed::Timing;

/// How a stage finds an item's key, what time it is, and how long state lasts.
///
/// A closure that gives the key converts into one with the defaults: processing time, by the database's
/// clock, and state that stays until the run is deleted.
///
/// ```
/// # use std::time::Duration;
/// # use braidway::{Pipeline, pipeline::KeyBy};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Click { id: u64, second: u64 }
/// # fn once(clicks: Pipeline<Click>) -> Pipeline<Click> {
/// let ids = KeyBy::new(|click: &Click| click.id)
///     .event_time(|click| Duration::from_secs(click.second))
///     .expire_after(Duration::from_hours(24));
/// clicks.distinct("once", ids)
/// # }
/// ```
#[must_use]
pub struct KeyBy<T, K> {
    pub(super) key_of: Box<dyn Fn(&T) -> K + Send + Sync>,
    pub(super) time_of: Option<TimeOf<T>>,
    lateness: Duration,
    pub(super) lifetime: Option<Duration>,
}

impl<T, K> KeyBy<T, K> {
    /// Keys items by what `key` gives, which may take up to 1 KiB as it is stored.
    pub fn new(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self {
            key_of: Box::new(key),
            time_of: None,
            lateness: Duration::ZERO,
            lifetime: None,
        }
    }

    /// Takes each item's time from the item, as time since an epoch of your choice. Timers and expiry then
    /// go by the watermark.
    pub fn event_time(self, time: impl Fn(&T) -> Duration + Send + Sync + 'static) -> Self {
        Self {
            time_of: Some(Box::new(time)),
            ..self
        }
    }

    /// Keeps the watermark this far behind the newest event. The default is zero.
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness, ..self }
    }

    /// Forgets a key's state once it has had no item for this long. Its timers still fire.
    ///
    /// In event time, an item that is this far behind the watermark is rejected as late.
    pub fn expire_after(self, lifetime: Duration) -> Self {
        Self {
            lifetime: Some(lifetime),
            ..self
        }
    }

    /// What is wrong with it, if anything is.
    pub(in crate::pipeline) fn check(&self) -> Result<(), String> {
        if self.time_of.is_none() && !self.lateness.is_zero() {
            return Err("has a `lateness` and no `event_time`; give it both or neither".into());
        } else if self.lifetime == Some(Duration::ZERO) {
            return Err("has `expire_after` of zero, and would keep nothing; use more".into());
        }
        length("lateness", self.lateness)?;
        length("expire_after", self.lifetime.unwrap_or_default()).map(drop)
    }

    pub(super) fn timing(&self) -> Option<Timing> {
        (self.time_of.as_ref()).map(|_| Timing::new(nanos(self.lateness), 0))
    }

    pub(super) fn time(&self, item: &T) -> Duration {
        (self.time_of.as_ref()).map_or(Duration::ZERO, |time_of| time_of(item))
    }
}

impl<T, K, F: Fn(&T) -> K + Send + Sync + 'static> From<F> for KeyBy<T, K> {
    fn from(key: F) -> Self {
        Self::new(key)
    }
}

impl<T, K> fmt::Debug for KeyBy<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyBy")
            .field("lateness", &self.lateness)
            .field("expire_after", &self.lifetime)
            .finish_non_exhaustive()
    }
}
