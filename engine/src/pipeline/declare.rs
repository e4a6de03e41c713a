//! Declaring a pipeline.

use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use braidway_graph::{Emitter, Flow, GraphBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chunk::Chunk;
use super::reading::{Feed, Intake, SourceFeed};
use super::segment::{self, Output, Parcel};
use super::sink::Sinks;
use super::{Part, PartKind, Run, Sink, SinkFn, payload};
use crate::source::{ChunkLimits, Source};
use crate::{BoxError, Engine, Error, Transaction};

/// Records enough that a commit's fixed cost is small beside them, few enough to redo in a moment.
const CHUNK: usize = 4096;
const MAX_CHUNK: usize = 65_536;

/// The chunks that a durable edge holds by default.
const EDGE_CAPACITY: usize = 64;

/// A pipeline whose items are now of type `T`.
///
/// Every part has a name of its own, which its rejects and errors carry. Stages run on threads of
/// their own, so they may block. An item that makes one panic is rejected.
///
/// ```
/// # use braidway::{Csv, Engine, Pipeline, Table};
/// # #[derive(serde::Serialize, serde::Deserialize)]
/// # struct Order { cents: i64 }
/// # async fn load(engine: Engine) -> Result<(), braidway::Error> {
/// let report = Pipeline::read("orders", Csv::<Order>::open("orders.csv.gz"))
///     .filter("paid", |order| order.cents > 0)
///     .durable("to store")
///     .write("store", Table::named("orders"))
///     .write_with("revenue", async |tx, orders| {
///         let cents: i64 = orders.iter().map(|order| order.cents).sum();
///         tx.query("UPDATE revenue SET cents = cents + $1").bind(cents).execute().await?;
///         Ok(())
///     })
///     .run(&engine)
///     .await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a pipeline does nothing until it is run"]
pub struct Pipeline<T: Send + 'static, State = Open> {
    pub(super) plan: Plan,
    /// The last segment, which has no end yet.
    pub(super) graph: GraphBuilder,
    pub(super) flow: Flow<Chunk<T>>,
    pub(super) sinks: Sinks<T>,
    state: PhantomData<State>,
}

/// The state of a [`Pipeline`] that can take more stages.
#[derive(Debug)]
pub enum Open {}

/// The state of a [`Pipeline`] that has a sink, and can run.
#[derive(Debug)]
pub enum Complete {}

/// A pipeline without its types.
pub(super) struct Plan {
    pub(super) name: String,
    pub(super) source: Arc<dyn Feed>,
    /// Segment 0 begins at the source, and segment n at the nth edge.
    pub(super) segments: Vec<GraphBuilder>,
    pub(super) edges: Vec<DurableEdge>,
    pub(super) parts: Vec<Part>,
    /// The index of the part that feeds the next one.
    pub(super) tip: usize,
    /// The highest concurrency of its async stages, if it has any.
    pub(super) concurrency: Option<usize>,
    /// The most copies of one stage.
    pub(super) copies: usize,
    chunk_size: Option<usize>,
    in_source_order: bool,
    problem: Option<(String, String)>,
}

pub(super) struct DurableEdge {
    pub(super) name: String,
    /// In chunks. Commits never wait for room, so each one in flight may add to that.
    pub(super) capacity: usize,
    pub(super) payloads: Emitter<Parcel<Vec<u8>>>,
}

impl Plan {
    pub(super) fn add(&mut self, kind: PartKind, name: &str) {
        let name = name.to_owned();
        let fed_by = Some(self.tip);
        if kind != PartKind::Sink {
            self.tip = self.parts.len();
        }
        self.parts.push(Part { name, kind, fed_by });
    }

    pub(super) fn chunk(&self) -> ChunkLimits {
        // A few rounds of calls are little to lose in a crash, and small enough to share.
        let for_calls = self.concurrency.map(|calls| (4 * calls).clamp(32, CHUNK));
        ChunkLimits {
            records: self.chunk_size.or(for_calls).unwrap_or(CHUNK),
            bytes: 1024 * 1024,
        }
    }

    /// How many chunks a process takes off each edge by default: enough for every parallel copy.
    pub(super) fn workers(&self) -> usize {
        self.copies.max(4)
    }

