//! Session windows. A key's open sessions never overlap, and it has a timer at or before the end of the first.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::folding::{Folding, copy_of};
use crate::pipeline::keyed::{Cause, Fate, Operator, Timing};
use crate::pipeline::operators::time::{clock, duration, nanos};
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};

type Merge<A> = Box<dyn Fn(&mut A, A) + Send + Sync>;

pub(in crate::pipeline) struct SessionWindows<T, K, A, U> {
    folding: Folding<T, K, A, U>,
    gap: Time,
    merge: Merge<A>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::pipeline) struct Session<A> {
    start: Time,
    end: Time,
    value: A,
    /// Whether the end of the input has passed it on, beyond the watermark.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_gone: bool,
}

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
        let (time, end, watermark) = (scope.time, scope.time + self.gap, scope.watermark);
        // Only the watermark ends the sessions that have gone on.
        scope.at(time, watermark);
        let is_over = |it: &Session<A>| it.has_gone && it.end <= watermark;
        let (none, may_revise) = (VecDeque::new(), scope.may_revise);
        let sessions = scope.state.get()?.unwrap_or(&none);
        let open_from = sessions.iter().find(|it| !is_over(it)).map(|it| it.start);
        let due = sessions.iter().find(|it| !it.has_gone).map(|it| it.end);
        let met = sessions.range(sessions.partition_point(|it| it.end <= time)..);
        // A row that is known by its session's start could not be put right if that moved.
        let is_final = |it: &Session<A>| it.has_gone && !(may_revise && it.start <= time);
        if time < watermark.min(open_from.unwrap_or(Time::MAX))
            || met.take_while(|it| it.start < end).any(is_final)
        {
            let remedies = ", or use `try_window`";
            return Ok(self.folding.set_aside(event, scope, remedies));
        }
        scope.state.keep_until(None)?;
        let sessions = scope.state.get_mut()?.get_or_insert_default();
        while sessions.pop_front_if(|it| is_over(it)).is_some() {}
        let at = sessions.partition_point(|session| session.end <= time);
        if sessions.get(at).is_none_or(|next| next.start >= end) {
            let session = Session {
                start: time,
                end,
                value: A::default(),
                has_gone: false,
            };
            sessions.insert(at, session);
        }
        // A session is at least a gap long, so one event can bridge no more than two.
        let is_bridge = sessions.get(at + 1).is_some_and(|next| next.start < end);
        let later = is_bridge.then(|| sessions.remove(at + 1)).flatten();
        let session = &mut sessions[at];
        (session.start, session.end) = (time.min(session.start), end.max(session.end));
        session.has_gone = false;
        (self.folding.fold)(&mut session.value, &event);
        if let Some(later) = later {
            session.end = later.end;
            (self.merge)(&mut session.value, later.value);
        }
        // A timer that has become too early is moved when it fires.
        if due.is_none_or(|due| session.end < due) {
            scope.timers.set(session.end, Some(()));
        }
        Ok(Fate::Taken)
    }

    fn on_timer(&self, (): (), scope: &mut Scope<'_, Self>) -> Result<(), Fault> {
        let (watermark, keeps_early) = (scope.watermark, self.folding.keeps_early(scope));
        scope.at(scope.time, watermark);
        let until = scope.closing.map_or(scope.time, |_| Time::MAX);
        let state = scope.state.get_mut()?;
        let Some(sessions) = state else { return Ok(()) };
        let gone =
            sessions.partition_point(|it| it.end <= until && (it.end <= watermark || !keeps_early));
        for Session {
            start,
            end,
            value,
            has_gone,
        } in sessions.drain(..gone)
        {
            if !has_gone {
                (scope.outputs).push(self.folding.window(
                    scope.key,
                    start..end,
                    value,
                    end > watermark,
                ));
            }
        }
        for session in sessions.iter_mut().take_while(|it| it.end <= until) {
            if !std::mem::replace(&mut session.has_gone, true) {
                let (span, value) = (session.start..session.end, copy_of(&session.value)?);
                scope
                    .outputs
                    .push(self.folding.window(scope.key, span, value, false));
            }
        }
        match (
            sessions.iter().find(|it| !it.has_gone),
            sessions.back().map(|last| last.end),
        ) {
            (Some(next), _) => scope.timers.set(next.end, Some(())),
            (None, None) => *state = None,
            (None, end) => scope.state.keep_until(end)?,
        }
        Ok(())
    }

    fn closed_by(&self, latest: Time) -> Option<Time> {
        Some(latest + self.gap)
    }

    fn earliest_output(&self, watermark: Time) -> Time {
        watermark.saturating_sub(self.gap)
    }
}
