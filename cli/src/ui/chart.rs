//! Throughput as bars, in a box that is one unit wide for each bucket and 100 high.

use std::time::Duration;

use askama::Template;
use askama::filters::HtmlSafe;
use braidway::inspect::{Bucket, Throughput};
use jiff::Timestamp;

use crate::human;

pub(super) const WINDOW: Duration = Duration::from_secs(60 * 60);
pub(super) const BUCKETS: u32 = 60;

/// Renders as a card with axes. [`Self::outline`] gives the bars alone.
#[derive(Template)]
#[template(path = "chart.html")]
pub(super) struct Chart {
    start: Timestamp,
    width: Duration,
    buckets: Vec<Ended>,
    pub(super) total: Ended,
    /// The count at the top of the box.
    top: u64,
}

impl HtmlSafe for Chart {}

#[derive(Clone, Copy, Default)]
pub(super) struct Ended {
    pub(super) completed: u64,
    pub(super) discarded: u64,
}

impl Ended {
    fn add(&mut self, bucket: &Bucket) {
        self.completed += bucket.completed;
        self.discarded += bucket.discarded;
    }

    fn all(&self) -> u64 {
        self.completed + self.discarded
    }
}

impl Chart {
    pub(super) fn of_all(throughput: &Throughput) -> Self {
        Self::new(throughput, throughput.queues.values())
    }

    pub(super) fn of_queue(throughput: &Throughput, name: &str) -> Self {
        Self::new(throughput, throughput.queues.get(name))
    }

    fn new<'a>(throughput: &Throughput, queues: impl IntoIterator<Item = &'a Vec<Bucket>>) -> Self {
        let (mut buckets, mut total) = (vec![Ended::default(); BUCKETS as usize], Ended::default());
        for queue in queues {
            for (sum, bucket) in buckets.iter_mut().zip(queue) {
                sum.add(bucket);
                total.add(bucket);
            }
        }
        Self {
            start: throughput.start,
            width: throughput.bucket,
            top: round_up(buckets.iter().map(Ended::all).max().unwrap_or(0)),
            buckets,
            total,
        }
    }

    /// How far back it goes, which on a busy database is less than [`WINDOW`].
    pub(super) fn span(&self) -> String {
        human::duration(self.width * BUCKETS)
    }

    pub(super) fn rate(&self) -> String {
        human::rate(self.total.completed as f64 / (self.width * BUCKETS).as_secs_f64())
    }

    /// One job among thousands still shows.
    fn height(&self, jobs: u64) -> f64 {
        match jobs {
            0 => 0.0,
            _ => (1000.0 * jobs as f64 / self.top as f64).round().max(15.0) / 10.0,
        }
    }

    /// The path of a bar that stands on the bottom.
    fn bar(&self, place: usize, jobs: u64) -> String {
        match self.height(jobs) {
            0.0 => String::new(),
            height => format!("M{place}.14 100v-{height}h.72V100z"),
        }
    }

    /// The path of every bar of completed jobs.
    pub(super) fn outline(&self) -> String {
        let buckets = self.buckets.iter().enumerate();
        buckets.map(|(at, b)| self.bar(at, b.completed)).collect()
    }

    fn time_of(&self, place: usize) -> String {
        human::time(self.start + self.width * place as u32)
    }
}

/// The least round number, with a whole and round half, that is at least `count`.
fn round_up(count: u64) -> u64 {
    let unit = 10_u64.pow(count.max(1).ilog10());
    let tenths = [10, 12, 16, 20, 30, 40, 50, 60, 80, 100].into_iter();
    let mut round = tenths.map(|tenths| tenths * unit / 10);
    round
        .find(|&top| top >= count && top % 2 == 0)
        .unwrap_or(count)
}
