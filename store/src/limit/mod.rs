//! Limits that hold across processes: on a queue's jobs, and on the calls of a pipeline's stage.
//!
//! A *scope* is what a limit is set on, and a *key* is one part of a scope, or the whole of it. The
//! tables call a key a `lane`.
//!
//! Every decision in a scope is made under the lock of its row, by the database's clock. What is
//! under way is never kept as a total: it is counted from rows that go when their process does.

mod claim;
mod permit;
mod phrases;
mod scope;
mod start;
mod throttled;
mod turns;
mod upkeep;

pub use braidway_admission::Limit;

pub use self::claim::QueueLimits;
pub(crate) use self::throttled::IS_THROTTLED;

view! {
    /// The limits on queues and on calls.
    Limits, limits
}
