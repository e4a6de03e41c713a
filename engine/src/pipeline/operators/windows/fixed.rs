//! Tumbling and sliding windows. An open window is a timer at its end, which has its value.
//!
//! One that has gone on is kept while it takes updates, and if the end of the input has closed it beyond the
//! watermark. A later event then opens it again if its output can be revised, and is otherwise late.

use std::time::Duration;

use super::folding::{Folding, copy_of};
use crate::pipeline::keyed::{Cause, Fate, Operator, Timing};
use crate::pipeline::operators::time::{clock, duration, nanos};
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};

pub(in crate::pipeline) struct FixedWindows<T, K, A, U> {
    folding: Folding<T, K, A, U>,
    size: Time,
    slide: Time,
    /// How long after its end a window still takes events.
    updates: Option<Time>,
}

impl<T, K, A, U> FixedWindows<T, K, A, U> {
    pub(in crate::pipeline) fn new(
        folding: Folding<T, K, A, U>,
        (size, slide): (Duration, Duration),
        updates: Option<Time>,
    ) -> Self {
        Self {
            folding,
            size: nanos(size),
            slide: nanos(slide),
            updates,
        }
    }

    /// The end of the first window that ends after `time`.
    fn first_end(&self, time: Time) -> Time {
        time + self.slide - (time - self.size).rem_euclid(self.slide)
    }

    /// The ends of the windows that hold `time`.
    fn ends(&self, time: Time) -> impl Iterator<Item = Time> + use<T, K, A, U> {
        let (size, slide) = (self.size, self.slide);
        let ends = std::iter::successors(Some(self.first_end(time)), move |end| {
            end.checked_add(slide)
        });
        ends.take_while(move |end| end - size <= time)
    }

    /// When a window with this end takes its last event.
    fn kept_until(&self, end: Time) -> Time {
        end.saturating_add(self.updates.unwrap_or(0))
    }
}

impl<T, K, A: Stored, U> Layout for FixedWindows<T, K, A, U> {
    type Key = K;
    type State = ();
    type Timer = A;
    type Kept = A;
    type Out = U;
}

impl<T, K, A, U> Operator for FixedWindows<T, K, A, U>
where
    T: Stored + Send + 'static,
    K: Stored + Clone + 'static,
    A: Stored + Default + 'static,
    U: Stored + Send + 'static,
{
    type Item = T;

    fn signature(&self) -> String {
        let (size, slide) = (duration(self.size), duration(self.slide));
        let shape = match size == slide {
            true => format!("tumbling windows of {size:?}"),
            false => format!("windows of {size:?} that slide by {slide:?}"),
        };
        let updates = self.updates.map(duration);
        let updates = updates.map(|length| format!(", updated for {length:?},"));
        let clock = clock(self.folding.time_of.is_some());
        format!("{shape}{} {clock}", updates.unwrap_or_default())
    }

    fn timing(&self) -> Option<Timing> {
        self.folding.timing(self.size)
    }

    fn key<R>(&self, event: &T, store: impl FnOnce(&K) -> R) -> R {
        store(&(self.folding.key_of)(event))
    }

    fn arrival(&self, event: &T) -> (u8, Duration) {
        (0, self.folding.time(event))
    }

    fn needs(&self, cause: Cause, watermark: Time, need: &mut dyn FnMut(Slot)) {
        let Cause::Item(_, time) = cause else { return };
        for end in self.ends(time) {
            if end > watermark {
                need(Slot::Timer(end));
            }
            if self.kept_until(end) > watermark {
                need(Slot::Kept(self.kept_until(end)));
            }
        }
    }

    #[inline]
    fn on_item(&self, event: T, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        let mut is_late = self.kept_until(self.first_end(scope.time)) <= scope.watermark;
        if !scope.may_revise && self.updates.is_none() {
            for end in self.ends(scope.time) {
                is_late =
                    is_late || scope.timers.get(end)?.is_none() && scope.kept.get(end)?.is_some();
            }
        }
        if is_late {
            let remedies = ", or use `try_window` or `window_with_updates`";
            return Ok(self.folding.set_aside(event, scope, remedies));
        }
        for end in self.ends(scope.time) {
            if end > scope.watermark {
                let value = scope.timers.get_mut(end)?;
                if value.is_none() && scope.kept.get(self.kept_until(end))?.is_some() {
                    *value = scope.kept.get_mut(self.kept_until(end))?.take();
                }
                (self.folding.fold)(value.get_or_insert_default(), &event);
                continue;
            }
            let value = scope.kept.get_mut(self.kept_until(end))?;
            let value = value.get_or_insert_default();
            (self.folding.fold)(value, &event);
            let update =
                (self.folding).window(scope.key, end - self.size..end, copy_of(value)?, false);
            scope.outputs.push(update);
        }
        Ok(Fate::Taken)
    }

    fn on_timer(&self, value: A, scope: &mut Scope<'_, Self>) -> Result<(), Fault> {
        let (end, until) = (scope.time, self.kept_until(scope.time));
        let is_kept =
            until > scope.watermark && (self.updates.is_some() || self.folding.keeps_early(scope));
        if is_kept {
            scope.kept.set(until, Some(copy_of(&value)?));
        }
        let is_partial = !is_kept && end > scope.watermark;
        let window = (self.folding).window(scope.key, end - self.size..end, value, is_partial);
        scope.outputs.push(window);
        Ok(())
    }

    fn closed_by(&self, latest: Time) -> Option<Time> {
        let last_end = latest - latest.rem_euclid(self.slide) + self.size;
        self.updates.is_none().then_some(last_end)
    }

    fn earliest_output(&self, watermark: Time) -> Time {
        // The watermark of a stage that has had no event is far below zero.
        self.first_end((watermark.saturating_sub(self.kept_until(0))).max(-1)) - self.size
    }
}
