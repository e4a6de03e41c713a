//! What stands on the keyed stage: state of the user's own, windows and joins.
//!
//! | Operator | State | Timer | Kept |
//! | --- | --- | --- | --- |
//! | `keyed`, `scan`, `distinct` | The user's | Each of the user's | |
//! | Tumbling and sliding windows | | An open window, at its end | A window that may yet be updated |
//! | Sessions | The open sessions | At the end of the first | |
//! | Interval join | | For a left item with no match | Both sides' items of a span of time |
//! | Latest-value join | The right side's values | The left items of one time | |

mod context;
mod interval;
mod join;
mod key_by;
mod latest;
mod time;
mod user;
mod windows;

pub use self::context::KeyContext;
pub(super) use self::interval::IntervalJoin;
pub use self::interval::Within;
pub use self::join::Join;
pub(super) use self::join::Side;
pub use self::key_by::KeyBy;
pub(super) use self::latest::LatestJoin;
pub(super) use self::time::length;
pub(super) use self::user::{Distinct, Keyed};
pub(super) use self::windows::{FixedWindows, Folding, Late, SessionWindows};
