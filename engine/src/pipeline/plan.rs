//! A pipeline without its types: a source, and the steps of each segment.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use braidway_store::{Account, Part, PartKind, Terms};
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::process::{Chunk, Codec, Ticket};
use super::read::AnySource;
use super::write::{AnySink, Piece};
use crate::source::ChunkLimits;
use crate::source::effect::Effect;
use crate::{BoxError, Error, Transaction};

/// Each thread keeps the memory of a few chunks, so they are small, and a commit takes many.
const CHUNK: usize = 2048;
const CHUNK_BYTES: usize = 512 << 10;
/// Half of these make a commit as large as any of a source's.
const MAX_SHARE: usize = 128;

/// An error is a reason to stop the run.
pub(super) type Blocking = dyn Fn(&mut Chunk) -> Result<(), String> + Send + Sync;
pub(super) type Async =
    dyn Fn(&mut Chunk, Ticket) -> BoxFuture<'_, Result<(), String>> + Send + Sync;
type Prepare =
    fn(&mut Chunk, &[Arc<dyn AnySink>], Range<usize>, bool) -> Result<Vec<Piece>, String>;
type Finisher =
    dyn Fn(&mut Transaction, Account) -> BoxFuture<'_, Result<(), BoxError>> + Send + Sync;

/// One thing that is done to each chunk.
pub(super) enum Step {
    /// On a thread, for any number of chunks at once.
    Stage(Box<Blocking>),
    /// On a thread of its own, for as many chunks at once as there are permits.
    Copies(Arc<Semaphore>, Box<Blocking>),
    Calls(Box<Async>),
    /// Ends a branch or the pipeline at these sinks.
    Sinks(Range<usize>, Prepare),
}

/// The steps between the source, the durable edges and the sinks. They end in one transaction.
pub(super) struct Segment {
    /// Where it begins, unless that is the source.
    pub(super) edge: Option<DurableEdge>,
    pub(super) steps: Vec<Step>,
}

pub(super) struct DurableEdge {
    pub(super) name: String,
    /// In chunks. Those on their way from an earlier edge may add to that.
    pub(super) capacity: usize,
    pub(super) codec: Codec,
}

/// Which commits take turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    WhereNeeded,
    Always,
    Waived,
}

pub(super) struct Plan {
    pub(super) name: String,
    pub(super) source: Arc<dyn AnySource>,
    pub(super) segments: Vec<Segment>,
    pub(super) parts: Vec<Part>,
    /// The index of the part that feeds the next one.
    pub(super) tip: usize,
    /// In the order of their declaration.
    pub(super) sinks: Vec<Arc<dyn AnySink>>,
    pub(super) finishers: Vec<Box<Finisher>>,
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
            source,
            segments: vec![Segment {
                edge: None,
                steps: Vec::new(),
            }],
            parts: vec![Part {
                name: name.to_owned(),
                kind: PartKind::Source,
                fed_by: None,
            }],
            tip: 0,
            sinks: Vec::new(),
            finishers: Vec::new(),
            concurrency: None,
            copies: 1,
            chunk_size: None,
            order: Order::WhereNeeded,
            problem: None,
        }
    }

    pub(super) fn add(&mut self, kind: PartKind, name: &str) {
        let name = name.to_owned();
        let fed_by = Some(self.tip);
        if kind != PartKind::Sink {
            self.tip = self.parts.len();
        }
        self.parts.push(Part { name, kind, fed_by });
    }

    pub(super) fn push(&mut self, step: Step) {
        let last = self.segments.last_mut();
        last.expect("the source begins one").steps.push(step);
    }

    pub(super) fn terms(&self) -> Terms {
        let edges = self
            .segments
            .iter()
            .filter_map(|segment| segment.edge.as_ref());
        Terms {
            edges: edges.map(|edge| edge.name.clone()).collect(),
            shape: self.parts.clone(),
        }
    }

    /// The edge at which a segment begins, if it has one.
    pub(super) fn edge(&self, segment: u32) -> Option<&DurableEdge> {
        self.segments.get(segment as usize)?.edge.as_ref()
    }

    /// The name of the source or edge at which a segment begins.
    pub(super) fn start(&self, segment: u32) -> &str {
        self.edge(segment).map_or(&self.name, |edge| &edge.name)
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

    /// Whether the commits of a segment take turns, for its own sinks or for later ones.
    pub(super) fn is_ordered(&self, segment: u32) -> bool {
        let steps = self.segments[segment as usize..]
            .iter()
            .flat_map(|segment| &segment.steps);
        let mut sinks = steps.flat_map(|step| match step {
            Step::Sinks(sinks, _) => &self.sinks[sinks.clone()],
            _ => &[],
        });
        match self.order {
            Order::WhereNeeded => sinks.any(|sink| sink.effect() != Effect::Adds),
            order => order == Order::Always,
        }
    }

    /// What the sinks, together, make of a record that is read twice.
    pub(super) fn effect(&self) -> Effect {
        let has = |effect| self.sinks.iter().any(|sink| sink.effect() == effect);
        let strongest = [Effect::Replaces, Effect::Ordered, Effect::Adds];
        strongest
            .into_iter()
            .find(|&effect| has(effect))
            .unwrap_or(Effect::Upserts)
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
        if let (Effect::Replaces, Some(sink)) = (self.effect(), adds) {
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
