//! Stages with state of the user's own.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Pipeline;
use crate::BoxError;
use crate::pipeline::operators::{Distinct, Keyed};
use crate::pipeline::{KeyBy, KeyContext};

/// # Keyed state
///
/// A keyed stage begins a segment, as a durable edge does. Its items wait in the database for the process
/// that has their key, and its state, timers and outputs commit with what the stages after it write.
///
/// A key's items from one split come in order, and different keys' in no particular one. Keys, items, state
/// and outputs must read back as they were written. An item is rejected alone, with the state as it was, if
/// a closure panics on it, if its key is over 1 KiB, or if it takes its key's state past 16 MiB. A closure
/// may be called again for the same item, so keep it free of effects.
///
/// In the account, an item of which the stage makes no output is *absorbed*, and what a timer emits is
/// *added*.
impl<T: Serialize + DeserializeOwned + Send + 'static> Pipeline<T> {
    /// Adds a stage with state and timers for each key. An error of `on_item` rejects the item. One of
    /// `on_timer` stops the run, and the timer fires again when that is resumed.
    ///
    /// This reports each sensor that has been silent for five minutes:
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use braidway::{Pipeline, pipeline::KeyContext};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Reading { sensor: u32 }
    /// # fn silent(readings: Pipeline<Reading>) -> Pipeline<u32> {
    /// readings.keyed(
    ///     "silent",
    ///     |reading: &Reading| reading.sensor,
    ///     |sensor: &mut KeyContext<u32, Duration, u32>, _reading| {
    ///         let due = sensor.time() + Duration::from_mins(5);
    ///         if let Some(earlier) = sensor.state().replace(due) {
    ///             sensor.cancel_timer(earlier);
    ///         }
    ///         sensor.set_timer(due);
    ///         Ok(())
    ///     },
    ///     |sensor| {
    ///         *sensor.state() = None;
    ///         sensor.emit(*sensor.key());
    ///         Ok(())
    ///     },
    /// )
    /// # }
    /// ```
    pub fn keyed<K, S, U, I, W>(
        self,
        name: &str,
        key: impl Into<KeyBy<T, K>>,
        on_item: I,
        on_timer: W,
    ) -> Pipeline<U>
    where
        K: Serialize + DeserializeOwned + 'static,
        S: Serialize + DeserializeOwned + 'static,
        U: Serialize + DeserializeOwned + Send + 'static,
        I: Fn(&mut KeyContext<'_, K, S, U>, T) -> Result<(), BoxError> + Send + Sync + 'static,
        W: Fn(&mut KeyContext<'_, K, S, U>) -> Result<(), BoxError> + Send + Sync + 'static,
    {
        let by = key.into();
        let operator = by.check().map(|()| Keyed {
            by,
            on_item: Box::new(on_item),
            on_timer: Box::new(on_timer),
        });
        self.through(name, operator)
    }

    /// Folds each item into the state of its key, which begins as `S::default()`, and passes on whatever
    /// `fold` returns: an `Option`, say, or an array.
    ///
    /// ```
    /// # use braidway::Pipeline;
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct Order { customer: u64 }
    /// # fn regulars(orders: Pipeline<Order>) -> Pipeline<u64> {
    /// orders.scan("regulars", |order: &Order| order.customer, |orders: &mut u32, order| {
    ///     *orders += 1;
    ///     (*orders == 10).then_some(order.customer)
    /// })
    /// # }
    /// ```
    pub fn scan<K, S, I>(
        self,
        name: &str,
        key: impl Into<KeyBy<T, K>>,
        fold: impl Fn(&mut S, T) -> I + Send + Sync + 'static,
    ) -> Pipeline<I::Item>
    where
        K: Serialize + DeserializeOwned + 'static,
        S: Default + Serialize + DeserializeOwned + 'static,
        I: IntoIterator<Item: Serialize + DeserializeOwned + Send + 'static>,
    {
        let on_item = move |key: &mut KeyContext<'_, K, S, I::Item>, item| {
            let outputs = fold(key.state().get_or_insert_default(), item);
            outputs.into_iter().for_each(|output| key.emit(output));
            Ok(())
        };
        self.keyed(name, key, on_item, |_| Ok(()))
    }

    /// Passes on the first item of each key, and filters the others. It remembers a key until the run is
    /// deleted, or until that [expires](KeyBy::expire_after).
    pub fn distinct<K>(self, name: &str, key: impl Into<KeyBy<T, K>>) -> Self
    where
        K: Serialize + DeserializeOwned + 'static,
    {
        let by = key.into();
        self.through(name, by.check().map(|()| Distinct(by)))
    }
}