    /// Whether chunks come in the source's order to the part that is being declared.
    pub(super) fn is_in_first_segment(&self) -> bool {
        self.edges.is_empty()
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

impl<T: Send + 'static> Pipeline<T> {
    /// Begins the pipeline `name` at a source. A record that does not parse is rejected.
    ///
    /// The name is what the database knows the pipeline by. Under another, an input loads again.
    pub fn read(name: &str, source: impl Source<Item = T>) -> Self {
        let stage = name.to_owned();
        let parse = move |intake, ticket| match intake {
            Intake::Records(records) => Some(Chunk::parse(&stage, records, ticket)),
            Intake::Retries(retries) => Some(retries.into_chunk(&stage, ticket)),
        };
        let (graph, parcels, flow) = segment::begin(name, parse);
        let plan = Plan {
            name: name.to_owned(),
            source: Arc::new(SourceFeed { source, parcels }),
            segments: Vec::new(),
            edges: Vec::new(),
            parts: vec![Part {
                name: name.to_owned(),
                kind: PartKind::Source,
                fed_by: None,
            }],
            tip: 0,
            concurrency: None,
            copies: 1,
            chunk_size: None,
            in_source_order: false,
            problem: None,
        };
        Self::at(plan, graph, flow)
    }

    pub(super) fn at(plan: Plan, graph: GraphBuilder, flow: Flow<Chunk<T>>) -> Self {
        Self {
            plan,
            graph,
            flow,
            sinks: Sinks::default(),
            state: PhantomData,
        }
    }

    /// Sets the most records that are read into one chunk, from 1 to 65,536. A chunk also ends at
    /// about 1 MiB.
    ///
    /// A chunk is what commits, what a crash repeats and what processes share. The default is 4,096
    /// or, with an async stage, four times its concurrency, from 32 to 4,096. Chunks that are
    /// already stored keep their size.
    pub fn chunk_size(mut self, records: usize) -> Self {
        if !(1..=MAX_CHUNK).contains(&records) {
            let problem = format!("is {records}; use from 1 to {MAX_CHUNK}");
            self.plan.refuse("chunk_size", problem);
        }
        self.plan.chunk_size = Some(records);
        self
    }

    /// Makes every sink take its items in the order of the source, in any number of processes.
    ///
    /// Without this, order is kept within a chunk, and between chunks up to the first durable edge.
    /// With it, every durable edge holds one chunk, so no two chunks share a segment after an edge,
    /// and more processes add little speed. Chunks that a run has already stored are not reordered.
    pub fn in_source_order(mut self) -> Self {
        self.plan.in_source_order = true;
        self
    }

    /// Stores the items in the database. From here, any process that runs this pipeline over the
    /// same input can take them on, several chunks at a time and in no fixed order.
    ///
    /// The edge holds 64 chunks; while it is full, the segment before it waits. Items are stored as
    /// MessagePack, in which `Some(None)` reads back as `None`.
    pub fn durable(self, name: &str) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        self.durable_with_capacity(name, EDGE_CAPACITY)
    }

    /// [`Self::durable`] for an edge that holds this many chunks, at least 1. Those being worked on
    /// count, so leave room for the workers of all processes.
    ///
    /// Chunks already on their way from an earlier edge are stored even when it is full.
    pub fn durable_with_capacity(mut self, name: &str, chunks: usize) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        if chunks == 0 {
            self.plan
                .refuse(name, "has a capacity of 0; use at least 1");
        }
        let edge = name.to_owned();
        self.flow
            .sink(name, move |chunk| payload::pack(&edge, chunk));
        self.plan.segments.push(self.graph);

        let edge = name.to_owned();
        let unpack = move |bytes: Vec<u8>, ticket| payload::unpack(&edge, &bytes, ticket);
        let (graph, payloads, flow) = segment::begin(name, unpack);
        self.plan.add(PartKind::Edge, name);
        self.plan.edges.push(DurableEdge {
            name: name.to_owned(),
            capacity: chunks,
            payloads,
        });
        Self::at(self.plan, graph, flow)
    }
}

impl<T: Send + Sync + 'static, State> Pipeline<T, State> {
    /// Writes each item to a table, the job queue, a file or another system. See [`Sink`].
    ///
    /// Sinks write to the database in the order of their declaration, so put a parent's table first.
    pub fn write(mut self, name: &str, sink: impl Into<Sink<T>>) -> Pipeline<T, Complete> {
        self.sinks.add(name, sink.into());
        self.with_sink(name)
    }

    /// Calls `write` with each chunk of items, and the transaction that records the progress.
    ///
    /// What it writes in that transaction happens exactly once. The call itself may be repeated,
    /// so an effect elsewhere happens at least once. It follows the sinks before it, and should
    /// update rows in key order, since chunks commit side by side. After a deadlock or an outage
    /// the commit is tried again. If it panics, or returns the database's refusal of its data, it is
    /// called with parts of the chunk until the [item at fault](Sink#refused-items) is found. Any
    /// other error stops the run. So does leaving the transaction idle for
    /// [`Transaction::IDLE_LIMIT`], time after time.
    pub fn write_with<F>(mut self, name: &str, write: F) -> Pipeline<T, Complete>
    where
        F: AsyncFnOnce(&mut Transaction, &[T]) -> Result<(), BoxError>,
        F: for<'a> SinkFn<'a, T> + Clone + Send + Sync + 'static,
    {
        self.sinks.add_closure(name, write);
        self.with_sink(name)
    }

    fn with_sink(self, name: &str) -> Pipeline<T, Complete> {
        let Self {
            mut plan,
            graph,
            flow,
            sinks,
            ..
        } = self;
        plan.add(PartKind::Sink, name);
        Pipeline {
            plan,
            graph,
            flow,
            sinks,
            state: PhantomData,
        }
    }
}

impl<T: Send + Sync + 'static> Pipeline<T, Complete> {
    /// Runs the pipeline when awaited, or resumes it where an earlier run over this input stopped.
    pub fn run(self, engine: &Engine) -> Run<'_> {
        let Self {
            mut plan,
            graph,
            flow,
            sinks,
            ..
        } = self;
        flow.sink("(sinks)", move |chunk| {
            if let Some(ledger) = sinks.prepare(chunk) {
                Output::deliver(ledger, |_| ());
            }
        });
        plan.segments.push(graph);
        if plan.in_source_order {
            // A chunk leaves one edge as it enters the next, so none can then overtake another.
            plan.edges.iter_mut().for_each(|edge| edge.capacity = 1);
        }
        Run::new(engine, plan)
    }
}

impl<T: Send + 'static, State> fmt::Debug for Pipeline<T, State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.plan.parts).finish()
    }
}
