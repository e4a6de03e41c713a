//! One comparison, and how it is measured.
//!
//! A machine's speed drifts, so figures are only ever divided by others of the same round.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// How often each contender runs. It is odd, so that a median is a figure that was measured.
const ROUNDS: usize = 5;

/// How much of a row is run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extent {
    Full,
    OneRound,
    /// One run of ours alone, to profile.
    Ours,
}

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

/// One piece of work, done by us and by any number of peers.
///
/// A contender is a function that sets up, does the work once, checks it, and returns its figure.
#[derive(Debug)]
#[must_use]
pub struct Row {
    pub(crate) name: &'static str,
    /// What `scripts/bench` must start, build or install for it.
    pub(crate) needs: Vec<&'static str>,
    pub(crate) runs_unnamed: bool,
    unit: Unit,
    target: Option<f64>,
    bound: Option<f64>,
    rounds: usize,
    /// Ours, then the peers.
    contenders: Vec<Contender>,
    limit: Option<Contender>,
}

struct Contender {
    name: &'static str,
    run: Box<dyn Fn() -> Result<f64>>,
}

/// The medians of a row, against the peer that did best or against its bound.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Comparison {
    pub(crate) ours: f64,
    pub(crate) peer: Option<f64>,
    pub(crate) peer_name: Option<String>,
    pub(crate) unit: String,
    pub(crate) ratio: Option<f64>,
    pub(crate) target: Option<f64>,
    pub(crate) limit: Option<f64>,
}

impl Comparison {
    pub(crate) fn missed(&self) -> bool {
        (self.ratio.zip(self.target)).is_some_and(|(ratio, target)| ratio < target)
    }
}

impl Row {
    /// A row that has neither a peer nor a target yet.
    pub fn new(name: &'static str, unit: Unit, ours: impl Fn() -> Result<f64> + 'static) -> Self {
        Self {
            name,
            target: None,
            bound: None,
            rounds: ROUNDS,
            limit: None,
            needs: Vec::new(),
            runs_unnamed: true,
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

    /// Sets a figure to reach in place of a peer's. The ratio is taken to it, with a target of 1.
    pub fn bound(mut self, figure: f64) -> Self {
        self.bound = Some(figure);
        self.target(1.0)
    }

    /// Adds the same work done by hand, to show what is possible. It runs once, and is reported
    /// beside the others without counting as a peer.
    pub fn limit(mut self, run: impl Fn() -> Result<f64> + 'static) -> Self {
        let (name, run) = ("by hand", Box::new(run));
        self.limit = Some(Contender { name, run });
        self
    }

    /// Runs one round only, for a row that has no peer to drift against.
    pub fn once(mut self) -> Self {
        self.rounds = 1;
        self
    }

    /// Has `scripts/bench` start PostgreSQL for this row.
    pub fn needs_postgres(self) -> Self {
        self.needs("postgres")
    }

    /// Has `scripts/bench` provide a program for this row: `command`, or a peer of `scripts/peers.sh`.
    pub fn needs(mut self, program: &'static str) -> Self {
        self.needs.push(program);
        self
    }

    /// Leaves the row out unless it is named, because it takes long or needs much room.
    pub fn only_when_named(mut self) -> Self {
        self.runs_unnamed = false;
        self
    }

    pub(crate) fn measure(&self, extent: Extent) -> Result<Comparison> {
        let (rounds, count) = match extent {
            Extent::Full => (self.rounds, self.contenders.len()),
            Extent::OneRound => (1, self.contenders.len()),
            Extent::Ours => (1, 1),
        };
        let mut figures = vec![Vec::new(); count];
        for round in 0..rounds {
            // They take turns to go first.
            for index in (0..count).map(|turn| (round + turn) % count) {
                figures[index].push(self.run(&self.contenders[index], round + 1, rounds)?);
            }
        }
        let limit = self.limit.as_ref().filter(|_| extent != Extent::Ours);
        let limit = limit.map(|limit| self.run(limit, 1, 1)).transpose()?;

        let ours = &figures[0];
        let bound = self.bound.map(|bound| vec![bound; rounds]);
        let names = self.contenders.iter().map(|contender| contender.name);
        let peers = names.zip(&figures).skip(1);
        let peers = peers.chain(bound.iter().map(|bound| ("the bound", bound)));
        let compare = |(name, theirs): (&'static str, &Vec<f64>)| {
            let pairs = ours.iter().zip(theirs);
            let ratio = median(pairs.map(|(&ours, &theirs)| self.unit.ratio(ours, theirs)));
            (ratio, name, median(theirs.iter().copied()))
        };
        let hardest = peers.map(compare).min_by(|a, b| a.0.total_cmp(&b.0));
        Ok(Comparison {
            ours: median(ours.iter().copied()),
            peer: hardest.map(|(_, _, figure)| figure),
            peer_name: hardest.map(|(_, name, _)| name.to_owned()),
            unit: self.unit.name().to_owned(),
            ratio: hardest.map(|(ratio, _, _)| ratio),
            target: self.target,
            limit,
        })
    }

    fn run(&self, Contender { name, run }: &Contender, round: usize, rounds: usize) -> Result<f64> {
        let figure = run().context(*name)?;
        ensure!(figure.is_finite() && figure > 0.0, "{name} gave {figure}");
        let (row, unit) = (self.name, self.unit.name());
        eprintln!("{row} {round}/{rounds}: {name} {figure:.2} {unit}");
        Ok(figure)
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
