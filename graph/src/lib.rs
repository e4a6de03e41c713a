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

// The modules, from the bottom up. Each uses only those before it.
//
// - `wait`, `ring`, `edge`, `slab`: waiting, bounded queues and pools. They know of no graph.
// - `placement`, `plan`, `report`, `metrics`: the values that describe a graph.
// - `control`: what the nodes and handles of one graph share.
// - `port`, `stage`: what a node works with: the ends of its edges, and its logic.
// - `run`: threads, and starting and stopping them.
// - `build`: from a declaration to a graph that can run.
// - `node`, and on it `route`, `join`, `window`, `parallel`, `inline`, `concurrent` and `channel`:
//   the kinds of node, each of which adds its own methods to `Flow` or `GraphBuilder`.

mod build;
mod channel;
#[cfg(feature = "tokio")]
pub mod concurrent;
mod control;
mod edge;
mod inline;
pub mod join;
pub mod metrics;
mod node;
mod parallel;
mod placement;
pub mod plan;
mod port;
mod report;
mod ring;
pub mod route;
mod run;
pub mod slab;
pub mod stage;
mod wait;
pub mod window;

// Types that calls return, and that nobody has to name.
#[doc(hidden)]
pub use crate::{inline::Inline, node::Then, port::IntoIter};
// For `braidway-actors`, which runs its actors as hosted nodes.
#[doc(hidden)]
pub use crate::run::Host;
pub use crate::{
    build::{Boxed, BuildError, Flow, GraphBuilder, Inlining, Upstream},
    edge::{Edge, Overflow, Sent, TryRecvError},
    inline::{EmitError, InlineEmitter},
    node::{Batch, Batches, Hosted},
    parallel::Parallel,
    placement::{Affinity, Placed, Placement, PlacementStatus},
    port::{Emitter, Inlet, Outlet, SendSink, Stamped},
    report::{
        Account, Cause, EdgeAccount, Failure, NodeAccount, Reaction, ResumeError, StartError,
        State, StopError, Unfinished, Waiting,
    },
    ring::SendError,
    run::{Aborted, Graph, Monitor, Running},
    stage::{Output, Stage, StageError},
    wait::Wait,
};
