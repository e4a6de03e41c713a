//! The same windows, for a pipeline that keeps them in a database.

use std::time::Duration;

use super::{
    EventTime, Fixed, ProcessingTime, Sessions, Window, Windows,
    store::{Invalid, length},
};

/// [`Windows`] that a durable pipeline can keep, of events `T` and values `A`.
///
/// All are whose closures are `Clone` and `Sync`, since a pipeline calls them on several threads. Its open
/// windows are not bounded by memory, so [`Windows::max_open`] and [`Windows::evict_when_full`] have no
/// effect there.
pub trait DurableWindows<T, A> {
    #[doc(hidden)]
    fn definition(self) -> Result<Definition<T, A>, Invalid>;
}

type TimeOf<T> = Box<dyn Fn(&T) -> Duration + Send + Sync>;
type Merge<A> = Box<dyn Fn(&mut A, A) + Send + Sync>;

/// Settings that have been checked.
#[doc(hidden)]
#[expect(missing_debug_implementations, reason = "it is mostly closures")]
pub struct Definition<T, A> {
    pub cut: Cut<A>,
    /// `None` in processing time.
    pub time_of: Option<TimeOf<T>>,
    pub lateness: Duration,
    pub max_jump: Option<(Duration, usize)>,
    pub sheds_untimely: bool,
}

#[doc(hidden)]
#[expect(missing_debug_implementations, reason = "it may be a closure")]
pub enum Cut<A> {
    Fixed { size: Duration, slide: Duration },
    Sessions { gap: Duration, merge: Merge<A> },
}

pub trait DurableShape<A> {
    fn cut(self) -> Result<Cut<A>, Invalid>;
}

impl<A> DurableShape<A> for Fixed {
    fn cut(self) -> Result<Cut<A>, Invalid> {
        let Self { size, slide } = self;
        self.validate().map(|()| Cut::Fixed { size, slide })
    }
}

impl<A, M: FnMut(&mut A, A) + Clone + Send + Sync + 'static> DurableShape<A> for Sessions<M> {
    fn cut(self) -> Result<Cut<A>, Invalid> {
        let Self { gap, merge } = self;
        let merge = Box::new(move |value: &mut A, later| merge.clone()(value, later));
        length("gap", gap).map(|()| Cut::Sessions { gap, merge })
    }
}

pub trait DurableClock<T> {
    fn time_of(self) -> Option<TimeOf<T>>;
}

impl<T> DurableClock<T> for ProcessingTime {
    fn time_of(self) -> Option<TimeOf<T>> {
        None
    }
}

impl<T, F: FnMut(&T) -> Duration + Clone + Send + Sync + 'static> DurableClock<T> for EventTime<F> {
    fn time_of(self) -> Option<TimeOf<T>> {
        Some(Box::new(move |event| self.0.clone()(event)))
    }
}

impl<T, A, S: DurableShape<A>, C: DurableClock<T>> DurableWindows<T, A> for Windows<S, C> {
    fn definition(self) -> Result<Definition<T, A>, Invalid> {
        let settings = self.settings;
        settings.check()?;
        Ok(Definition {
            cut: self.shape.cut()?,
            time_of: self.clock.time_of(),
            lateness: settings.lateness,
            max_jump: settings.max_jump,
            sheds_untimely: settings.allows_untimely,
        })
    }
}

impl<K, A> Window<K, A> {
    /// A window that has closed with all its events.
    pub fn new(key: K, start: Duration, end: Duration, value: A) -> Self {
        Self {
            key,
            start,
            end,
            value,
            evicted: false,
        }
    }
}
