//! Supervised actix actors as graph nodes, and the job engine that is built from them.
//!
//! ```text
//! wakes ─────┐  wake          jobs            results            events
//!            ├───────▶ fetcher ───▶ executor ───────▶ completer ──────▶ publisher
//! scheduler ─┘
//! ```
//!
//! Data travels on the graph's edges, in batches; mailboxes carry control. An [`Execution`] runs
//! the actors on a thread of their own, and a [`Handler`] on the application's runtime. It knows
//! nothing of users' types: it sees rows, and a function from an attempt to an [`Outcome`].
//!
//! This crate is a layer of `braidway`, which re-exports what applications need.

mod backoff;
mod completer;
mod database;
mod error;
mod execution;
mod executor;
mod fetcher;
mod handler;
mod holds;
mod liveness;
mod outcome;
mod publisher;
mod queues;
mod scheduler;
mod subscription;
mod supervisor;
mod wiring;

pub use backoff::Backoff;
pub use error::Error;
pub use execution::{Execution, Settings};
pub use handler::{Handler, panic_message};
pub use outcome::Outcome;
pub use queues::{QueueSettings, Wakes};
pub use subscription::{Event, EventKind, Subscribers, Subscription};
