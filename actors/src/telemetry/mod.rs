//! What is published through the `metrics` facade.
//!
//! No handle outlives one publication, so a recorder may be installed at any time and may forget
//! idle series. A publication is therefore for a batch or on a timer, and never for an item.

pub mod catalog;
mod names;
mod probes;
mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use names::{KINDS, Names, PIPELINES, QUEUES};
pub use watch::{Reading, Watch};

pub(crate) use names::{GRAPHS, NODES};

/// A label's name and value. A value that is not in the source comes from [`Names`].
pub type Label = (&'static str, &'static str);

/// Calls the application's recorder or subscriber where a panic of theirs must not lose work.
pub fn shielded<T>(publish: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(publish)).ok()
}
