//! A pipeline without its types: its segments, each with its start and its steps.
//!
//! A segment comes after all that feed it. The first begins at the source that names the pipeline.

mod paths;
mod segment;

use std::collections::HashSet;
use std::sync::Arc;

use braidway_store::{Account, Part, PartKind, Terms};
use futures_util::future::BoxFuture;

pub(super) use self::segment::{DurableEdge, Segment, Shuffle, Start, Step};
use super::read::AnySource;
use super::state::Fit;
use super::write::AnySink;
use crate::source::ChunkLimits;
use crate::source::effect::Effect;
use crate::{BoxError, Error, Transaction};

/// Each thread keeps the memory of a few chunks, so they are small, and a commit takes many.
const CHUNK: usize = 2048;
const CHUNK_BYTES: usize = 512 << 10;
/// Half of these make a commit as large as any of a source's.
const MAX_SHARE: usize = 128;

type Finisher =
    dyn Fn(&mut Transaction, Account) -> BoxFuture<'_, Result<(), BoxError>> + Send + Sync;

/// Which commits take turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    WhereNeeded,
    Always,
    Waived,
}

pub(super) struct Plan {
    pub(super) name: String,
    pub(super) segments: Vec<Segment>,
    /// The segment that takes the next step.
    pub(super) current: u32,
    pub(super) parts: Vec<Part>,
    /// The index of the part that feeds the next one.
    pub(super) tip: usize,
    /// In the order of their declaration.
    pub(super) sinks: Vec<Arc<dyn AnySink>>,
    pub(super) finishers: Vec<Box<Finisher>>,
    /// Each part that keeps state, by name, with the check that stored state fits its types.
    pub(super) fits: Vec<(String, Fit)>,
    /// The highest concurrency of its async stages, if it has any.
    pub(super) concurrency: Option<usize>,
    /// The most copies of one stage.
    pub(super) copies: usize,
    pub(super) chunk_size: Option<usize>,
    pub(super) order: Order,
    problem: Option<(String, String)>,
}

impl Plan {
    pub(super) fn new(name: &str, source: Arc<dyn AnySource>) -> Self {
        Self {
            name: name.to_owned(),
            segments: vec![Segment::new(name, Start::Source(source))],
            current: 0,
            parts: vec![Part::new(name, PartKind::Source, None)],
            tip: 0,
            sinks: Vec::new(),
            finishers: Vec::new(),
            fits: Vec::new(),
            concurrency: None,
            copies: 1,
            chunk_size: None,
            order: Order::WhereNeeded,
            problem: None,
        }
    }

    pub(super) fn add(&mut self, kind: PartKind, name: &str) -> &mut Part {
        let (index, fed_by) = (self.parts.len(), Some(self.tip));
        if kind != PartKind::Sink {
            self.tip = index;
        }
        self.parts.push(Part::new(name, kind, fed_by));
        &mut self.parts[index]
    }

    pub(super) fn push(&mut self, step: Step) {
        self.segments[self.current as usize].steps.push(step);
    }

    /// Notes that the next stage may pass over items.
    pub(super) fn may_filter(&mut self) {
        self.segments[self.current as usize].filters = true;
    }

    /// Goes on in a new segment.
    pub(super) fn begin(&mut self, name: &str, start: Start) {
        let index = self.segments.len() as u32;
        if matches!(start, Start::Edge(_)) {
            self.segments[self.current as usize].next = Some(index);
        }
        self.segments.push(Segment::new(name, start));
        self.current = index;
    }

    /// Takes in the plan of a join's right side, and returns the index here of its tip.
    pub(super) fn merge(&mut self, other: Self) -> usize {
        let (segments, parts, sinks) = (self.segments.len(), self.parts.len(), self.sinks.len());
        for mut segment in other.segments {
            segment.next = segment.next.map(|next| next + segments as u32);
            for step in &mut segment.steps {
                if let Step::Sinks(own, _) = step {
                    *own = own.start + sinks..own.end + sinks;
                }
            }
            self.segments.push(segment);
        }
        for mut part in other.parts {
            [part.fed_by, part.joins] =
                [part.fed_by, part.joins].map(|feeder| Some(feeder? + parts));
            self.parts.push(part);
        }
        self.sinks.extend(other.sinks);
        self.fits.extend(other.fits);
        self.concurrency = self.concurrency.max(other.concurrency);
        self.copies = self.copies.max(other.copies);
        self.chunk_size = self.chunk_size.or(other.chunk_size);
        if self.order == Order::WhereNeeded {
            self.order = other.order;
        }
        self.problem = self.problem.take().or(other.problem);
        other.tip + parts
    }

    pub(super) fn terms(&self) -> Terms {
        let later = self.segments[1..].iter();
        Terms {
            edges: later.map(|segment| segment.name.clone()).collect(),
            shape: self.parts.clone(),
        }
    }

