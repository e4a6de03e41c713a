//! When to claim from a queue, and how much. These are plain functions of what earlier claims found.
//!
//! A claim asks for as many jobs as there are free workers. Only while a queue has a backlog of jobs
//! so short that every worker turns over within [`HORIZON`] does it ask for more: as many as have
//! lately ended in that time. Such a claim takes no job on its last attempt, and any other finds a
//! worker free for each of its jobs.

use std::time::{Duration, Instant};

use braidway_store::{Bookmark, JobRow};

/// The most work, by recent throughput, that waits for a worker.
const HORIZON: Duration = Duration::from_millis(100);

/// The most jobs that wait for a worker.
const MAX_AHEAD: usize = 8192;

/// The most bytes of arguments and metadata that wait, by the size of the latest claim's jobs.
const MAX_AHEAD_BYTES: usize = 16 << 20;

/// With this many ahead, a second claim works while the first is under way.
const OVERLAP_FROM: usize = 512;

/// Throughput is measured over at least this long.
const SAMPLE: Duration = Duration::from_millis(20);

/// How long nothing is claimed ahead, after that has proved unwise.
const CAUTION: Duration = Duration::from_secs(5);

/// Claims from the start of the queue, which may be slow, take about one part in this many of the time.
const REWIND_SHARE: u32 = 20;
const MAX_REWIND_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Pace {
    workers: usize,
    /// Whether the latest claim got all that it asked for.
    backlog: bool,
    in_flight: usize,
    /// Whether the latest order was ahead. No other may overtake one that counts on free workers.
    went_ahead: bool,
    /// When throughput was last measured, and how many jobs had ended by then.
    sample: (Instant, usize),
    ahead: usize,
    job_bytes: usize,
    cautious_until: Instant,
    bookmark: Bookmark,
    /// When a claim is next to begin at the start of the queue.
    rewind_at: Instant,
}

/// What the fetcher is to do about a queue.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Claim(Order),
    /// Ask again when no more than this many slots are taken.
    AwaitRoom(usize),
    /// Ask again after a wake or a reply.
    Rest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Order {
    pub(super) jobs: usize,
    /// Whether some of them may find no worker free.
    pub(super) ahead: bool,
    pub(super) bookmark: Bookmark,
    asked_at: Instant,
}

impl Pace {
    pub(super) fn new(workers: usize, now: Instant) -> Self {
        Self {
            workers,
            backlog: false,
            in_flight: 0,
            went_ahead: false,
            sample: (now, 0),
            ahead: 0,
            job_bytes: 0,
            cautious_until: now,
            bookmark: Bookmark::default(),
            rewind_at: now,
        }
    }

    /// Notes how many of the queue's jobs have ever ended.
    pub(super) fn measure(&mut self, ended: usize, now: Instant) {
        let (then, before) = self.sample;
        if now - then >= SAMPLE {
            let share = HORIZON.div_duration_f64(now - then);
            let recent = (ended.wrapping_sub(before) as f64 * share) as usize;
            self.ahead = if recent < self.workers { 0 } else { recent };
            self.sample = (now, ended);
        }
    }

    /// Claims nothing ahead for a while.
    pub(super) fn caution(&mut self, now: Instant) {
        self.cautious_until = now + CAUTION;
        self.bookmark = Bookmark::default();
    }

    /// `taken` slots are in use, and `marked` says whether the queue has been woken.
    pub(super) fn next(&mut self, marked: bool, taken: usize, now: Instant) -> Step {
        let ahead = match self.backlog && now >= self.cautious_until {
            true => (self.ahead.min(MAX_AHEAD)).min(MAX_AHEAD_BYTES / self.job_bytes.max(1)),
            false => 0,
        };
        // One worker takes its jobs strictly in order, which overlapping claims would not keep.
        let overlap = ahead >= OVERLAP_FROM && self.workers > 1;
        if !(marked || self.backlog) || self.in_flight > usize::from(overlap && self.went_ahead) {
            return Step::Rest;
        }
        // While enough wait to keep the workers fed, let the room grow: large claims cost less.
        let (capacity, least) = (self.workers + ahead, (ahead / 4).max(1));
        if taken + least > capacity {
            return Step::AwaitRoom(capacity - least);
        }
        let most = if overlap { capacity / 3 } else { capacity };
        let jobs = (capacity - taken).min(most);
        let mut bookmark = self.bookmark;
        if !self.backlog || now >= self.rewind_at {
            bookmark = Bookmark::default();
            self.rewind_at = now + MAX_REWIND_PAUSE;
        }
        self.in_flight += 1;
        self.went_ahead = overlap || taken + jobs > self.workers;
        Step::Claim(Order {
            jobs,
            ahead: self.went_ahead,
            bookmark,
            asked_at: now,
        })
    }

