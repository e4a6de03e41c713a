//! What a keyed stage's closures are given.

use std::fmt;
use std::time::Duration;

use super::time::{duration, nanos};
use crate::pipeline::state::Time;

/// One key of a [keyed stage](crate::Pipeline::keyed), with its state `S`, its timers and its outputs `U`.
///
/// All that is done with it commits together, or is undone if the closure fails.
pub struct KeyContext<'a, K, S, U> {
    pub(super) key: &'a K,
    pub(super) state: &'a mut Option<S>,
    pub(super) outputs: &'a mut Vec<U>,
    pub(super) time: Time,
    pub(super) watermark: Time,
    pub(super) is_timer: bool,
    pub(super) has_ended: bool,
    /// The time of each timer that is set or cancelled, in order, and whether it is set.
    pub(super) timers: Vec<(Time, bool)>,
}

impl<K, S, U> KeyContext<'_, K, S, U> {
    /// The key.
    pub fn key(&self) -> &K {
        self.key
    }

    /// Its state, of up to 16 MiB. `None` takes no room.
    pub fn state(&mut self) -> &mut Option<S> {
        self.state
    }

    /// Passes an item on to the next stage.
    pub fn emit(&mut self, output: U) {
        self.outputs.push(output);
    }

    /// The time of the item or the timer.
    pub fn time(&self) -> Duration {
        duration(self.time)
    }

    /// The time up to which timers fire, once there is one. An item before it is late, and is yours to
    /// take or to reject.
    pub fn watermark(&self) -> Option<Duration> {
        (self.watermark >= 0).then(|| duration(self.watermark))
    }

    /// Whether the input has ended, so that every timer fires whatever its time.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Has the stage's timer closure called for this key, once the watermark has reached `time` or the input
    /// has ended. A key has one timer for each time, and they fire in order.
    ///
    /// The watermark trails the items, and on a bounded input it stands still. So items later than a timer
    /// may come before it fires: compare their times where that matters.
    ///
    /// Once the input has ended, a timer beyond its last event may set another, but that one sets no more.
    ///
    /// # Panics
    ///
    /// If a timer sets one that is not later than itself.
    pub fn set_timer(&mut self, time: Duration) {
        assert!(
            !self.is_timer || nanos(time) > self.time,
            "the timer at {:?} has set one at {time:?}, which is not later",
            self.time()
        );
        self.timers.push((nanos(time), true));
    }

    /// Removes the key's timer at `time`, if it has one.
    pub fn cancel_timer(&mut self, time: Duration) {
        self.timers.push((nanos(time), false));
    }
}

impl<K: fmt::Debug, S: fmt::Debug, U> fmt::Debug for KeyContext<'_, K, S, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyContext")
            .field("key", &self.key)
            .field("state", &self.state)
            .field("time", &self.time())
            .finish_non_exhaustive()
    }
}
