//! An embedded dataflow engine: durable pipelines and jobs, on SQLite and PostgreSQL.
//!
//! Every item is accounted for. Kill a load anywhere and run it again, and each row lands once.
//!
//! ```
//! use braidway::{Csv, Engine, Pipeline, Table};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Order {
//!     id: i64,
//!     cents: i64,
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), braidway::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # std::fs::write("orders.csv", "id,cents\n1,250\n2,-5\n3,990\n")?;
//! let engine = Engine::open("sqlite://shop.db").await?;
//! engine.define("CREATE TABLE IF NOT EXISTS orders (id bigint, cents bigint)").await?;
//!
//! let report = Pipeline::read("orders", Csv::<Order>::open("orders.csv"))
//!     .try_map("validate", |order| if order.cents < 0 { Err("negative") } else { Ok(order) })
//!     .write("store", Table::named("orders"))
//!     .run(&engine)
//!     .await?;
//!
//! assert_eq!(report.account.to_string(), "3 read = 2 written + 1 rejected");
//! # Ok(())
//! # }
//! ```
//!
//! Start with [`Pipeline`] for loads, [`JobArgs`] for background jobs, and [`graph`] for streams in
//! memory.
//!
//! Times are [`jiff`]'s, JSON values are [`serde_json`]'s and pools are [`sqlx`]'s. All three are
//! re-exported, so a program need not match their versions.
//!
//! # Features
//!
//! `sqlite`, `postgres` and `rustls` are on by default, and each database builds alone.
//!
//! `rustls`, or `native-tls` in its place, lets PostgreSQL connections use TLS, with the system's root
//! certificates. Demand it with `?sslmode=verify-full`: by default, as with libpq, a connection is
//! encrypted if the server offers that, and checks no certificate.

// The modules, from the bottom up. Each uses only its own group and the earlier ones.

// Tools that know no engine.
mod bounds;
mod checksum;
mod error;
mod hook;
mod json;
pub mod migrate;
mod round_trip;
pub mod telemetry;
mod threads;
mod type_map;

// The core, which knows no feature.
mod builder;
mod engine;
mod operation;

// Jobs.
pub mod event;
pub mod job;

// Steps, and their use in jobs.
pub mod replay;
pub mod workflow;

// How an engine works its jobs.
pub mod batch;
mod dispatch;
pub mod extension;
pub mod maintenance;
pub mod periodic;
pub mod queue;

// What joins all of those.
mod open;
mod running;

// Where files are kept.
pub mod storage;

// Pipelines.
pub mod pipeline;
pub mod source;

// For operators and for tests.
pub mod inspect;
pub mod testing;

#[doc(inline)]
pub use braidway_actors::record_panic;
#[doc(inline)]
pub use braidway_actors::{Error as ExecutionError, EventKind};
pub use braidway_admission as admission;
pub use braidway_graph as graph;
pub use braidway_store::{
    AttemptError, Connection, Database, Error as DatabaseError, JobId, JobRow, JobState, Limit,
    Outstanding, OutstandingWork, Parameter, Query, Row, Transaction,
};
pub use builder::{Builder, Migrations};
pub use engine::Engine;
pub use error::{BoxError, Error};
pub use job::{DEFAULT_QUEUE, InsertOptions, Job, JobArgs, JobError, Worker};
pub use operation::Operation;
#[doc(inline)]
pub use pipeline::{Pipeline, Table};
pub use running::Running;
pub use source::{Csv, Inbox, JsonLines, Keyset, Lines};
pub use {jiff, serde_json, sqlx};
