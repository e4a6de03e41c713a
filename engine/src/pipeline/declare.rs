//! Declaring a pipeline.

use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use braidway_graph::stage::{Filter, Map, TryMap};
use braidway_graph::{Emitter, Flow, GraphBuilder, Stage};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chunk::Chunk;
use super::reading::{Feed, SourceFeed};
use super::segment::{self, Output, Parcel};
use super::sink::Sinks;
use super::{Run, SinkFn, Table, payload};
use crate::source::{ChunkLimits, Source};
use crate::{BoxError, Engine, Error, Transaction};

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
    plan: Plan,
    /// The last segment, which has no end yet.
    graph: GraphBuilder,
    flow: Flow<Chunk<T>>,
    sinks: Sinks<T>,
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
    pub(super) parts: Vec<String>,
}

pub(super) struct DurableEdge {
    pub(super) name: String,
    pub(super) payloads: Emitter<Parcel<Vec<u8>>>,
}

impl Plan {
    pub(super) fn chunk(&self) -> ChunkLimits {
        ChunkLimits {
            records: 4096,
            bytes: 1024 * 1024,
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let mut seen = HashSet::new();
        for name in &self.parts {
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
        let parse = move |records, ticket| Some(Chunk::parse(&stage, records, ticket));
        let (graph, parcels, flow) = segment::begin(name, parse);
        let plan = Plan {
            name: name.to_owned(),
            source: Arc::new(SourceFeed { source, parcels }),
            segments: Vec::new(),
            edges: Vec::new(),
            parts: vec![name.to_owned()],
        };
        Self::at(plan, graph, flow)
    }

    fn at(plan: Plan, graph: GraphBuilder, flow: Flow<Chunk<T>>) -> Self {
        Self {
            plan,
            graph,
            flow,
            sinks: Sinks::default(),
            state: PhantomData,
        }
    }

    /// Changes each item.
    pub fn map<U: Send + 'static>(
        self,
        name: &str,
        map: impl FnMut(T) -> U + Send + 'static,
    ) -> Pipeline<U> {
        self.stage(name, Map::new(map))
    }

    /// Changes each item, or rejects it with the error as the reason.
    pub fn try_map<U: Send + 'static, E: Into<BoxError>>(
        self,
        name: &str,
        map: impl FnMut(T) -> Result<U, E> + Send + 'static,
    ) -> Pipeline<U> {
        self.stage(name, TryMap::new(map))
    }

    /// Keeps the items for which `keep` is true. The others are counted, and not stored.
    pub fn filter(self, name: &str, keep: impl FnMut(&T) -> bool + Send + 'static) -> Self {
        self.stage(name, Filter::new(keep))
    }

    fn stage<S: Stage<T, Out: Send + 'static>>(
        mut self,
        name: &str,
        mut stage: S,
    ) -> Pipeline<S::Out> {
        self.plan.parts.push(name.to_owned());
        let owned = name.to_owned();
        let flow = self.flow.map(name, move |chunk: Chunk<T>| {
            chunk.through(&owned, &mut stage)
        });
        Pipeline::at(self.plan, self.graph, flow.boxed())
    }

    /// Stores the items in the database. From here, any process that runs this pipeline over the
    /// same input can take them on, several chunks at a time and in no fixed order.
    ///
    /// The edge holds 64 chunks; while it is full, the segment before it waits. Items are stored as
    /// MessagePack, in which `Some(None)` reads back as `None`.
    pub fn durable(mut self, name: &str) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        let edge = name.to_owned();
        self.flow
            .sink(name, move |chunk| payload::pack(&edge, chunk));
        self.plan.segments.push(self.graph);

        let edge = name.to_owned();
        let unpack = move |bytes: Vec<u8>, ticket| payload::unpack(&edge, &bytes, ticket);
        let (graph, payloads, flow) = segment::begin(name, unpack);
        self.plan.parts.push(name.to_owned());
        self.plan.edges.push(DurableEdge {
            name: name.to_owned(),
            payloads,
        });
        Self::at(self.plan, graph, flow)
    }
}

impl<T: Send + Sync + 'static, State> Pipeline<T, State> {
    /// Writes each item to a table, in the transaction that records the progress.
    pub fn write(mut self, name: &str, table: Table) -> Pipeline<T, Complete>
    where
        T: Serialize,
    {
        self.sinks.add_table(name, table);
        self.with_sink(name)
    }

    /// Calls `write` with each chunk of items, and the transaction that records the progress.
    ///
    /// What it writes in that transaction happens exactly once. The call itself may be repeated,
    /// so an effect elsewhere happens at least once. It comes after the tables' rows, and should
    /// update rows in key order, since chunks commit side by side. After a deadlock or an outage
    /// the commit is tried again; any other error stops the run. So does leaving the transaction
    /// idle for [`Transaction::IDLE_LIMIT`], time after time.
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
        plan.parts.push(name.to_owned());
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
        Run::new(engine, plan)
    }
}

impl<T: Send + 'static, State> fmt::Debug for Pipeline<T, State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.plan.parts).finish()
    }
}
