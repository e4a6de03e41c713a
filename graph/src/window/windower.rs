//! The stage that moves time, and decides where each event goes.

use std::{
    collections::VecDeque,
    marker::PhantomData,
    time::{Duration, Instant},
};

use super::{
    Clock, Shape, Untimely, Windows,
    store::{MAX_TIME, Nanos, Store, duration, nanos},
    untimely::Verdict,
};
use crate::{
    metrics::Counter,
    stage::{Output, Stage, StageError},
};

/// Earlier than any event by more than any jump, and still safe to subtract a length from.
const NEVER: Nanos = Nanos::MIN / 2;

pub(super) struct Windower<T, K, A, S, C, KeyOf, Fold> {
    store: S,
    clock: C,
    key_of: KeyOf,
    fold: Fold,
    lateness: Nanos,
    max_jump: Option<Nanos>,
    quorum: usize,
    max_open: usize,
    evicts: bool,
    allows_untimely: bool,
    /// The latest time that has been believed.
    newest: Nanos,
    /// Events too far ahead of `newest`, since it last moved. They are fewer than the quorum.
    suspects: VecDeque<(Nanos, T)>,
    window: PhantomData<fn() -> (K, A)>,
}

impl<T, K, A, S, C, KeyOf, Fold> Windower<T, K, A, S, C, KeyOf, Fold>
where
    S: Store<K, A>,
    KeyOf: FnMut(&T) -> K,
    Fold: FnMut(&mut A, &T),
{
    pub(super) fn new(
        windows: Windows<impl Shape<K, A, Store = S>, C>,
        key_of: KeyOf,
        fold: Fold,
    ) -> Self {
        let settings = windows.settings;
        Self {
            store: windows.shape.store(),
            clock: windows.clock,
            key_of,
            fold,
            lateness: nanos(settings.lateness),
            max_jump: settings.max_jump.map(|(limit, _)| nanos(limit)),
            quorum: settings.max_jump.map_or(0, |(_, quorum)| quorum),
            max_open: settings.max_open,
            evicts: settings.evicts,
            allows_untimely: settings.allows_untimely,
            newest: NEVER,
            suspects: VecDeque::new(),
            window: PhantomData,
        }
    }

    #[inline]
    fn is_too_far(&self, time: Nanos) -> bool {
        self.max_jump
            .is_some_and(|limit| time > self.newest + limit)
    }

    /// Moves time up to `time`, closes the windows that this ends, and returns the watermark.
    #[inline]
    fn advance(&mut self, time: Nanos, out: &mut impl Output<Verdict<T, K, A>>) -> Nanos {
        self.newest = self.newest.max(time);
        let watermark = self.newest - self.lateness;
        if self.store.due() <= watermark {
            self.close(watermark, out);
        }
        watermark
    }

    #[inline(never)]
    fn close(&mut self, limit: Nanos, out: &mut impl Output<Verdict<T, K, A>>) {
        while self.store.close_next(limit, |window| out.push(Ok(window))) {}
    }

    #[inline(always)]
    fn admit(
        &mut self,
        time: Nanos,
        event: T,
        out: &mut impl Output<Verdict<T, K, A>>,
    ) -> Result<(), StageError> {
        let watermark = self.advance(time, out);
        let key = (self.key_of)(&event);
        let fold = |value: &mut A| (self.fold)(value, &event);
        if !self.store.add(key, time, watermark, fold) {
            self.set_aside(duration(time), Untimely::Late(event), out)?;
        } else if self.store.open() > self.max_open {
            self.make_room(out)?;
        }
        Ok(())
    }

    #[cold]
    fn set_aside(
        &self,
        time: Duration,
        event: Untimely<T>,
        out: &mut impl Output<Verdict<T, K, A>>,
    ) -> Result<(), StageError> {
        let (counter, error) = match event {
            Untimely::Late(_) => {
                let behind = duration(self.newest).saturating_sub(time);
                (Counter::Late, NoWindow::Late { time, behind })
            }
            Untimely::Ahead(_) => (Counter::Rejects, NoWindow::Ahead { time }),
        };
        out.context().count(counter, 1);
        if !self.allows_untimely {
            return Err(error.into());
        }
        out.push(Err(event));
        Ok(())
    }

    #[cold]
    fn make_room(&mut self, out: &mut impl Output<Verdict<T, K, A>>) -> Result<(), StageError> {
        if !self.evicts {
            return Err(TooManyWindows(self.max_open).into());
        }
        while self.store.open() > self.max_open {
            self.store.close_next(Nanos::MAX, |mut window| {
                window.evicted = true;
                out.context().count(Counter::Evictions, 1);
                out.push(Ok(window));
            });
        }
        Ok(())
    }

    /// Takes an event that is a suspect, or that follows one.
    #[cold]
    fn judge(
        &mut self,
        time: Nanos,
        event: T,
        out: &mut impl Output<Verdict<T, K, A>>,
    ) -> Result<(), StageError> {
        if self.is_too_far(time) {
            self.suspects.push_back((time, event));
            if self.suspects.len() == self.quorum {
                self.jump(out)?;
            }
            Ok(())
        } else {
            // Only an event that moves time shows that the stream goes on without the suspects.
            if time > self.newest {
                while let Some((dated, suspect)) = self.suspects.pop_front() {
                    self.set_aside(duration(dated), Untimely::Ahead(suspect), out)?;
                }
            }
            self.admit(time, event, out)
        }
    }

    /// Admits the earliest suspect, and in order of time those that are then near enough.
    fn jump(&mut self, out: &mut impl Output<Verdict<T, K, A>>) -> Result<(), StageError> {
        let suspects = self.suspects.make_contiguous();
        suspects.sort_by_key(|(time, _)| *time);
        while let Some((time, event)) = self.suspects.pop_front() {
            self.admit(time, event, out)?;
            if (self.suspects.front()).is_some_and(|(next, _)| self.is_too_far(*next)) {
                break;
            }
        }
        Ok(())
    }

    #[inline]
    fn declare_held(&self, out: &impl Output<Verdict<T, K, A>>) {
        // The events of a window that nothing took have not been delivered.
        if !out.is_closed() {
            let held = self.store.events() + self.suspects.len() as u64;
            out.context().set_held(held);
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "more than {0} windows are open; allow more with `Windows::max_open`, \
     or have some emitted early, in parts, with `Windows::evict_when_full`"
)]
struct TooManyWindows(usize);

#[derive(Debug, thiserror::Error)]
enum NoWindow {
    #[error(
        "the event at {time:?} came {behind:?} behind the newest, too late for its window; \
         wait longer with `Windows::lateness`, keep such events with `try_window`, \
         or drop them with `Windows::shed_untimely`"
    )]
    Late { time: Duration, behind: Duration },
    #[error(
        "the event at {time:?} is too far ahead of the others; \
         keep such events with `try_window`, or drop them with `Windows::shed_untimely`"
    )]
    Ahead { time: Duration },
}

