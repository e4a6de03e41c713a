//! Live rates, from the differences between readings of a run's counts.
//!
//! The database has only totals. Each view of a run is a reading, so an open page keeps them coming.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use braidway::pipeline::{RunId, RunInfo, RunState};
use parking_lot::Mutex;

/// A rate is the mean over about this long, since counts move a whole commit at a time.
pub(super) const WINDOW: Duration = Duration::from_secs(10);

/// Readings are kept no closer than this, which bounds their number.
const SPACING: Duration = Duration::from_millis(500);

/// An older reading says nothing of the present.
const FORGET: Duration = Duration::from_secs(30);

/// Past this many watched runs, the one that was read longest ago is forgotten.
const MAX_RUNS: usize = 256;

#[derive(Default)]
pub(in crate::ui) struct Rates(Mutex<HashMap<RunId, History>>);

/// How a run is moving.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Pace {
    /// The items that come out of each part in a second, once there are two readings.
    pub(super) rates: Option<Vec<f64>>,
    /// Whether it is running, and yet no count has changed for a whole window.
    pub(super) is_still: bool,
}

#[derive(Default)]
struct History {
    parts: Vec<String>,
    /// Each part's passed and rejected items, the oldest reading first.
    readings: VecDeque<(Instant, Vec<(u64, u64)>)>,
}

impl Rates {
    pub(super) fn observe(&self, run: &RunInfo) -> Pace {
        let mut runs = self.0.lock();
        if run.state != RunState::Running {
            runs.remove(&run.id);
            let rates = Some(vec![0.0; run.parts.len()]);
            let is_still = false;
            return Pace { rates, is_still };
        }
        if runs.len() >= MAX_RUNS && !runs.contains_key(&run.id) {
            let read_at = |history: &History| history.readings.back().map(|(at, _)| *at);
            let stalest = runs.iter().map(|(id, run)| (read_at(run), *id)).min();
            runs.retain(|id, _| stalest.is_none_or(|(_, stalest)| stalest != *id));
        }
        let history = runs.entry(run.id).or_default();
        let parts = Vec::from_iter(run.parts.iter().map(|part| part.name.clone()));
        if history.parts != parts {
            history.parts = parts;
            history.readings.clear();
        }
        let counts = run.parts.iter().map(|part| (part.passed, part.rejected));
        history.add(Instant::now(), counts.collect())
    }
}

impl History {
    fn add(&mut self, now: Instant, counts: Vec<(u64, u64)>) -> Pace {
        let readings = &mut self.readings;
        readings.retain(|(at, _)| now - *at < FORGET);
        while readings.get(1).is_some_and(|(at, _)| now - *at >= WINDOW) {
            readings.pop_front();
        }
        let first = readings.front().filter(|(at, _)| now - *at >= SPACING);
        let pace = first.map_or_else(Pace::default, |(at, earlier)| {
            let seconds = (now - *at).as_secs_f64();
            let pairs = counts.iter().zip(earlier);
            let rates = pairs.map(|((is, _), (was, _))| is.saturating_sub(*was) as f64 / seconds);
            Pace {
                rates: Some(rates.collect()),
                is_still: now - *at >= WINDOW && counts == *earlier,
            }
        });
        if readings.back().is_none_or(|(at, _)| now - *at >= SPACING) {
            readings.push_back((now, counts));
        }
        pace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_smooth_over_commits_and_falls_to_zero() {
        let (start, mut history) = (Instant::now(), History::default());
        for tenth in 0..=400_u64 {
            // A commit of 2,000 items every two seconds, for twenty seconds.
            let counts = vec![(tenth.min(200) / 20 * 2000, 0)];
            let pace = history.add(start + Duration::from_millis(tenth * 100), counts);
            let rate = pace.rates.map(|rates| rates[0]);
            match tenth {
                0..5 => assert_eq!(rate, None),
                100..=200 => assert!((900.0..1100.0).contains(&rate.unwrap()), "{rate:?}"),
                300.. => assert_eq!(rate, Some(0.0)),
                _ => {}
            }
            assert_eq!(pace.is_still, tenth >= 300);
            assert!(history.readings.len() <= 22);
        }
        let much_later = start + Duration::from_secs(100);
        assert_eq!(history.add(much_later, vec![(0, 0)]), Pace::default());
    }
}
