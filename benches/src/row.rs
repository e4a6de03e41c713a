//! One comparison, and how it is measured.
//!
//! A machine's speed drifts, so figures are only ever divided by others of the same round.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

/// How often each contender runs. It is odd, so that a median is a figure that was measured.
pub(crate) const ROUNDS: usize = 5;

/// What a row's figures are counted in, and which way is better.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// More is better, as for `"k jobs/s"`.
    Rate(&'static str),
    /// Less is better, as for `"ms"` or `"MiB"`.
    Cost(&'static str),
}

impl Unit {
    fn name(self) -> &'static str {
        let (Self::Rate(name) | Self::Cost(name)) = self;
        name
    }

    /// Above 1 when `ours` is better.
    fn ratio(self, ours: f64, peer: f64) -> f64 {
        match self {
            Self::Rate(_) => ours / peer,
            Self::Cost(_) => peer / ours,
        }
    }
}

/// One piece of work, done by us and by one or more peers.
///
/// A contender is a function that sets up, does the work once, checks it, and returns its figure.
#[derive(Debug)]
#[must_use]
pub struct Row {
    pub(crate) name: &'static str,
    pub(crate) target: Option<f64>,
    pub(crate) needs_postgres: bool,
    unit: Unit,
    /// Ours, then the peers.
    contenders: Vec<Contender>,
}

struct Contender {
    name: &'static str,
    run: Box<dyn Fn() -> Result<f64>>,
}

/// The medians of a row, against the peer that did best.
#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    pub(crate) ours: f64,
    pub(crate) peer: f64,
    pub(crate) peer_name: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) ratio: f64,
}

impl Row {
    /// A row that has neither a peer nor a target yet.
    pub fn new(name: &'static str, unit: Unit, ours: impl Fn() -> Result<f64> + 'static) -> Self {
        Self {
            name,
            target: None,
            needs_postgres: false,
            unit,
            contenders: vec![Contender {
                name: "ours",
                run: Box::new(ours),
            }],
        }
    }

    /// Adds a peer, which may be ourselves under other conditions. The best one counts.
    pub fn peer(mut self, name: &'static str, run: impl Fn() -> Result<f64> + 'static) -> Self {
        let run = Box::new(run);
        self.contenders.push(Contender { name, run });
        self
    }

    /// Sets the ratio to reach. A row without one is only reported.
    pub fn target(mut self, ratio: f64) -> Self {
        self.target = Some(ratio);
        self
    }

    /// Has `scripts/bench` start PostgreSQL for this row.
    pub fn needs_postgres(mut self) -> Self {
        self.needs_postgres = true;
        self
    }

    pub(crate) fn measure(&self, rounds: usize) -> Result<Comparison> {
        let count = self.contenders.len();
        let mut figures = vec![Vec::new(); count];
        for round in 0..rounds {
            // They take turns to go first.
            for index in (0..count).map(|turn| (round + turn) % count) {
                let Contender { name, run } = &self.contenders[index];
                let figure = run().context(*name)?;
                ensure!(figure.is_finite() && figure > 0.0, "{name} gave {figure}");
                let (row, round, unit) = (self.name, round + 1, self.unit.name());
                eprintln!("{row} {round}/{rounds}: {name} {figure:.2} {unit}");
                figures[index].push(figure);
            }
        }

        let ours = &figures[0];
        let compare = |(peer, theirs): (&Contender, &Vec<f64>)| {
            let pairs = ours.iter().zip(theirs);
            Comparison {
                ours: median(ours.iter().copied()),
                peer: median(theirs.iter().copied()),
                peer_name: peer.name,
                unit: self.unit.name(),
                ratio: median(pairs.map(|(&ours, &theirs)| self.unit.ratio(ours, theirs))),
            }
        };
        let comparisons = self.contenders.iter().zip(&figures).skip(1).map(compare);
        let hardest = comparisons.min_by(|a, b| a.ratio.total_cmp(&b.ratio));
        hardest.context("the row has no peer")
    }
}

impl fmt::Debug for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
