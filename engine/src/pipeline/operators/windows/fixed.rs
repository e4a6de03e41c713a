//! Tumbling and sliding windows. An open window is a timer at its end, which has its value.

use std::time::Duration;

use super::Folding;
use crate::pipeline::keyed::{Cause, Fate, Operator, Timing};
use crate::pipeline::operators::time::{clock, duration, nanos};
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};

type Copy<A> = fn(&A) -> A;

pub(in crate::pipeline) struct FixedWindows<T, K, A, U> {
    folding: Folding<T, K, A, U>,
    size: Time,
    slide: Time,
    /// How long after its end a window still takes events, and how to copy its value.
    updates: Option<(Time, Copy<A>)>,
}

impl<T, K, A, U> FixedWindows<T, K, A, U> {
    pub(in crate::pipeline) fn new(
        folding: Folding<T, K, A, U>,
        (size, slide): (Duration, Duration),
        updates: Option<(Time, Copy<A>)>,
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
        end.saturating_add(self.updates.map_or(0, |(length, _)| length))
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
        let updates = self.updates.map(|(length, _)| duration(length));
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
            } else if self.kept_until(end) > watermark {
                need(Slot::Kept(self.kept_until(end)));
            }
        }
    }

    #[inline]
    fn on_item(&self, event: T, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        if self.kept_until(self.first_end(scope.time)) <= scope.watermark {
            let remedies = ", take such events with `try_window` or `window_with_updates`";
            return Ok(self.folding.set_aside(event, scope, remedies));
        }
        for end in self.ends(scope.time) {
            let Some((_, copy)) = self.updates.filter(|_| end <= scope.watermark) else {
                (self.folding.fold)(scope.timers.get_mut(end)?.get_or_insert_default(), &event);
                continue;
            };
            let value = scope.kept.get_mut(self.kept_until(end))?;
            let value = value.get_or_insert_default();
            (self.folding.fold)(value, &event);
            let update = (self.folding).window(scope.key, end - self.size, end, copy(value));
            scope.outputs.push(update);
        }
        Ok(Fate::Taken)
    }

    fn on_timer(&self, value: A, scope: &mut Scope<'_, Self>) -> Result<(), Fault> {
        let (end, until) = (scope.time, self.kept_until(scope.time));
        if let Some((_, copy)) = self.updates.filter(|_| until > scope.watermark) {
            scope.kept.set(until, Some(copy(&value)));
        }
        let window = (self.folding).window(scope.key, end - self.size, end, value);
        scope.outputs.push(window);
        Ok(())
    }

    fn after_end(&self, latest: Time) -> Time {
        latest - latest.rem_euclid(self.slide) + self.size
    }

    fn earliest_output(&self, watermark: Time) -> Time {
        // The watermark of a stage that has had no event is far below zero.
        self.first_end((watermark.saturating_sub(self.kept_until(0))).max(-1)) - self.size
    }
}
