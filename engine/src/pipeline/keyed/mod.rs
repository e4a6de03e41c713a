//! The keyed stage, on which windows, joins and all other state in a pipeline stand.
//!
//! ```text
//! items ─▶ shuffle ─▶ braidway_shuffle ─▶ round: timers, then items ─▶ outputs ─▶ the next stages
//!             └─▶ clocks ─▶ watermark ──────▲   └─▶ cells
//! ```
//!
//! An [`Operator`] says what happens to one key. It never waits: it names the cells that an item needs,
//! so that those of a whole round are loaded together.

mod clock;
mod emitted;
mod envelope;
mod erased;
mod operator;
mod round;
mod shuffle;

pub(super) use self::clock::{Arrivals, Timing, clock_of, sequence_of};
pub(super) use self::erased::{AnyKeyed, fits};
pub(super) use self::operator::{Cause, Fate, Operator};
pub(super) use self::round::{Applied, GroupWork, Round};
pub(super) use self::shuffle::{Shuffled, fullness, rows, shuffle};
