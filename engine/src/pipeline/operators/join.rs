//! What the joins have in common.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::{TimeOf, length};
use crate::pipeline::state::Time;

type KeyOf<T, K> = Box<dyn Fn(&T) -> K + Send + Sync>;

/// The keys and times by which a join matches left items `L` with right items `R`.
///
/// ```
/// # use std::time::Duration;
/// # use braidway::pipeline::Join;
/// # struct Order { id: u64, second: u64 }
/// # struct Payment { order: u64, second: u64 }
/// let join = Join::on(|order: &Order| order.id, |payment: &Payment| payment.order).event_time(
///     |order| Duration::from_secs(order.second),
///     |payment| Duration::from_secs(payment.second),
/// );
/// ```
#[must_use]
pub struct Join<L, R, K> {
    keys: (KeyOf<L, K>, KeyOf<R, K>),
    times: Option<(TimeOf<L>, TimeOf<R>)>,
    lateness: Duration,
}

impl<L, R, K> Join<L, R, K> {
    /// Matches items whose keys are equal. Unlike in SQL, `None` equals `None`.
    pub fn on(
        left: impl Fn(&L) -> K + Send + Sync + 'static,
        right: impl Fn(&R) -> K + Send + Sync + 'static,
    ) -> Self {
        Self {
            keys: (Box::new(left), Box::new(right)),
            times: None,
            lateness: Duration::ZERO,
        }
    }

    /// Takes each item's time from the item, as time since an epoch of your choice. Every join needs this,
    /// so that its result does not depend on which side is read first.
    pub fn event_time(
        self,
        left: impl Fn(&L) -> Duration + Send + Sync + 'static,
        right: impl Fn(&R) -> Duration + Send + Sync + 'static,
    ) -> Self {
        Self {
            times: Some((Box::new(left), Box::new(right))),
            ..self
        }
    }

    /// Keeps the watermark this far behind the newest event. The default is zero.
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness, ..self }
    }

    /// Its lateness, unless something is wrong with it.
    pub(super) fn check(&self) -> Result<Time, String> {
        let problem = "has no `event_time`; give it one, with `Duration::ZERO` for a side whose \
                       items hold at all times";
        self.times.as_ref().ok_or(problem)?;
        length("lateness", self.lateness)
    }

    pub(super) fn key(&self, item: &Side<L, R>) -> K {
        match item {
            Side::Left(left) => self.keys.0(left),
            Side::Right(right) => self.keys.1(right),
        }
    }

    pub(super) fn arrival(&self, item: &Side<L, R>) -> (u8, Duration) {
        let times = self.times.as_ref().expect("it has been checked");
        match item {
            Side::Left(left) => (LEFT, times.0(left)),
            Side::Right(right) => (RIGHT, times.1(right)),
        }
    }
}

impl<L, R, K> fmt::Debug for Join<L, R, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Join")
            .field("lateness", &self.lateness)
            .finish_non_exhaustive()
    }
}

/// The numbers of a join's inputs.
pub(super) const LEFT: u8 = 0;
pub(super) const RIGHT: u8 = 1;

/// An item of either input.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::pipeline) enum Side<L, R> {
    Left(L),
    Right(R),
}
