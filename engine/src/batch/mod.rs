//! Workers that take many jobs of a kind in one call.
//!
//! | | [`Builder::batch_worker`] | [`Builder::transactional_worker`] |
//! | --- | --- | --- |
//! | For | Calls that are cheaper in bulk | Short work in the engine's database |
//! | Each job | Has an ordinary attempt, and an outcome of its own | Commits with its batch |
//! | Effects happen | At least once | Exactly once |

mod gather;
mod open;
mod transactional;
mod unbegun;

pub(crate) use self::gather::BatchWorkers;
pub use self::gather::{BatchOptions, Outcome};
pub(crate) use self::open::OpenBatches;
#[doc(hidden)]
pub use self::transactional::TransactionalFn;
pub(crate) use self::transactional::TransactionalWorkers;
pub use self::transactional::{Item, TransactionalOptions};
#[cfg(doc)]
use crate::Builder;
use crate::Error;
use crate::bounds::count_within;

fn check_size(kind: &str, size: usize) -> Result<(), Error> {
    let what = || format!("the batch size of {size} for the kind {kind:?}");
    count_within(what, size, 1..=10_000)
}
