//! What the shapes of window have in common.

use std::time::Duration;

/// A time since the epoch, or a length of time. Signed, because the first sliding windows begin
/// before the epoch.
pub(super) type Nanos = i64;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// The longest length in a setting.
pub(super) const MAX_LENGTH: Duration = YEAR.saturating_mul(20);
/// The latest time of an event. Adding two lengths to it cannot overflow.
pub(super) const MAX_TIME: Duration = YEAR.saturating_mul(250);

/// `duration`, which is at most [`MAX_TIME`].
#[inline]
pub(super) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

/// `time`, or the epoch if it is earlier.
#[inline]
pub(super) fn duration(time: Nanos) -> Duration {
    Duration::from_nanos(time.max(0).unsigned_abs())
}

/// The fold of one key's events over one span of time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Window<K, A> {
    /// The key that its events share.
    pub key: K,
    /// Where it begins, as time since the epoch.
    pub start: Duration,
    /// The first time that is not in it. A session ends one gap after its last event.
    pub end: Duration,
    /// What the fold made of its events.
    pub value: A,
    /// It was emitted early under [`Windows::evict_when_full`](super::Windows::evict_when_full), so
    /// the rest of its events may follow in another window. A pipeline also says so of a window in
    /// processing time that the end of its input has closed.
    #[cfg_attr(
        feature = "serde",
        serde(default, skip_serializing_if = "std::ops::Not::not")
    )]
    pub evicted: bool,
}

/// A way of cutting time into windows: [`Fixed`](super::Fixed) or [`Sessions`](super::Sessions).
/// Only this crate implements it.
pub trait Shape<K, A>: Send + 'static {
    #[doc(hidden)]
    type Store: Store<K, A>;

    #[doc(hidden)]
    fn check(&self) -> Result<(), Invalid>;

    /// An empty store, which may be used only if the check passes.
    #[doc(hidden)]
    fn store(self) -> Self::Store;
}

/// A setting that is out of range, and why.
pub(super) type Invalid = (&'static str, String);

/// Checks a length that a user set.
pub(super) fn length(setting: &'static str, value: Duration) -> Result<(), Invalid> {
    if value.is_zero() || value > MAX_LENGTH {
        let problem = format!("is {value:?}; use more than zero and at most 20 years");
        return Err((setting, problem));
    }
    Ok(())
}

/// The open windows of one node.
pub trait Store<K, A>: Send + 'static {
    /// Applies `fold` to each window of `key` that holds `time`. If the event is too late for one
    /// of them, it changes nothing and returns false.
    ///
    /// Every window that ends by `watermark` has been closed.
    fn add(&mut self, key: K, time: Nanos, watermark: Nanos, fold: impl FnMut(&mut A)) -> bool;

    /// Emits the windows that share the earliest end, in the order they opened, if that end is at
    /// most `limit`. Returns whether there were any.
    fn close_next(&mut self, limit: Nanos, emit: impl FnMut(Window<K, A>)) -> bool;

    /// No window ends before this. It is `Nanos::MAX` if none is open.
    fn due(&self) -> Nanos;

    /// How many windows are open.
    fn open(&self) -> usize;

    /// How many events are in a window that is open.
    fn events(&self) -> u64;
}