    /// Notes what an order brought. Returns whether the queue may have more.
    pub(super) fn filled(&mut self, order: &Order, jobs: &[JobRow], now: Instant) -> bool {
        let rewound = order.bookmark == Bookmark::default();
        if rewound {
            self.bookmark = order.bookmark;
            self.rewind_at = now + ((now - order.asked_at) * REWIND_SHARE).min(MAX_REWIND_PAUSE);
        }
        self.in_flight -= 1;
        self.backlog = jobs.len() == order.jobs;
        // Those of a claim that was recalled on its way are given back.
        if !order.ahead || now >= self.cautious_until {
            jobs.iter().for_each(|job| self.bookmark.pass(job));
        }
        let bytes = jobs.iter().map(|job| job.args.len() + job.metadata.len());
        self.job_bytes = bytes.sum::<usize>() / jobs.len().max(1);
        // More such jobs are likely, and each would cut a claim short.
        if jobs.iter().any(JobRow::is_last_attempt) {
            self.cautious_until = now + CAUTION;
        }
        // It may have ended before a job on its last attempt, which the claim beside it has passed.
        let cut_short = order.ahead && !self.backlog;
        if cut_short {
            self.rewind_at = now;
        }
        self.backlog || !rewound || cut_short
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten workers with a backlog, of which `ended` jobs ended in the last 100 ms.
    fn busy(ended: usize) -> (Pace, Instant) {
        let start = Instant::now();
        let mut pace = Pace::new(10, start);
        pace.backlog = true;
        pace.measure(ended, start + HORIZON);
        (pace, start + HORIZON)
    }

    fn asked(step: Step) -> (usize, bool) {
        match step {
            Step::Claim(order) => (order.jobs, order.ahead),
            other => panic!("{other:?} claims nothing"),
        }
    }

    #[test]
    fn slow_jobs_are_claimed_only_for_free_workers() {
        let (mut pace, now) = busy(9);
        assert_eq!(pace.next(true, 10, now), Step::AwaitRoom(9));
        assert_eq!(asked(pace.next(true, 7, now)), (3, false));
        assert_eq!(pace.next(true, 8, now), Step::Rest);
    }

    #[test]
    fn short_jobs_are_claimed_ahead_by_their_throughput() {
        let (mut pace, now) = busy(200);
        assert_eq!(pace.next(false, 161, now), Step::AwaitRoom(160));
        assert_eq!(asked(pace.next(false, 10, now)), (200, true));
    }

    #[test]
    fn a_claim_ahead_that_ends_early_is_followed_by_one_for_free_workers() {
        let (mut pace, now) = busy(200);
        let Step::Claim(order) = pace.next(false, 0, now) else {
            panic!("nothing is claimed");
        };
        assert!(order.ahead && pace.filled(&order, &[], now));
        assert_eq!(asked(pace.next(true, 4, now)), (6, false));
    }

    #[test]
    fn no_claim_overtakes_one_that_counts_on_free_workers() {
        let (mut pace, now) = busy(9);
        assert_eq!(asked(pace.next(false, 0, now)), (10, false));
        pace.measure(5000, now + HORIZON);
        assert_eq!(pace.next(true, 10, now + HORIZON), Step::Rest);
    }

    #[test]
    fn what_waits_is_bounded_in_count_and_in_bytes() {
        let (mut pace, now) = busy(1_000_000);
        assert!(matches!(
            pace.next(false, 10 + MAX_AHEAD, now),
            Step::AwaitRoom(_)
        ));
        pace.job_bytes = 1 << 20;
        assert_eq!(asked(pace.next(false, 10, now)), (16, true));
    }

    #[test]
    fn nothing_is_claimed_ahead_after_a_recall_or_without_a_backlog() {
        let (mut pace, now) = busy(200);
        pace.caution(now);
        assert_eq!(asked(pace.next(false, 0, now)), (10, false));

        let (mut pace, now) = busy(200);
        pace.backlog = false;
        assert_eq!(pace.next(false, 0, now), Step::Rest);
        assert_eq!(asked(pace.next(true, 0, now)), (10, false));
    }
}
