//! Publishes the figures that graphs, runtimes and queues keep for themselves.
//!
//! One thread reads them each second, and exists only while something is watched. Owners with the
//! same labels share a series, so a gauge is set to their sum, from which an owner's end takes its
//! share.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::catalog::{Counter, Gauge, Histogram};
use super::{Label, shielded};

const INTERVAL: Duration = Duration::from_secs(1);

static WATCHED: Mutex<Watched> = Mutex::new(Watched {
    owners: BTreeMap::new(),
    sums: BTreeMap::new(),
    numbered: 0,
    has_thread: false,
});

/// Told when the last watch ends.
static UNWATCHED: Condvar = Condvar::new();

type Series<M> = (M, Vec<Label>);
type Sums = BTreeMap<Series<Gauge>, u64>;

struct Watched {
    owners: BTreeMap<u64, Owner>,
    sums: Sums,
    numbered: u64,
    has_thread: bool,
}

struct Owner {
    probe: Box<dyn Fn(&mut Reading) + Send>,
    published: Reading,
}

/// One owner's figures at one moment. Those given twice for a series add up.
#[derive(Debug, Default)]
pub struct Reading {
    totals: BTreeMap<Series<Counter>, u64>,
    levels: Sums,
    bands: BTreeMap<(Series<Histogram>, usize), (u64, Duration)>,
}

impl Reading {
    /// Gives a count since the owner began.
    pub fn total(&mut self, metric: Counter, labels: &[Label], total: u64) {
        *self.totals.entry((metric, labels.to_vec())).or_default() += total;
    }

    /// Gives the owner's share of a gauge.
    pub fn level(&mut self, metric: Gauge, labels: &[Label], level: u64) {
        *self.levels.entry((metric, labels.to_vec())).or_default() += level;
    }

    /// Gives the count and the sum of each band of durations since the owner began.
    pub fn bands(
        &mut self,
        metric: Histogram,
        labels: &[Label],
        bands: impl IntoIterator<Item = (u64, Duration)>,
    ) {
        let used = bands.into_iter().enumerate().filter(|(_, band)| band.0 > 0);
        let keyed = used.map(|(index, band)| (((metric, labels.to_vec()), index), band));
        self.bands.extend(keyed);
    }
}

/// Publishes the metrics of a graph or an admission runtime each second, until it is dropped.
///
/// Counts begin when it is made. Dropping it publishes the last of them, and takes its share out of
/// the gauges.
#[derive(Debug)]
#[must_use = "dropping this ends the metrics"]
pub struct Watch(u64);

impl Watch {
    /// Watches whatever `probe` reads. It must be quick, and must not make or drop a watch.
    #[doc(hidden)]
    pub fn new(probe: impl Fn(&mut Reading) + Send + 'static) -> Self {
        let mut published = Reading::default();
        probe(&mut published);
        published.levels.clear();
        let probe = Box::new(probe);
        let mut owner = Owner { probe, published };

        let watched = &mut *WATCHED.lock();
        owner.publish(owner.read(), &mut watched.sums);
        watched.numbered += 1;
        watched.owners.insert(watched.numbered, owner);
        if !watched.has_thread {
            let thread = thread::Builder::new().name("braidway-metrics".to_owned());
            match thread.spawn(keep_publishing) {
                Ok(_) => watched.has_thread = true,
                Err(error) => tracing::warn!(%error, "cannot start the thread for metrics"),
            }
        }
        Self(watched.numbered)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watched = WATCHED.lock();
        let mut owner = watched.owners.remove(&self.0).expect("it is dropped once");
        let mut last = owner.read();
        last.levels.clear();
        owner.publish(last, &mut watched.sums);
        if watched.owners.is_empty() {
            UNWATCHED.notify_one();
        }
        // What the probe holds may have watches of its own.
        drop(watched);
    }
}

fn keep_publishing() {
    let mut watched = WATCHED.lock();
    while !watched.owners.is_empty() {
        UNWATCHED.wait_for(&mut watched, INTERVAL);
        let Watched { owners, sums, .. } = &mut *watched;
        for owner in owners.values_mut() {
            owner.publish(owner.read(), sums);
        }
    }
    watched.has_thread = false;
}

impl Owner {
    fn read(&self) -> Reading {
        let mut reading = Reading::default();
        (self.probe)(&mut reading);
        reading
    }

    fn publish(&mut self, mut now: Reading, sums: &mut Sums) {
        let before = &self.published;
        for (series, level) in &before.levels {
            *sums.entry(series.clone()).or_default() -= level;
        }
        for (series, level) in &now.levels {
            *sums.entry(series.clone()).or_default() += level;
        }
        // A running graph's figures may be off by the items on the move.
        for (series, total) in &mut now.totals {
            *total = before
                .totals
                .get(series)
                .map_or(*total, |&was| was.max(*total));
        }
        shielded(|| {
            let gone = (before.levels.keys()).filter(|series| !now.levels.contains_key(series));
            for series @ (metric, labels) in now.levels.keys().chain(gone) {
                metric.with(labels).set(sums[series] as f64);
            }
            for (series @ (metric, labels), total) in &now.totals {
                let was = before.totals.get(series).unwrap_or(&0);
                metric.with(labels).increment(total - was);
            }
            for (band @ ((metric, labels), _), &(count, sum)) in &now.bands {
                let (counted, summed) = before.bands.get(band).copied().unwrap_or_default();
                if count > counted {
                    let mean = (sum - summed).as_secs_f64() / (count - counted) as f64;
                    (metric.with(labels)).record_many(mean, (count - counted) as usize);
                }
            }
        });
        self.published = now;
    }
}
