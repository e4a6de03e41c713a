//! The interval join.
//!
//! Time is cut into spans of twice the interval. A cell has both sides' items of one key and span, so an
//! item needs one cell or two, and is kept until no item that is on time could match any of them. A pair is
//! emitted by whichever of its items comes second.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::join::{LEFT, RIGHT};
use super::time::{duration, late, length};
use super::{Join, Side};
use crate::pipeline::keyed::{Cause, Fate, Operator, Timing};
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};

const SHORTEST_SPAN: Time = Duration::from_secs(1).as_nanos() as Time;

/// How far from a left item's time those of its matches may lie. Both ends are included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Within {
    /// How much earlier a right item may be.
    pub before: Duration,
    /// How much later it may be.
    pub after: Duration,
}

pub(in crate::pipeline) struct IntervalJoin<L, R, K, U> {
    join: Join<L, R, K>,
    lateness: Time,
    before: Time,
    after: Time,
    span: Time,
    pair: fn(L, R) -> U,
    /// In a left join, the output of an item with no match.
    alone: Option<fn(L) -> U>,
}

/// The left and the right items of a span, each in the order of their times.
#[derive(Serialize, Deserialize)]
pub(in crate::pipeline) struct Span<L, R>(Vec<(Time, Waiting<L>)>, Vec<(Time, R)>);

/// A left item, and in a left join whether it has been emitted: with a match, or alone.
type Waiting<L> = (L, Option<bool>);

/// The places of the items with these times.
fn among<T>(items: &[(Time, T)], times: &RangeInclusive<Time>) -> Range<usize> {
    items.partition_point(|it| it.0 < *times.start())
        ..items.partition_point(|it| it.0 <= *times.end())
}

fn insert<T>(items: &mut Vec<(Time, T)>, time: Time, item: T) {
    items.insert(items.partition_point(|it| it.0 <= time), (time, item));
}

impl<L, R, K, U> IntervalJoin<L, R, K, U> {
    /// An error says what is wrong with the settings.
    pub(in crate::pipeline) fn new(
        join: Join<L, R, K>,
        within: Within,
        pair: fn(L, R) -> U,
        alone: Option<fn(L) -> U>,
    ) -> Result<Self, String> {
        let before = length("before", within.before)?;
        let after = length("after", within.after)?;
        Ok(Self {
            lateness: join.check()?,
            join,
            before,
            after,
            span: SHORTEST_SPAN.max(2 * (before + after)),
            pair,
            alone,
        })
    }

    /// The times of the items that match one of this input and time.
    fn matching(&self, input: u8, time: Time) -> RangeInclusive<Time> {
        match input {
            LEFT => time - self.before..=time + self.after,
            _ => time - self.after..=time + self.before,
        }
    }

    /// The time until which the cell is kept that has an item of this time.
    fn cell(&self, time: Time) -> Time {
        let start = time - time.rem_euclid(self.span);
        start.saturating_add(self.span + self.before.max(self.after))
    }

    fn cells(&self, times: &RangeInclusive<Time>) -> impl Iterator<Item = Time> + use<L, R, K, U> {
        let (first, last) = (self.cell(*times.start().max(&0)), self.cell(*times.end()));
        [first].into_iter().chain((last != first).then_some(last))
    }
}

impl<L: Stored, R: Stored, K, U> Layout for IntervalJoin<L, R, K, U> {
    type Key = K;
    type State = ();
    /// It comes just after the last time that could match a left item.
    type Timer = ();
    type Kept = Span<L, R>;
    type Out = U;
}

impl<L: Stored + Clone, R: Stored + Clone, K, U> IntervalJoin<L, R, K, U> {
    fn own<'a>(&self, scope: &'a mut Scope<'_, Self>) -> Result<&'a mut Span<L, R>, Fault> {
        let cell = scope.kept.get_mut(self.cell(scope.time))?;
        Ok(cell.get_or_insert_with(|| Span(Vec::new(), Vec::new())))
    }

    fn take_left(&self, left: L, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        let (time, times) = (scope.time, self.matching(LEFT, scope.time));
        for cell in self.cells(&times) {
            if let Some(Span(_, rights)) = scope.kept.get(cell)? {
                let matches = rights[among(rights, &times)].iter();
                (scope.outputs).extend(matches.map(|it| (self.pair)(left.clone(), it.1.clone())));
            }
        }
        let has_match = self.alone.map(|_| !scope.outputs.is_empty());
        if has_match == Some(false) {
            scope.timers.set(time + self.after + 1, Some(()));
        }
        insert(
            &mut self.own(scope)?.0,
            time,
            (left, has_match.filter(|&it| it)),
        );
        Ok(Fate::Taken)
    }

