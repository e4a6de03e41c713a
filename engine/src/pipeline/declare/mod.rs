//! Declaring a pipeline.

mod branch;
mod calls;
mod joins;
mod keying;
mod run;
mod serve;
mod sinks;
mod stages;
mod state;
mod windows;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::run::Run;
pub use self::serve::Serve;
pub use self::sinks::FinishFn;
pub use self::stages::Stateless;
use super::PartKind;
use super::plan::{DurableEdge, Order, Plan, Start};
use super::process::Codec;
use crate::source::{Inbox, Source};

const MAX_CHUNK: usize = 65_536;

/// The chunks that a durable edge holds by default.
const EDGE_CAPACITY: usize = 128;

/// A pipeline whose items are now of type `T`.
///
/// Every part has a name of its own, which its rejects and errors carry. Stages run off tokio's
/// workers, so they may block, and on several chunks at once. An item that makes one panic is rejected.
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
    /// The indexes of the sinks that its items go to.
    sinks: Range<usize>,
    state: PhantomData<fn() -> (T, State)>,
}

/// The state of a [`Pipeline`] that can take more stages.
#[derive(Debug)]
pub enum Open {}

/// The state of a [`Pipeline`] that has a sink, and can run.
#[derive(Debug)]
pub enum Complete {}

impl<T: Send + 'static> Pipeline<T> {
    /// Begins the pipeline `name` at a source. A record that does not parse is rejected.
    ///
    /// The name is what the database knows the pipeline by. Under another, an input loads again.
    pub fn read(name: &str, source: impl Source<Item = T>) -> Self {
        Self::at(Plan::new(name, Arc::new(source)))
    }

    /// Begins the pipeline that `inbox` feeds. Its run never finishes, and goes on until it is
    /// [stopped](Run::stop_on).
    pub fn receive(inbox: &Inbox<T>) -> Self
    where
        T: DeserializeOwned,
    {
        let (name, source) = inbox.source();
        Self::read(name, source)
    }

    fn at(plan: Plan) -> Self {
        Self {
            sinks: plan.sinks.len()..plan.sinks.len(),
            plan,
            state: PhantomData,
        }
    }

    /// Sets the most records that are read into one chunk, from 1 to 65,536. A chunk also ends at
    /// about 512 KiB.
    ///
    /// A chunk is what commits, what a crash repeats and what processes share. The default is 2,048
    /// or, with an async stage, four times its concurrency, from 32 to 2,048. Chunks that are
    /// already stored keep their size.
    pub fn chunk_size(mut self, records: usize) -> Self {
        if !(1..=MAX_CHUNK).contains(&records) {
            let problem = format!("is {records}; use from 1 to {MAX_CHUNK}");
            self.plan.refuse("chunk_size", problem);
        }
        self.plan.chunk_size = Some(records);
        self
    }

    /// Makes every sink take its items in the order of the source, even one to which that makes no
    /// difference, such as a table that is only inserted into.
    pub fn in_source_order(mut self) -> Self {
        self.plan.order = Order::Always;
        self
    }

    /// Lets chunks commit as soon as they are ready, whatever the sinks.
    ///
    /// By default the commits take turns where order can affect a sink, so one slow chunk holds up
    /// those behind it. Waive that if no two items touch the same row, or their order is of no account.
    pub fn unordered(mut self) -> Self {
        self.plan.order = Order::Waived;
        self
    }

    /// Stores the items in the database. From here, any process that runs or serves this pipeline can
    /// take them on, several chunks at a time.
    ///
    /// The edge holds 128 chunks; while it is full, the segment before it waits. Items are stored as
    /// MessagePack, with their records for their rejects.
    ///
    /// The run stops, before anything is stored, if an item would not read back as it was written. The
    /// check cannot see a field that is never written: one with `#[serde(skip)]` or `skip_serializing`
    /// comes back as its default. The order within a sequence is not compared.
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
        self.plan.add(PartKind::Edge, name);
        let edge = DurableEdge {
            capacity: chunks,
            codec: Codec::of::<T>(),
        };
        self.plan.begin(name, Start::Edge(edge));
        self
    }
}

impl<T: Send + 'static, State> fmt::Debug for Pipeline<T, State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.plan.parts).finish()
    }
}
