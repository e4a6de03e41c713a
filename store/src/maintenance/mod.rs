//! The verbs of the leader, and of the upkeep that it does for everyone.
//!
//! Two leaders can overlap for a moment, so each verb is safe to run twice at once.

mod cleaning;
mod election;
mod periodic;
mod reindexing;
mod rescuing;
mod scheduling;

pub use self::cleaning::{Cleanable, UNIQUE_UNTIL};
pub use self::election::Term;
pub use self::periodic::PeriodicCursor;
pub use self::reindexing::IndexChange;
pub use self::rescuing::Rescue;

view! {
    /// The leadership, and the upkeep that the leader does.
    Maintenance, maintenance
}
