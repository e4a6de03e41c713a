//! Pools that bound how many payloads exist at once, and can reuse their memory.
//!
//! A payload lives in a *slot* of a [`Pool`], and only a small handle travels along the edges. The
//! slot is free again when its last handle is dropped, and not before: a payload that a stage
//! keeps is never overwritten, and the producer waits instead.
//!
//! ```
//! use braidway_graph::{Graph, slab::{Pool, Unique}};
//!
//! let frames = Pool::filled("frames", 8, || Vec::<u8>::with_capacity(1500))?;
//!
//! let mut graph = Graph::builder("capture");
//! let (mut wire, flow) = graph.single_source::<Unique<Vec<u8>>>("wire");
//! flow.pool(&frames).sink("check", |frame| assert_eq!(*frame, b"ping"));
//! let running = graph.build()?.start()?;
//!
//! for _ in 0..100 {
//!     let mut frame = frames.blocking_acquire();
//!     frame.clear();
//!     frame.extend_from_slice(b"ping");
//!     wire.blocking_send(frame)?;
//! }
//! running.stop()?;
//! assert_eq!(frames.statistics().leaked, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Sizing
//!
//! A pool never holds up a producer if it has, for each concurrent producer, one slot more than
//! the longest path can hold: the capacities of its edges, and what its nodes keep.

mod free_list;
mod handle;
mod pool;

pub use self::{
    free_list::Statistics,
    handle::{Handle, Unique, Vacancy},
    pool::{CapacityError, FilledPool, Pool},
};
