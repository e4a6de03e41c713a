//! The basic nodes, a file each. A file declares its node in the draft and says how to compile it.
//!
//! A node with one input and one output extends its input's chain, as `stage` does. Any other ends
//! the chains of its inputs in a deferred closure, and begins a new one at each output. Those
//! outputs are senders that bind late, so the closures may run in any order.

mod batch;
mod fork;
mod hosted;
mod logic;
mod merge;
mod sink;
mod source;
mod stage;
mod zip;

pub use self::batch::{Batch, Batches};
pub(crate) use self::logic::Grouped;
#[cfg(feature = "tokio")]
pub(crate) use self::sink::Nowhere;
pub use self::{hosted::Hosted, stage::Then};
