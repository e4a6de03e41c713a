//! The verbs of the leader, and of the upkeep that it does for everyone.
//!
//! Two leaders can overlap for a moment, so each verb is safe to run twice at once.

mod cleaning;
mod dialect;
mod election;
mod periodic;
mod reindexing;
mod rescuing;
mod scheduling;

pub(crate) use self::dialect::read_time;
pub use cleaning::{Litter, MAX_NOTIFICATION_AGE, UNIQUE_UNTIL};
pub use election::Term;
pub use periodic::PeriodicCursor;
pub use reindexing::IndexChange;
pub use rescuing::Rescue;
