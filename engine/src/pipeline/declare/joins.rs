//! Joining two pipelines into one.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Pipeline;
use crate::pipeline::operators::{IntervalJoin, LatestJoin};
use crate::pipeline::{Join, Within};

/// # Joins
///
/// A join is a [keyed stage](#keyed-state) with two inputs. `right` is a pipeline of its own source and
/// stages, and becomes part of this one: they have one name, one run and one account.
///
/// Time moves as it does for [windows](#windows), by the slower side. An item that comes after what it would
/// have matched has been forgotten is rejected as late.
impl<L: Serialize + DeserializeOwned + Send + 'static> Pipeline<L> {
    /// Pairs each item with every item of `right` that has its key, and a time `within` reach of its own. A
    /// pair goes on as soon as both have come.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use braidway::{Csv, Pipeline, pipeline::{Join, Within}};
    /// # #[derive(Clone, serde::Serialize, serde::Deserialize)]
    /// # struct Order { id: u64, second: u64 }
    /// # #[derive(Clone, serde::Serialize, serde::Deserialize)]
    /// # struct Payment { order: u64, second: u64 }
    /// let payments = Pipeline::read("payments", Csv::<Payment>::open("payments.csv"));
    /// let join = Join::on(|order: &Order| order.id, |payment: &Payment| payment.order).event_time(
    ///     |order| Duration::from_secs(order.second),
    ///     |payment| Duration::from_secs(payment.second),
    /// );
    /// let within = Within { before: Duration::ZERO, after: Duration::from_mins(30) };
    ///
    /// let paid: Pipeline<(Order, Payment)> = Pipeline::read("orders", Csv::open("orders.csv"))
    ///     .interval_join("paid", payments, join, within);
    /// ```
    pub fn interval_join<R, K>(
        self,
        name: &str,
        right: Pipeline<R>,
        join: Join<L, R, K>,
        within: Within,
    ) -> Pipeline<(L, R)>
    where
        L: Clone,
        R: Clone + Serialize + DeserializeOwned + Send + 'static,
        K: Serialize + DeserializeOwned + 'static,
    {
        let pair = |left, right| (left, right);
        self.join(name, right, IntervalJoin::new(join, within, pair, None))
    }

    /// [`Self::interval_join`] that also passes on each item that has no match, with `None`, once the
    /// watermark has passed its interval or the input has ended. A match that comes after that is late, unless the
    /// items go unfiltered into upserts.
    pub fn left_interval_join<R, K>(
        self,
        name: &str,
        right: Pipeline<R>,
        join: Join<L, R, K>,
        within: Within,
    ) -> Pipeline<(L, Option<R>)>
    where
        L: Clone,
        R: Clone + Serialize + DeserializeOwned + Send + 'static,
        K: Serialize + DeserializeOwned + 'static,
    {
        let (pair, alone) = (|left, right| (left, Some(right)), |left| (left, None));
        self.join(
            name,
            right,
            IntervalJoin::new(join, within, pair, Some(alone)),
        )
    }

    /// Gives each item the value that its key had at its time: the latest item of `right` that is not later,
    /// if there is one. Of two with one time, the one that is read last holds.
    ///
    /// An item waits until the watermark has reached its time, or the input has ended. For a table that has
    /// no times, give its rows `Duration::ZERO`. A right item that comes late holds for the items that have
    /// not gone on yet.
    pub fn latest_join<R, K>(
        self,
        name: &str,
        right: Pipeline<R>,
        join: Join<L, R, K>,
    ) -> Pipeline<(L, Option<R>)>
    where
        R: Clone + Serialize + DeserializeOwned + Send + 'static,
        K: Serialize + DeserializeOwned + 'static,
    {
        self.join(name, right, LatestJoin::new(join))
    }
}
