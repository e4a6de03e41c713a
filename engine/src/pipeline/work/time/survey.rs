//! One look at the inputs of a keyed stage, and what follows for its time.
//!
//! A split that has an end may have its events in any order, so it holds time still until it has been read.
//! A bounded input therefore has no late events. After another stage in event time, that one's watermark
//! stands for the splits.

use std::collections::{BTreeMap, BTreeSet};

use braidway_store::{ClockRow, OpenSplit, RunStatus, StageStatus};

use super::reach::Reach;
use super::upstream::Upstream;
use crate::Error;
use crate::pipeline::keyed::{AnyKeyed, clock_of, sequence_of};
use crate::pipeline::outage::ask;
use crate::pipeline::plan::{Plan, Start};
use crate::pipeline::read::IDLE;
use crate::pipeline::state::Time;
use crate::pipeline::work::listing::Lister;
use crate::pipeline::work::worker::Worker;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Raise(Time),
    /// The input has ended, so all timers are to fire.
    Close,
    /// They have.
    End,
}

#[derive(Default)]
pub(super) struct Survey {
    pub(super) step: Option<Step>,
    pub(super) is_endless: bool,
    /// Whether a watched source will count as idle before long, if nothing changes.
    pub(super) may_idle: bool,
    /// The splits that are to wait for the others.
    pub(super) ahead: BTreeSet<i64>,
}

/// The source or the stage in event time from which the items of a segment have their order in time.
fn timed_by(plan: &Plan, segment: u32) -> u32 {
    match &plan.segment(segment).start {
        Start::Source(_) => segment,
        Start::Keyed(stage) if stage.timing().is_some() => segment,
        _ => timed_by(plan, plan.feeders(segment)[0]),
    }
}

/// Whether this stage says which splits of the source at the start of a segment are ahead. Only the first
/// that they reach does, so that no two wait for each other.
fn aligns(plan: &Plan, stage: u32, source: u32) -> bool {
    let timed = plan.keyed().filter(|(_, stage)| stage.timing().is_some());
    let is_reached = |&it: &u32| {
        plan.feeders(it)
            .iter()
            .any(|&it| timed_by(plan, it) == source)
    };
    timed.map(|(segment, _)| segment).find(is_reached) == Some(stage)
}