impl<T, K, A, S, C, KeyOf, Fold> Stage<T> for Windower<T, K, A, S, C, KeyOf, Fold>
where
    T: Send + 'static,
    K: 'static,
    A: 'static,
    S: Store<K, A>,
    C: Clock<T>,
    KeyOf: FnMut(&T) -> K + Send + 'static,
    Fold: FnMut(&mut A, &T) + Send + 'static,
{
    type Out = Verdict<T, K, A>;

    #[inline]
    fn process(&mut self, event: T, out: &mut impl Output<Self::Out>) -> Result<(), StageError> {
        let time = self.clock.time_of(&event);
        if time > MAX_TIME {
            self.set_aside(time, Untimely::Ahead(event), out)?;
        } else if self.is_too_far(nanos(time)) || !self.suspects.is_empty() {
            self.judge(nanos(time), event, out)?;
        } else {
            self.admit(nanos(time), event, out)?;
        }
        self.declare_held(out);
        Ok(())
    }

    fn finish(&mut self, out: &mut impl Output<Self::Out>) -> Result<(), StageError> {
        while !self.suspects.is_empty() {
            self.jump(out)?;
        }
        self.close(Nanos::MAX, out);
        self.declare_held(out);
        Ok(())
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        let clock = self.clock.running()?;
        (self.store.open() > 0).then(|| clock.instant_of(duration(self.store.due())))
    }

    fn on_deadline(
        &mut self,
        now: Instant,
        out: &mut impl Output<Self::Out>,
    ) -> Result<(), StageError> {
        if let Some(clock) = self.clock.running() {
            self.advance(nanos(clock.time_at(now)), out);
            self.declare_held(out);
        }
        Ok(())
    }
}
