//! The join with a key's latest value, as of each left item's time.
//!
//! The items of both sides wait, as timers, until the watermark has passed their time. So they are met in
//! the order of their times, and a key's state is only its last few values.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::join::{LEFT, RIGHT};
use super::time::late;
use super::{Join, Side};
use crate::pipeline::keyed::{Cause, Fate, Operator, Timing};
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};
use crate::source::effect::Effect;

/// How many values from before the watermark a key keeps, so that left items which are a little late
/// still find theirs.
const HISTORY: usize = 16;

/// The most that it keeps when the end of the input has brought values from beyond the watermark.
const AHEAD: usize = 1024;

pub(in crate::pipeline) struct LatestJoin<L, R, K> {
    join: Join<L, R, K>,
    lateness: Time,
}

#[derive(Serialize, Deserialize)]
pub(in crate::pipeline) struct Values<R> {
    /// Each with the time from which it holds, in order.
    values: Vec<(Time, R)>,
    /// Whether there were earlier ones.
    is_cut: bool,
}

impl<R> Values<R> {
    /// How many there are up to this time.
    fn until(&self, time: Time) -> usize {
        self.values.partition_point(|it| it.0 <= time)
    }

    /// Whether the value of this time has been forgotten.
    fn lacks(&self, time: Time) -> bool {
        self.is_cut && self.until(time) == 0
    }

    /// Adds a value, and forgets all but the last few up to `now`.
    fn add(state: &mut Option<Self>, time: Time, value: R, now: Time) {
        let Self { values, is_cut } = state.get_or_insert_with(|| Self {
            values: Vec::new(),
            is_cut: false,
        });
        match values.binary_search_by_key(&time, |it| it.0) {
            Ok(at) => values[at].1 = value,
            Err(at) => values.insert(at, (time, value)),
        }
        let before = |time, kept| {
            values
                .partition_point(|it| it.0 <= time)
                .saturating_sub(kept)
        };
        let outdated = before(now, HISTORY).max(before(time, AHEAD));
        values.drain(..outdated);
        *is_cut |= outdated > 0;
    }
}

impl<L, R, K> LatestJoin<L, R, K> {
    /// An error says what is wrong with the settings.
    pub(in crate::pipeline) fn new(join: Join<L, R, K>) -> Result<Self, String> {
        let lateness = join.check()?;
        Ok(Self { join, lateness })
    }
}

impl<L: Stored, R: Stored, K> Layout for LatestJoin<L, R, K> {
    type Key = K;
    type State = Values<R>;
    /// The value, if there is one, and the left items of the nanosecond before it. A value may itself be
    /// `None`, so it is not in an `Option`.
    type Timer = (Vec<R>, Vec<L>);
    type Kept = ();
    type Out = (L, Option<R>);
}

fn value_at<R: Clone>(values: Option<&Values<R>>, time: Time) -> Option<R> {
    let values = values?;
    Some(values.values[values.until(time).checked_sub(1)?].1.clone())
}

impl<L, R, K> Operator for LatestJoin<L, R, K>
where
    L: Stored + Send + 'static,
    R: Stored + Clone + Send + 'static,
    K: Stored + 'static,
{
    type Item = Side<L, R>;

    fn signature(&self) -> String {
        "a join with the latest value".to_owned()
    }

    fn timing(&self) -> Option<Timing> {
        let mut timing = Timing::new(self.lateness, 0);
        // A left item need not wait for a later one.
        timing.lateness[usize::from(LEFT)] -= 1;
        Some(timing)
    }

    fn effect(&self, input: u8) -> Effect {
        match input {
            RIGHT => Effect::Upserts,
            _ => Effect::Ordered,
        }
    }

    fn key<T>(&self, item: &Self::Item, store: impl FnOnce(&K) -> T) -> T {
        store(&self.join.key(item))
    }

    fn arrival(&self, item: &Self::Item) -> (u8, Duration) {
        self.join.arrival(item)
    }

    fn needs(&self, cause: Cause, watermark: Time, need: &mut dyn FnMut(Slot)) {
        need(Slot::State);
        if let Cause::Item(_, time) = cause
            && time >= watermark
        {
            need(Slot::Timer(time + 1));
        }
    }

    fn on_item(&self, item: Self::Item, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        let (time, watermark) = (scope.time, scope.watermark);
        if scope.state.get()?.is_some_and(|it| it.lacks(time)) {
            return Ok(match item {
                Side::Left(_) => late(
                    time,
                    watermark,
                    "the value of its time has been forgotten",
                    "",
                ),
                // It is not known how long it held.
                Side::Right(_) => Fate::Filtered,
            });
        }
        match (item, time >= watermark) {
            (Side::Left(left), true) => {
                (scope.timers.get_mut(time + 1)?.get_or_insert_default().1).push(left);
            }
            (Side::Right(right), true) => {
                scope.timers.get_mut(time + 1)?.get_or_insert_default().0 = vec![right];
            }
            (Side::Left(left), false) => {
                (scope.outputs).push((left, value_at(scope.state.get()?, time)));
            }
            (Side::Right(right), false) => {
                Values::add(scope.state.get_mut()?, time, right, watermark - 1)
            }
        }
        Ok(Fate::Taken)
    }

    fn on_timer(
        &self,
        (mut right, lefts): Self::Timer,
        scope: &mut Scope<'_, Self>,
    ) -> Result<(), Fault> {
        let time = scope.time - 1;
        if let Some(right) = right.pop() {
            let now = time.min(scope.watermark.saturating_sub(1));
            Values::add(scope.state.get_mut()?, time, right, now);
        }
        let value = value_at(scope.state.get()?, time);
        (scope.outputs).extend(lefts.into_iter().map(|left| (left, value.clone())));
        Ok(())
    }
}
