//! The settings of a window node.

use std::time::Duration;

use super::{
    EventTime, Fixed, ProcessingTime, Sessions,
    store::{Invalid, length},
};

/// The most events that a jump in time may need to confirm it.
const MAX_QUORUM: usize = 4096;

/// How [`Flow::window`](crate::Flow::window) cuts time: a shape `S`, by a clock `C`.
///
/// Every length must be more than zero and at most 20 years, or the build fails.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Windows<S, C = ProcessingTime> {
    pub(super) shape: S,
    pub(super) clock: C,
    pub(super) settings: Settings,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) lateness: Duration,
    pub(super) max_jump: Option<(Duration, usize)>,
    pub(super) max_open: usize,
    /// One window too many has others emitted early, and does not fail the node.
    pub(super) evicts: bool,
    /// An untimely event is passed on as such, and does not fail the node.
    pub(super) allows_untimely: bool,
}

impl Windows<Fixed> {
    /// Windows of `size` that follow one another from the epoch. An event is in exactly one.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of `size`, of which one begins every `slide`.
    ///
    /// An event is folded into each that holds it: `size / slide` of them, which must be from 1 to
    /// 4,096.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        Self::of(Fixed { size, slide })
    }
}

impl<M> Windows<Sessions<M>> {
    /// Windows that last until their key has had no event for `gap`.
    ///
    /// An event that comes out of order can bridge two sessions. `merge` then adds the value of
    /// the later one to that of the earlier.
    pub fn sessions<A>(gap: Duration, merge: M) -> Self
    where
        M: FnMut(&mut A, A),
    {
        Self::of(Sessions { gap, merge })
    }
}

impl<S> Windows<S> {
    fn of(shape: S) -> Self {
        Self {
            shape,
            clock: ProcessingTime::new(),
            settings: Settings {
                lateness: Duration::ZERO,
                max_jump: None,
                max_open: 1_000_000,
                evicts: false,
                allows_untimely: false,
            },
        }
    }

    /// Takes each event's time from the event, as time since an epoch of your choice.
    ///
    /// Only events then move time, so a stream that falls silent keeps its last windows open until
    /// it goes on or ends. An event more than 250 years after the epoch is
    /// [`Untimely::Ahead`](super::Untimely::Ahead).
    pub fn event_time<T, F>(self, time_of: F) -> Windows<S, EventTime<F>>
    where
        F: FnMut(&T) -> Duration,
    {
        Windows {
            shape: self.shape,
            clock: EventTime(time_of),
            settings: self.settings,
        }
    }
}

impl<S, F> Windows<S, EventTime<F>> {
    /// Keeps the watermark this far behind the newest event, so that windows wait for stragglers.
    /// The default is zero. An event that comes later still is [untimely](super#untimely-events).
    pub fn lateness(mut self, lateness: Duration) -> Self {
        self.settings.lateness = lateness;
        self
    }

    /// Has [`Flow::window`](crate::Flow::window) drop [untimely](super#untimely-events) events,
    /// which otherwise fail it. They are counted, and the account shows them as shed.
    ///
    /// [`Flow::try_window`](crate::Flow::try_window) passes them on with or without this.
    pub fn shed_untimely(mut self) -> Self {
        self.settings.allows_untimely = true;
        self
    }

    /// Lets one event move time by at most `limit`. By default there is no limit, and an event
    /// dated a day ahead makes a day of others late.
    ///
    /// An event further ahead is held. If another then moves time within the limit, the held
    /// one is set aside as [`Untimely::Ahead`](super::Untimely::Ahead). An event that does not move
    /// time, such as a late one, has no say. Once `quorum` (2 to 4,096) are held, or the input ends,
    /// the stream is taken to have paused: the earliest of them is believed, and with it those that
    /// follow within the limit. The stream's first events set the time in the same way.
    pub fn max_jump(mut self, limit: Duration, quorum: usize) -> Self {
        self.settings.max_jump = Some((limit, quorum));
        self
    }
}

impl<S, C> Windows<S, C> {
    /// Bounds the open windows, over all keys. The default is a million.
    ///
    /// An event that opens one too many fails the node, unless [`Self::evict_when_full`] is set.
    pub fn max_open(mut self, windows: usize) -> Self {
        self.settings.max_open = windows;
        self
    }

    /// Makes room beyond [`Self::max_open`] by emitting the windows that would close next at once,
    /// marked [`evicted`](super::Window::evicted) and counted.
    ///
    /// No event is lost, but the events of one key and span may then be split over several windows.
    pub fn evict_when_full(mut self) -> Self {
        self.settings.evicts = true;
        self
    }
}

impl Settings {
    pub(super) fn check(self) -> Result<(), Invalid> {
        if self.max_open == 0 {
            return Err(("max_open", "is 0; use at least 1".into()));
        }
        if let Some((limit, quorum)) = self.max_jump {
            length("max_jump", limit)?;
            if !(2..=MAX_QUORUM).contains(&quorum) {
                return Err(("quorum", format!("is {quorum}; use from 2 to {MAX_QUORUM}")));
            }
        }
        match self.lateness {
            Duration::ZERO => Ok(()),
            lateness => length("lateness", lateness),
        }
    }
}
