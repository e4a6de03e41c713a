//! Static dataflow graphs over bounded rings.
//!
//! Declare typed nodes and the edges between them, build, and start. Every edge is a ring of fixed
//! capacity that threads and tasks can both wait on, and linear stages are fused into one loop on
//! one thread. Each item is delivered or dropped exactly once, and each producer's items keep their
//! order. Nothing is persisted or replayed, and no async runtime is needed.
//!
//! ```
//! use braidway_graph::{Edge, Graph};
//!
//! let (results, squares) = std::sync::mpsc::channel();
//!
//! let mut graph = Graph::builder("squares");
//! let (numbers, flow) = graph.source::<u32>("numbers");
//! flow.edge(Edge::new(64))
//!     .filter("odd", |n| n % 2 == 1)
//!     .map("square", |n| n * n)
//!     .try_sink("collect", move |square| results.send(square));
//! let running = graph.build()?.start()?;
//!
//! for n in 1..=5 {
//!     numbers.blocking_send(n)?;
//! }
//! let account = running.stop()?;
//!
//! assert_eq!(Vec::from_iter(squares), [1, 9, 25]);
//! assert_eq!(account.edges[0].delivered, 5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | let items in | [`GraphBuilder::source`], [`GraphBuilder::single_source`] |
//! | run a chain on the sender | [`GraphBuilder::inline_source`] |
//! | transform them | [`Flow::map`], [`Flow::filter`], [`Flow::flat_map`], [`Flow::map_keyed`], your own [`Stage`] |
//! | set bad ones aside | [`Flow::try_map`] |
//! | take several at a time | [`Flow::batches`] |
//! | use more cores | [`Flow::parallel`], [`Flow::partition`] |
//! | split a flow | [`route`] |
//! | sum them up over time | [`Flow::window`] |
//! | make async calls | `Flow::map_async`, `Flow::sink_async`, with the default feature `tokio` |
//! | bound or shed them | [`Flow::edge`], [`Overflow`] |
//! | bound and reuse payloads | [`slab`] |
//! | bring flows together | [`GraphBuilder::merge`], [`join`] |
//! | let them out | [`Flow::sink`] |
//! | drive a node from a task or an actor | [`GraphBuilder::hosted`] |
//! | see what the build decided | [`plan`] |
//! | drain, quiesce or abort | [`Running`] |
//! | observe | [`Monitor`], [`Account`], [`metrics`] |

mod build;
#[cfg(feature = "tokio")]
pub mod concurrent;
mod edge;
mod inline;
pub mod join;
pub mod metrics;
mod node;
mod parallel;
pub mod plan;
mod ring;
pub mod route;
mod run;
pub mod slab;
pub mod stage;
mod wait;
pub mod window;

pub use crate::{
    build::{Affinity, Boxed, BuildError, Flow, GraphBuilder, Inlining, Upstream},
    edge::{
        Edge, Emitter, Inlet, IntoIter, Outlet, Overflow, SendError, SendSink, Sent, Stamped,
        TryRecvError,
    },
    inline::{EmitError, Inline, InlineEmitter},
    node::{Batch, Batches, Hosted, Then},
    parallel::Parallel,
    plan::Plan,
    run::{
        Aborted, Account, Cause, EdgeAccount, Failure, Graph, Host, Monitor, NodeAccount, Placed,
        Placement, PlacementStatus, Reaction, ResumeError, Running, StartError, State, StopError,
        Unfinished, Waiting,
    },
    stage::{Output, Stage, StageError},
    wait::Wait,
};
