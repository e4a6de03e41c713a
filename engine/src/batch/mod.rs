//! Workers that take many jobs of a kind in one call.
//!
//! | | [`Builder::batch_worker`] | [`Builder::transactional_worker`] |
//! | --- | --- | --- |
//! | For | Calls that are cheaper in bulk | Short work in the engine's database |
//! | Each job | Has an ordinary attempt, and an outcome of its own | Commits with its batch |
//! | Effects happen | At least once | Exactly once |

mod gather;
mod room;
mod transactional;
mod unbegun;

use std::ops::RangeInclusive;

pub use self::gather::{BatchOptions, Outcome};
pub(crate) use self::room::Room;
pub(crate) use self::transactional::Transactional;
pub use self::transactional::{Item, TransactionalFn, TransactionalOptions};
#[cfg(doc)]
use crate::Builder;
use crate::Error;

const SIZES: RangeInclusive<usize> = 1..=10_000;

fn check_count(
    setting: &str,
    kind: &str,
    count: usize,
    range: RangeInclusive<usize>,
) -> Result<(), Error> {
    if range.contains(&count) {
        return Ok(());
    }
    Err(Error::invalid(
        format!("the {setting} of {count} for the kind {kind:?}"),
        format!("must be from {} to {}", range.start(), range.end()),
    ))
}
