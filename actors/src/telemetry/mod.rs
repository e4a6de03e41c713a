//! What is published through the `metrics` facade.
//!
//! No handle outlives one publication, so a recorder may be installed at any time and may forget
//! idle series. A publication is therefore for a batch or on a timer, and never for an item.

#[doc(hidden)]
pub mod catalog;
mod names;
mod probes;
mod watch;

#[doc(hidden)]
pub use names::{KINDS, Names, PIPELINES, QUEUES};
#[doc(hidden)]
pub use watch::Reading;
pub use watch::Watch;

pub(crate) use names::{GRAPHS, NODES};

use crate::catch_panic_in;

/// A label's name and value. A value that is not in the source comes from [`Names`].
#[doc(hidden)]
pub type Label = (&'static str, &'static str);

/// Calls the application's recorder or subscriber where a panic of theirs must not lose work.
#[doc(hidden)]
pub fn shielded<T>(publish: impl FnOnce() -> T) -> Option<T> {
    catch_panic_in(publish).ok()
}