    fn take_right(&self, right: R, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        let (time, times) = (scope.time, self.matching(RIGHT, scope.time));
        let mut waiting = Vec::new();
        for cell in self.cells(&times) {
            let Some(Span(lefts, _)) = scope.kept.get(cell)? else {
                continue;
            };
            for index in among(lefts, &times) {
                let (left, has_match) = &lefts[index].1;
                if *has_match == Some(false) && !scope.may_revise {
                    scope.outputs.clear();
                    let what = "an item that it matches has gone on without it";
                    return Ok(late(time, scope.watermark, what, ""));
                }
                (scope.outputs).push((self.pair)(left.clone(), right.clone()));
                waiting.extend(
                    self.alone
                        .filter(|_| has_match.is_none())
                        .map(|_| (cell, index)),
                );
            }
        }

        for (cell, index) in waiting {
            if let Some(Span(lefts, _)) = scope.kept.get_mut(cell)? {
                let (time, (_, has_match)) = &mut lefts[index];
                *has_match = Some(true);
                scope.timers.set(*time + self.after + 1, None);
            }
        }
        insert(&mut self.own(scope)?.1, time, right);
        Ok(Fate::Taken)
    }
}

impl<L, R, K, U> Operator for IntervalJoin<L, R, K, U>
where
    L: Stored + Clone + Send + 'static,
    R: Stored + Clone + Send + 'static,
    K: Stored + 'static,
    U: Stored + Send + 'static,
{
    type Item = Side<L, R>;

    fn signature(&self) -> String {
        let kind = self.alone.map_or("an inner", |_| "a left");
        let (before, after) = (duration(self.before), duration(self.after));
        format!("{kind} join from {before:?} before to {after:?} after")
    }

    fn timing(&self) -> Option<Timing> {
        Some(Timing::new(self.lateness, self.before + self.after))
    }

    fn key<T>(&self, item: &Self::Item, store: impl FnOnce(&K) -> T) -> T {
        store(&self.join.key(item))
    }

    fn arrival(&self, item: &Self::Item) -> (u8, Duration) {
        self.join.arrival(item)
    }

    fn needs(&self, cause: Cause, _: Time, need: &mut dyn FnMut(Slot)) {
        match cause {
            Cause::Item(input, time) => {
                (self.cells(&self.matching(input, time))).for_each(|cell| need(Slot::Kept(cell)));
            }
            Cause::Timer(time) => need(Slot::Kept(self.cell(time - self.after - 1))),
        }
    }

    fn on_item(&self, item: Self::Item, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        let input = if matches!(item, Side::Left(_)) {
            LEFT
        } else {
            RIGHT
        };
        let mut cells = self.cells(&self.matching(input, scope.time));
        if cells.any(|cell| cell <= scope.watermark) {
            let what = "items that it could match have been forgotten";
            return Ok(late(scope.time, scope.watermark, what, ""));
        }
        match item {
            Side::Left(left) => self.take_left(left, scope),
            Side::Right(right) => self.take_right(right, scope),
        }
    }

    fn on_timer(&self, (): (), scope: &mut Scope<'_, Self>) -> Result<(), Fault> {
        let time = scope.time - self.after - 1;
        let (cell, is_last) = (self.cell(time), self.cell(time) <= scope.watermark);
        let (Some(alone), Some(Span(lefts, _))) = (self.alone, scope.kept.get(cell)?) else {
            return Ok(());
        };
        let places = among(lefts, &(time..=time));
        let waiting = lefts[places.clone()].iter().filter(|it| it.1.1.is_none());
        (scope.outputs).extend(waiting.map(|it| alone(it.1.0.clone())));
        // A cell that is about to go is not worth writing.
        if !is_last && let Some(Span(lefts, _)) = scope.kept.get_mut(cell)? {
            for (_, (_, has_match)) in &mut lefts[places] {
                has_match.get_or_insert(false);
            }
        }
        Ok(())
    }

    fn earliest_output(&self, watermark: Time) -> Time {
        watermark.saturating_sub(self.before.max(self.after))
    }
}
