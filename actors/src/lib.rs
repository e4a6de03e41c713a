//! Supervised actix actors as graph nodes, and the job engine that is built from them.
//!
//! # Your own actor in a graph
//!
//! Items reach it through rings, with back-pressure, and its mailbox stays free for control. The
//! graph gives it a thread, so the program needs no actix system and no runtime.
//!
//! ```
//! use braidway_actors::actix::{Actor, Context, Handler, Message, Supervised};
//! use braidway_actors::{ActorNode, ItemHandler, Port};
//! use braidway_graph::Graph;
//!
//! struct Scale {
//!     factor: u32,
//!     scaled: Port<u32>,
//! }
//!
//! impl Actor for Scale {
//!     type Context = Context<Self>;
//! }
//!
//! impl Supervised for Scale {}
//!
//! impl ItemHandler<u32> for Scale {
//!     fn handle_item(&mut self, n: u32, _: &mut Context<Self>) {
//!         self.scaled.push(n * self.factor);
//!     }
//! }
//!
//! struct SetFactor(u32);
//!
//! impl Message for SetFactor {
//!     type Result = ();
//! }
//!
//! impl Handler<SetFactor> for Scale {
//!     type Result = ();
//!
//!     fn handle(&mut self, SetFactor(factor): SetFactor, _: &mut Context<Self>) {
//!         self.factor = factor;
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut graph = Graph::builder("scaling");
//! let (numbers, flow) = graph.source::<u32>("numbers");
//! let mut node = ActorNode::new(&mut graph, "scale").input(flow);
//! let (scaled, flow) = node.output("scaled");
//! let scale = node.create(|| Scale { factor: 1, scaled });
//! let mut results = graph.hosted("results").input(flow);
//! let running = graph.build()?.start()?;
//!
//! scale.send(SetFactor(6)).await?;
//! numbers.send(7).await?;
//! running.close();
//! assert_eq!(results.recv().await, Some(42));
//! assert_eq!(results.recv().await, None);
//! running.finished().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`ActorNode`] tells how the actor ends and what a panic does. For this alone, turn the default
//! features off.
//!
//! # The job engine
//!
//! It comes with the `postgres` or the `sqlite` feature.
//!
//! ```text
//! wakes ─────┐
//! notifier ──┤  wake          jobs            results            events
//! poller ────┼───────▶ fetcher ───▶ executor ───────▶ completer ──────▶ publisher
//! scheduler ─┘                                          watcher ──────────▲
//! ```
//!
//! Data travels on the graph's edges, in batches; mailboxes carry control. The engine knows nothing
//! of users' types: it sees rows, and a function from an attempt to its outcome. It is a layer of
//! `braidway`, and is started from there. These docs show only its events, health and errors, which
//! `braidway` re-exports.

mod backoff;
mod host;
#[cfg(feature = "jobs")]
mod jobs;
mod panic;
mod supervisor;
pub mod telemetry;

pub use actix;
pub use host::{ActorNode, ItemHandler, Port};
pub use supervisor::Panicked;

// What `braidway` passes on to its users. It is not hidden, or its docs would leave it out too.
#[cfg(feature = "jobs")]
pub use jobs::{
    Error, Event, EventKind, Health, QueueEvent, QueueEventKind, Subscription, Timings, Unready,
};
pub use panic::record_panic;

// What only `braidway` itself uses. It may change in any release.
#[doc(hidden)]
pub use backoff::Backoff;
#[cfg(feature = "jobs")]
#[doc(hidden)]
pub use jobs::{
    BatchError, BatchHandler, BatchSettings, Cancellation, Candidacy, Cleaning, Duties, Execution,
    Handler, Intake, Outcome, PARENT, Presence, QueueSettings, Reason, Registrar, Report, Settings,
    Subscribers, Wakes, batch_span,
};
#[doc(hidden)]
pub use panic::{Panic, catch_panic, catch_panic_in};
