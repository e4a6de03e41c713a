//! Stages with one state for each key, which may expire.

use std::time::Duration;

use braidway_store::explain;

use super::time::{clock, late, nanos};
use super::{KeyBy, KeyContext};
use crate::BoxError;
use crate::pipeline::keyed::{Cause, Fate, Operator, Timing};
use crate::pipeline::state::{Fault, Layout, Scope, Slot, Stored, Time};

type OnItem<T, K, S, U> =
    dyn Fn(&mut KeyContext<'_, K, S, U>, T) -> Result<(), BoxError> + Send + Sync;
type OnTimer<K, S, U> = dyn Fn(&mut KeyContext<'_, K, S, U>) -> Result<(), BoxError> + Send + Sync;

impl<T, K> KeyBy<T, K> {
    /// When state expires that an item or a timer leaves at this time.
    fn expiry(&self, time: Time) -> Option<Time> {
        (self.lifetime).map(|lifetime| time.saturating_add(nanos(lifetime)))
    }

    /// The fate of an item that may have had state which has expired.
    fn forgotten(&self, time: Time, watermark: Time) -> Option<Fate> {
        let expiry = self.expiry(time).filter(|&expiry| expiry <= watermark);
        expiry.map(|_| late(time, watermark, "the state of its time has expired", ""))
    }
}

pub(in crate::pipeline) struct Keyed<T, K, S, U> {
    pub(in crate::pipeline) by: KeyBy<T, K>,
    pub(in crate::pipeline) on_item: Box<OnItem<T, K, S, U>>,
    pub(in crate::pipeline) on_timer: Box<OnTimer<K, S, U>>,
}

impl<T, K, S: Stored, U> Layout for Keyed<T, K, S, U> {
    type Key = K;
    type State = S;
    /// Whether it was set beyond the end of the input, by another timer.
    type Timer = bool;
    type Kept = ();
    type Out = U;
}

impl<T, K, S: Stored, U> Keyed<T, K, S, U> {
    /// Calls a closure for an item, or for a `timer`.
    #[inline]
    fn call(
        scope: &mut Scope<'_, Self>,
        timer: Option<bool>,
        closure: impl FnOnce(&mut KeyContext<'_, K, S, U>) -> Result<(), BoxError>,
    ) -> Result<(), Fault> {
        let mut context = KeyContext {
            key: scope.key,
            state: scope.state.get_mut()?,
            outputs: &mut scope.outputs,
            time: scope.time,
            watermark: scope.watermark,
            is_timer: timer.is_some(),
            has_ended: scope.closing.is_some(),
            timers: Vec::new(),
        };
        closure(&mut context).map_err(|error| Fault::Item(explain(&*error)))?;
        let is_beyond = scope.closing.is_some_and(|latest| scope.time > latest);
        let may_set = !(is_beyond && timer == Some(true));
        for (time, is_set) in context.timers {
            if may_set || !is_set {
                scope.timers.set(time, is_set.then_some(is_beyond));
            }
        }
        Ok(())
    }
}

impl<T, K, S, U> Operator for Keyed<T, K, S, U>
where
    T: Stored + Send + 'static,
    K: Stored + 'static,
    S: Stored + 'static,
    U: Stored + Send + 'static,
{
    type Item = T;

    fn signature(&self) -> String {
        format!("a keyed stage {}", clock(self.by.time_of.is_some()))
    }

    fn timing(&self) -> Option<Timing> {
        self.by.timing()
    }

    fn key<R>(&self, item: &T, store: impl FnOnce(&K) -> R) -> R {
        store(&(self.by.key_of)(item))
    }

    fn arrival(&self, item: &T) -> (u8, Duration) {
        (0, self.by.time(item))
    }

    fn needs(&self, _: Cause, _: Time, need: &mut dyn FnMut(Slot)) {
        need(Slot::State);
    }

    fn on_item(&self, item: T, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        if let Some(late) = self.by.forgotten(scope.time, scope.watermark) {
            return Ok(late);
        }
        Self::call(scope, None, |context| (self.on_item)(context, item))?;
        scope.state.keep_until(self.by.expiry(scope.time))?;
        Ok(Fate::Taken)
    }

    fn on_timer(&self, timer: bool, scope: &mut Scope<'_, Self>) -> Result<(), Fault> {
        if scope.state.get()?.is_none() {
            scope.state.keep_until(self.by.expiry(scope.time))?;
        }
        Self::call(scope, Some(timer), &self.on_timer)
    }
}

pub(in crate::pipeline) struct Distinct<T, K>(pub(in crate::pipeline) KeyBy<T, K>);

impl<T, K> Layout for Distinct<T, K> {
    type Key = K;
    type State = ();
    type Timer = ();
    type Kept = ();
    type Out = T;
}

impl<T: Stored + Send + 'static, K: Stored + 'static> Operator for Distinct<T, K> {
    type Item = T;

    fn signature(&self) -> String {
        format!("`distinct` {}", clock(self.0.time_of.is_some()))
    }

    fn timing(&self) -> Option<Timing> {
        self.0.timing()
    }

    fn key<R>(&self, item: &T, store: impl FnOnce(&K) -> R) -> R {
        store(&(self.0.key_of)(item))
    }

    fn arrival(&self, item: &T) -> (u8, Duration) {
        (0, self.0.time(item))
    }

    fn needs(&self, _: Cause, _: Time, need: &mut dyn FnMut(Slot)) {
        need(Slot::State);
    }

    fn on_item(&self, item: T, scope: &mut Scope<'_, Self>) -> Result<Fate, Fault> {
        if let Some(late) = self.0.forgotten(scope.time, scope.watermark) {
            return Ok(late);
        }
        let is_first = scope.state.get()?.is_none();
        scope.state.keep_until(self.0.expiry(scope.time))?;
        if !is_first {
            return Ok(Fate::Filtered);
        }
        *scope.state.get_mut()? = Some(());
        scope.outputs.push(item);
        Ok(Fate::Taken)
    }

    fn on_timer(&self, (): (), _: &mut Scope<'_, Self>) -> Result<(), Fault> {
        Ok(())
    }
}
