//! What a seed stands for. All times are in ticks.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::topic::Layout;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Event {
    pub(super) id: u32,
    pub(super) key: u8,
    pub(super) at: i64,
    /// The events of one lane keep their order: a split, or all the splits in sequence.
    pub(super) lane: usize,
    /// How many of its key came before it in its lane.
    pub(super) rank: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sliding {
    pub(super) size: i64,
    pub(super) slide: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    pub(super) before: i64,
    pub(super) after: i64,
    pub(super) is_left: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Windows(Sliding),
    Sessions { gap: i64 },
    Distinct,
    Ranks,
    Join(Interval),
    Latest,
    WindowsOfWindows(Sliding, Sliding),
    WindowsOfJoin(Interval, Sliding),
}

#[derive(Debug)]
pub(super) struct Input {
    pub(super) layout: Layout,
    pub(super) splits: Vec<Vec<Event>>,
    pub(super) has_edge: bool,
    /// Whether its events first pass a keyed stage in processing time, which mixes up their order.
    pub(super) is_mixed: bool,
}

/// How a call ends before its time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Crash {
    AfterCommits(u64),
    /// It is dropped when it has told of its progress this often.
    Dropped(u32),
}

#[derive(Debug)]
pub(super) struct Case {
    pub(super) seed: u64,
    pub(super) shape: Shape,
    pub(super) tick: Duration,
    pub(super) lateness: i64,
    pub(super) has_edge_in_chain: bool,
    /// Those of each engine.
    pub(super) crashes: Vec<Vec<Crash>>,
    /// Two for a join, and otherwise one.
    pub(super) inputs: Vec<Input>,
}

impl Case {
    pub(super) fn new(seed: u64, is_endless: bool) -> Self {
        let random = &mut Rng::with_seed(2 * seed + u64::from(is_endless));
        // Any ten seeds in a row have every shape.
        let shape = match seed % 10 {
            0 => {
                let size = random.i64(1..30);
                Shape::Windows(Sliding { size, slide: size })
            }
            1 => Shape::Windows(sliding(random)),
            2 => Shape::Sessions {
                gap: random.i64(1..20),
            },
            3 => Shape::Distinct,
            4 => Shape::Ranks,
            5 => Shape::Join(interval(random, false)),
            6 => Shape::Join(interval(random, true)),
            7 => Shape::Latest,
            8 => Shape::WindowsOfWindows(sliding(random), sliding(random)),
            _ => Shape::WindowsOfJoin(interval(random, seed % 20 < 10), sliding(random)),
        };
        let are_endless = match shape {
            Shape::Join(_) | Shape::Latest | Shape::WindowsOfJoin(..) => match random.u8(..4) {
                0 => vec![is_endless, false],
                1 => vec![false, is_endless],
                _ => vec![is_endless; 2],
            },
            _ => vec![is_endless],
        };
        let lateness = pick(random, [0, 1, 5, 20]);
        let (keys, epoch) = (pick(random, [1, 3, 8, 40]), pick(random, [0, 100_000]));
        // In minutes, one split may be so far ahead that it waits for the others.
        let tick = Duration::from_nanos(pick(random, [1, 100_000_000, 60_000_000_000]));
        // Nor do mixed events then all lie near enough to one another to move time.
        let may_mix = tick.as_secs() == 0 && !matches!(shape, Shape::Distinct | Shape::Ranks);
        let mut id = 0;
        let input = |is_endless| {
            let layout = match is_endless {
                true => Layout::Endless,
                false => pick(random, [Layout::SideBySide, Layout::InSequence]),
            };
            let (mut splits, mut ranks) = (Vec::new(), HashMap::new());
            for split in 0..random.usize(1..=4) {
                let lane = split * usize::from(layout != Layout::InSequence);
                let times = times(random, is_endless.then_some(lateness));
                splits.push(Vec::from_iter(times.into_iter().map(|time| {
                    let key = random.u8(..keys);
                    let seen = ranks.entry((lane, key)).or_insert(0);
                    (id, *seen) = (id + 1, *seen + 1);
                    Event {
                        id,
                        key,
                        at: epoch + time,
                        lane,
                        rank: *seen - 1,
                    }
                })));
            }
            Input {
                layout,
                splits,
                has_edge: random.u8(..3) == 0,
                is_mixed: may_mix && random.u8(..3) == 0,
            }
        };
        Self {
            seed,
            shape,
            lateness,
            inputs: are_endless.into_iter().map(input).collect(),
            tick,
            has_edge_in_chain: random.bool(),
            crashes: (0..random.u8(1..=2)).map(|_| crashes(random)).collect(),
        }
    }
}

pub(super) fn pick<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).unwrap()
}

fn sliding(random: &mut Rng) -> Sliding {
    let size = random.i64(1..40);
    let slide = random.i64((size + 3) / 4..=size);
    Sliding { size, slide }
}

fn interval(random: &mut Rng, is_left: bool) -> Interval {
    Interval {
        before: pick(random, [0, 1, 4, 15]),
        after: pick(random, [0, 1, 4, 15]),
        is_left,
    }
}

/// Those of one split: in any order, or none further than `disorder` behind an earlier one.
fn times(random: &mut Rng, disorder: Option<i64>) -> Vec<i64> {
    // A lone event moves no time, so no split has just one.
    let count = random.usize(2..30) * usize::from(random.u8(..8) > 0);
    let (mut front, step) = (random.i64(0..80), random.i64(1..12));
    Vec::from_iter((0..count).map(|_| match disorder {
        Some(disorder) => {
            front += random.i64(0..=step);
            front + random.i64(0..=disorder)
        }
        None => random.i64(0..150),
    }))
}

fn crashes(random: &mut Rng) -> Vec<Crash> {
    Vec::from_iter((0..random.u8(..4)).map(|_| match random.bool() {
        true => Crash::AfterCommits(random.u64(1..15)),
        false => Crash::Dropped(random.u32(1..12)),
    }))
}
