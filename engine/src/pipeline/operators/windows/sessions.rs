//! Session windows. A key's open sessions never overlap, and it has a timer at or before the end of the first.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Folding;
use crate::pipeline::keyed::{Cause, Fate, Operator, Timing};
use crate::pipeline::operators::time::{clock, duration, nanos};
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};

type Merge<A> = Box<dyn Fn(&mut A, A) + Send + Sync>;

pub(in crate::pipeline) struct SessionWindows<T, K, A, U> {
    folding: Folding<T, K, A, U>,
    gap: Time,
    merge: Merge<A>,
}

/// Its start, its end and its value.
#[derive(Serialize, Deserialize)]
pub(in crate::pipeline) struct Session<A>(Time, Time, A);

impl<T, K, A, U> SessionWindows<T, K, A, U> {
    pub(in crate::pipeline) fn new(
        folding: Folding<T, K, A, U>,
        gap: Duration,
        merge: Merge<A>,
    ) -> Self {
        Self {
            folding,
            gap: nanos(gap),
            merge,
        }
    }
}

impl<T, K, A: Stored, U> Layout for SessionWindows<T, K, A, U> {
    type Key = K;
    /// In order, and never empty.
    type State = VecDeque<Session<A>>;
    type Timer = ();
    type Kept = ();
    type Out = U;
}

impl<T, K, A, U> Operator for SessionWindows<T, K, A, U>
where
    T: Stored + Send + 'static,
    K: Stored + Clone + 'static,
    A: Stored + Default + 'static,
    U: Stored + Send + 'static,
{
    type Item = T;

    fn signature(&self) -> String {
        let clock = clock(self.folding.time_of.is_some());
        format!("sessions with a gap of {:?} {clock}", duration(self.gap))
    }

    fn timing(&self) -> Option<Timing> {
        self.folding.timing(self.gap)
    }

    fn key<R>(&self, event: &T, store: impl FnOnce(&K) -> R) -> R {
        store(&(self.folding.key_of)(event))
    }

    fn arrival(&self, event: &T) -> (u8, Duration) {
        (0, self.folding.time(event))
    }

    fn needs(&self, _: Cause, _: Time, need: &mut dyn FnMut(Slot)) {
        need(Slot::State);
    }

    fn on_item(&self, event: T, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        let (time, end) = (scope.time, scope.time + self.gap);
        let first = scope.state.get()?.and_then(VecDeque::front);
        let (open_from, due) = first.map(|first| (first.0, first.1)).unzip();
        if time < scope.watermark.min(open_from.unwrap_or(Time::MAX)) {
            // It may belong to a session that has closed.
            let remedies = ", take such events with `try_window`";
            return Ok(self.folding.set_aside(event, scope, remedies));
        }
        let sessions = scope.state.get_mut()?.get_or_insert_default();
        let at = sessions.partition_point(|session| session.1 <= time);
        if sessions.get(at).is_none_or(|next| next.0 >= end) {
            sessions.insert(at, Session(time, end, A::default()));
        }
        // A session is at least a gap long, so one event can bridge no more than two.
        let is_bridge = sessions.get(at + 1).is_some_and(|next| next.0 < end);
        let later = is_bridge.then(|| sessions.remove(at + 1)).flatten();
        let Session(from, to, value) = &mut sessions[at];
        (*from, *to) = (time.min(*from), end.max(*to));
        (self.folding.fold)(value, &event);
        if let Some(Session(_, end, later)) = later {
            *to = end;
            (self.merge)(value, later);
        }
        // A timer that has become too early is moved when it fires.
        if at == 0 && due.is_none_or(|due| *to < due) {
            scope.timers.set(*to, Some(()));
        }
        Ok(Fate::Taken)
    }

    fn on_timer(&self, (): (), scope: &mut Scope<'_, Self>) -> Result<(), Fault> {
        let state = scope.state.get_mut()?;
        let Some(sessions) = state else { return Ok(()) };
        let has_ended = |it: &Session<A>| it.1 <= scope.time || scope.closing.is_some();
        let ended = sessions.partition_point(has_ended);
        for Session(start, end, value) in sessions.drain(..ended) {
            let window = self.folding.window(scope.key, start, end, value);
            scope.outputs.push(window);
        }
        match sessions.front() {
            Some(next) => scope.timers.set(next.1, Some(())),
            None => *state = None,
        }
        Ok(())
    }

    fn after_end(&self, latest: Time) -> Time {
        latest + self.gap
    }

    fn earliest_output(&self, watermark: Time) -> Time {
        watermark.saturating_sub(self.gap)
    }
}