impl Survey {
    pub(super) async fn of(
        worker: &Worker,
        lister: Option<&Lister>,
        (segment, stage): (u32, &dyn AnyKeyed),
        status: &RunStatus,
        own: &StageStatus,
    ) -> Result<Self, Error> {
        let (plan, context) = (worker.plan(), &worker.context);
        let (run, sources) = (context.run, plan.sources().count() as u32);
        let upstream = Upstream::new(plan, lister, status);
        let upstream = upstream.with(ask!(context, Read, stages().splits_to_come(run, sources))?);
        let mut survey = Self {
            step: (own.is_open && upstream.is_drained(segment)).then_some(Step::Close),
            is_endless: upstream.is_endless(segment),
            ..Self::default()
        };
        let moves = survey.is_endless && lister.is_some();
        let Some(timing) = stage.timing().filter(|_| moves) else {
            return Ok(survey);
        };

        let splits = (0..sources).flat_map(|source| upstream.splits(source));
        let wanted = splits.map(|it| clock_of(it.id, it.source, it.in_sequence));
        let wanted = Vec::from_iter(wanted.chain((0..sources).map(sequence_of)));
        let name = plan.start(segment);
        let clocks = ask!(context, Read, stages().clocks(run, name, &wanted, true))?;
        let clocks = Clocks {
            by_split: clocks
                .iter()
                .map(|it| ((it.input, it.split), *it))
                .collect(),
            now: worker.monitor.now() / 1_000_000,
            opened_at: status.run.opened_at.as_millisecond(),
        };
        // An earlier stage may have opened since the status was read, with the last items of its source.
        let fresh = match plan.keyed().count() {
            1 => None,
            _ => ask!(context, Read, runs().run_status(run, worker.id))?,
        };
        let upstream = upstream.as_of(fresh.as_ref().unwrap_or(status));
        // Each split that is moving, with its time, and whether this stage may have it wait.
        let (mut reach, mut moving) = (Reach::Idle(None), Vec::new());
        for (input, feeder) in (0..).zip(plan.feeders(segment)) {
            let from = timed_by(plan, feeder);
            let its = match (&plan.segment(from).start, upstream.source(from)) {
                _ if upstream.has_ended(feeder) => continue,
                _ if !upstream.is_endless(from) => Reach::Unknown,
                (Start::Keyed(earlier), _) => {
                    let watermark = status
                        .stages
                        .get(plan.start(from))
                        .and_then(|it| it.watermark);
                    watermark.map_or(Reach::Unknown, |it| {
                        Reach::Moving(earlier.earliest_output(it))
                    })
                }
                (_, Some(source)) if upstream.is_listed() => {
                    let (mut its, may_wait) = (clocks.furthest(input), aligns(plan, segment, from));
                    for split in upstream.splits(source) {
                        let reach = clocks.split(input, split);
                        if let Reach::Moving(time) = reach {
                            moving.push((time, may_wait.then_some(split.id)));
                        }
                        its = its.and(reach);
                    }
                    if upstream.is_watched(source) && !worker.call.until_idle {
                        let reach = clocks.watch(input, source);
                        survey.may_idle |= !matches!(reach, Reach::Idle(_));
                        its = its.and(reach);
                    }
                    its
                }
                _ => Reach::Unknown,
            };
            reach = reach.and(its.less(timing.lateness[usize::from(input)]));
        }
        survey.step = (reach.time().filter(|&time| Some(time) > own.watermark)).map(Step::Raise);
        let slowest = moving.iter().map(|&(time, _)| time).min().unwrap_or(0);
        let ahead = moving
            .into_iter()
            .filter(|it| it.0 - slowest > timing.max_jump);
        survey.ahead = ahead.filter_map(|(_, split)| split).collect();
        Ok(survey)
    }
}

/// The clocks of a stage. Times of the database are in milliseconds.
struct Clocks {
    by_split: BTreeMap<(u8, i64), ClockRow>,
    now: i64,
    opened_at: i64,
}

impl Clocks {
    const IDLE: i64 = IDLE.as_millis() as i64;

    fn furthest(&self, input: u8) -> Reach {
        let clocks = self.by_split.values().filter(|it| it.input == input);
        Reach::Idle(clocks.filter_map(|it| it.newest).max())
    }

    /// That of a clock whose splits had nothing more to give at `caught_up_at`.
    fn reach(&self, input: u8, clock: i64, caught_up_at: Option<i64>) -> Reach {
        let clock = self.by_split.get(&(input, clock));
        let moved_at = clock.map_or(self.opened_at, |clock| clock.moved_at);
        let keeps_up = caught_up_at.is_some_and(|at| at >= self.now - Self::IDLE);
        // The rows of a table without times all have the epoch's, and say nothing of when it is.
        if clock.is_some_and(|it| it.newest == Some(0)) {
            return if keeps_up {
                Reach::Idle(None)
            } else {
                Reach::Unknown
            };
        }
        match caught_up_at {
            Some(at) if keeps_up && at >= moved_at + Self::IDLE => Reach::Idle(None),
            _ => (clock.and_then(|it| it.newest)).map_or(Reach::Unknown, Reach::Moving),
        }
    }

    /// A split is also idle if it keeps up, and none of its items have reached the stage for a while.
    fn split(&self, input: u8, split: &OpenSplit) -> Reach {
        let clock = clock_of(split.id, split.source, split.in_sequence);
        match split {
            OpenSplit { endless: false, .. } => Reach::Unknown,
            OpenSplit { is_idle: true, .. } => Reach::Idle(None),
            _ => self.reach(input, clock, split.caught_up_at),
        }
    }

    /// That of the splits that a watch has yet to find.
    fn watch(&self, input: u8, source: u32) -> Reach {
        self.reach(input, sequence_of(source), Some(self.now))
    }
}