    pub(super) fn chunk(&self) -> ChunkLimits {
        // A few rounds of calls are little to lose in a crash, and small enough to share.
        let for_calls = self.concurrency.map(|calls| (4 * calls).clamp(32, CHUNK));
        ChunkLimits {
            records: self.chunk_size.or(for_calls).unwrap_or(CHUNK),
            bytes: CHUNK_BYTES,
        }
    }

    /// How many chunks a process takes off each edge by default. Slow calls leave more to others.
    pub(super) fn workers(&self) -> usize {
        self.copies.max(self.concurrency.map_or(16, |_| 4))
    }

    /// The same for the edge before `segment`. One that leads straight to upserts is taken whole: their
    /// commits take turns anyway, and a larger one meets each page of the table less often.
    pub(super) fn share(&self, segment: u32) -> usize {
        let is_upsert = |sink: &Arc<dyn AnySink>| sink.effect() == Effect::Upserts;
        match (
            &self.segments[segment as usize].steps[..],
            self.edge(segment),
        ) {
            ([Step::Sinks(own, _)], Some(edge))
                if self.is_ordered(segment) && self.sinks[own.clone()].iter().all(is_upsert) =>
            {
                edge.capacity.min(MAX_SHARE).max(self.workers())
            }
            _ => self.workers(),
        }
    }

    /// Whether a segment has an async stage.
    pub(super) fn makes_calls(&self, segment: u32) -> bool {
        let mut steps = self.segments[segment as usize].steps.iter();
        steps.any(|step| matches!(step, Step::Calls(_)))
    }

    /// Whether the commits of a segment take turns, for its own sinks or for what comes later.
    pub(super) fn is_ordered(&self, segment: u32) -> bool {
        let needs_order = |step: &Step| match step {
            Step::Sinks(own, _) => {
                (self.sinks[own.clone()].iter()).any(|sink| sink.effect() != Effect::Adds)
            }
            step => matches!(step, Step::Shuffle(_)),
        };
        match self.order {
            Order::WhereNeeded => self.steps_from(segment).any(needs_order),
            order => order == Order::Always,
        }
    }

    /// What the sinks and keyed stages, together, make of a record that the source at the start of a
    /// segment reads twice.
    pub(super) fn effect(&self, segment: u32) -> Effect {
        if self.replaces() {
            return Effect::Replaces;
        }
        let has = |effect| {
            self.steps_from(segment).any(|step| match step {
                Step::Sinks(own, _) => {
                    (self.sinks[own.clone()].iter()).any(|sink| sink.effect() == effect)
                }
                Step::Shuffle(shuffle) => shuffle.effect == effect,
                _ => false,
            })
        };
        let strongest = [Effect::Ordered, Effect::Adds];
        strongest
            .into_iter()
            .find(|&effect| has(effect))
            .unwrap_or(Effect::Upserts)
    }

    /// Whether all that follows the keyed stage at the start of a segment lets one output replace another. A
    /// filter does not: it might pass the first and not the second, and leave a row that is wrong.
    pub(super) fn may_revise(&self, segment: u32) -> bool {
        self.onward(segment).all(|segment| !segment.filters)
            && self.steps_from(segment).all(|step| match step {
                Step::Sinks(own, _) => (self.sinks[own.clone()].iter()).all(|sink| sink.revises()),
                step => !matches!(step, Step::Shuffle(_)),
            })
    }

    fn replaces(&self) -> bool {
        (self.sinks.iter()).any(|sink| sink.effect() == Effect::Replaces)
    }

    /// Makes [`Self::check`] fail, with the first such problem.
    pub(super) fn refuse(&mut self, part: &str, problem: impl Into<String>) {
        let what = format!("in pipeline `{}`, `{part}`", self.name);
        self.problem.get_or_insert((what, problem.into()));
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if let Some((what, problem)) = &self.problem {
            return Err(Error::invalid(what, problem));
        }
        let adds = self.sinks.iter().find(|sink| sink.effect() == Effect::Adds);
        if let Some(sink) = adds.filter(|_| self.replaces()) {
            return Err(Error::invalid(
                format!("in pipeline `{}`, `{}`", self.name, sink.name()),
                "would add the same items again whenever a table is replaced, since that reads \
                 the whole input; make it an upsert, or give it a pipeline of its own",
            ));
        }
        let mut seen = HashSet::new();
        for Part { name, .. } in &self.parts {
            let problem = if name.trim().is_empty() || name.contains(char::is_control) {
                "is blank, or has a control character"
            } else if !seen.insert(name.trim()) {
                "is used twice; give each source, stage, edge and sink its own"
            } else {
                continue;
            };
            let what = format!("in pipeline `{}`, the name {name:?}", self.name);
            return Err(Error::invalid(what, problem));
        }
        Ok(())
    }
}
