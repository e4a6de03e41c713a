//! What the shapes of window have in common.

use std::ops::Range;
use std::time::Duration;

use braidway_graph::window::Window;

use crate::pipeline::keyed::{Fate, Timing};
use crate::pipeline::operators::time::{TimeOf, duration, late, nanos};
use crate::pipeline::process::encode;
use crate::pipeline::state::{Fault, Layout, Scope, Stored, Time, fit};

type Fold<T, A> = dyn Fn(&mut A, &T) + Send + Sync;

/// A value need not be `Clone`, and reads back as it is written.
pub(super) fn copy_of<A: Stored>(value: &A) -> Result<A, Fault> {
    let mut bytes = Vec::new();
    encode(value, &mut bytes)
        .and_then(|()| fit(&bytes))
        .map_err(Fault::Item)
}

/// What becomes of a late event.
pub(in crate::pipeline) enum Late<T, U> {
    Rejected,
    Filtered,
    /// It goes on as this output.
    Routed(fn(T) -> U),
}

/// How events `T` fold into values `A` by key, and become outputs `U`.
pub(in crate::pipeline) struct Folding<T, K, A, U> {
    pub(in crate::pipeline) key_of: Box<dyn Fn(&T) -> K + Send + Sync>,
    pub(in crate::pipeline) fold: Box<Fold<T, A>>,
    pub(in crate::pipeline) time_of: Option<TimeOf<T>>,
    pub(in crate::pipeline) lateness: Duration,
    pub(in crate::pipeline) max_jump: Option<(Duration, usize)>,
    pub(in crate::pipeline) output: fn(Window<K, A>) -> U,
    pub(in crate::pipeline) late: Late<T, U>,
}

impl<T, K: Clone, A, U> Folding<T, K, A, U> {
    /// That of windows which close at most `length` after an event.
    pub(super) fn timing(&self, length: Time) -> Option<Timing> {
        self.time_of.as_ref()?;
        let mut timing = Timing::new(nanos(self.lateness), length);
        if let Some((limit, quorum)) = self.max_jump {
            (timing.max_jump, timing.quorum) = (nanos(limit), quorum as u32);
        }
        Some(timing)
    }

    pub(super) fn time(&self, event: &T) -> Duration {
        (self.time_of.as_ref()).map_or(Duration::ZERO, |time_of| time_of(event))
    }

    /// If it `is_partial`, more of its events may follow in another window.
    pub(super) fn window(&self, key: &K, span: Range<Time>, value: A, is_partial: bool) -> U {
        let mut window = Window::new(key.clone(), duration(span.start), duration(span.end), value);
        window.evicted = is_partial;
        (self.output)(window)
    }

    /// Whether a window is kept that the end of the input closes beyond the watermark. In processing time no
    /// event can be late, so there it is of use only if it can be revised.
    pub(super) fn keeps_early<L: Layout>(&self, scope: &Scope<'_, L>) -> bool {
        scope.may_revise || self.time_of.is_some()
    }

    /// Sets aside an event whose window has closed. `remedies` are those that this shape has.
    #[cold]
    pub(super) fn set_aside<L: Layout<Out = U>>(
        &self,
        event: T,
        scope: &mut Scope<'_, L>,
        remedies: &str,
    ) -> Fate {
        match self.late {
            Late::Rejected => {
                let remedies = format!(
                    "{remedies}; if the input had ended before, also `watch` it, or write with upserts and no filter"
                );
                late(
                    scope.time,
                    scope.watermark,
                    "its window has closed",
                    &remedies,
                )
            }
            Late::Filtered => Fate::Filtered,
            Late::Routed(output) => {
                scope.outputs.push(output(event));
                Fate::Taken
            }
        }
    }
}
