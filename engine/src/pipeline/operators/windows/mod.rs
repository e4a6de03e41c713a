//! The graph's windows, with their values in cells. They close, and events are late, by the same rules.

mod fixed;
mod folding;
mod sessions;

pub(in crate::pipeline) use self::fixed::FixedWindows;
pub(in crate::pipeline) use self::folding::{Folding, Late};
pub(in crate::pipeline) use self::sessions::SessionWindows;
