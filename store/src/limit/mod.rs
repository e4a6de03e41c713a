//! Limits that hold across processes: on a queue's jobs, and on the calls of a pipeline's stage.
//!
//! A *scope* is what a limit is set on, and a *lane* is one key of a scope, or the whole of it.
//! Every decision in a scope is made under the lock of its row, by the database's clock. What is
//! under way is never kept as a total: it is counted from rows that go when their process does.

mod claim;
mod held;
mod permit;
mod scope;
mod turns;
mod upkeep;

pub use braidway_admission::Limit;

pub use self::claim::{LimitedClaim, QueueLimits};
pub(crate) use self::held::{HELD_MARK, IS_HELD};
pub(crate) use self::scope::Dialect;
