//! The join with a key's latest value, as of each left item's time.
//!
//! A left item waits, as a timer, until the watermark has passed its time, since a value for that time may
//! come until then.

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
    /// The left items of the nanosecond before it.
    type Timer = Vec<L>;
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
        need(match cause {
            Cause::Item(LEFT, time) if time >= watermark => Slot::Timer(time + 1),
            _ => Slot::State,
        });
    }

    fn on_item(&self, item: Self::Item, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        let (time, watermark) = (scope.time, scope.watermark);
        match item {
            Side::Left(left) if time >= watermark => {
                (scope.timers.get_mut(time + 1)?.get_or_insert_default()).push(left);
            }
            Side::Left(left) => {
                let values = scope.state.get()?;
                if values.is_some_and(|it| it.is_cut && it.until(time) == 0) {
                    let what = "the value of its time has been forgotten";
                    return Ok(late(time, watermark, what, ""));
                }
                scope.outputs.push((left, value_at(values, time)));
            }
            Side::Right(right) => {
                let known = scope.state.get_mut()?.get_or_insert_with(|| Values {
                    values: Vec::new(),
                    is_cut: false,
                });
                match known.values.binary_search_by_key(&time, |it| it.0) {
                    Ok(at) => known.values[at].1 = right,
                    // Those that followed it have been forgotten, so it is not known how long it held.
                    Err(0) if known.is_cut => return Ok(Fate::Filtered),
                    Err(at) => known.values.insert(at, (time, right)),
                }
                let outdated = known.until(watermark).saturating_sub(HISTORY);
                known.values.drain(..outdated);
                known.is_cut |= outdated > 0;
            }
        }
        Ok(Fate::Taken)
    }

    fn on_timer(&self, lefts: Vec<L>, scope: &mut Scope<'_, Self>) -> Result<(), Fault> {
        let value = value_at(scope.state.get()?, scope.time - 1);
        (scope.outputs).extend(lefts.into_iter().map(|left| (left, value.clone())));
        Ok(())
    }
}
