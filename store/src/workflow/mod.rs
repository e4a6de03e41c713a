//! What a job keeps between its attempts: records, waits, signals, children and compensations.

mod aftermath;
mod child;
mod compensation;
mod record;
mod signal;
mod wait;
mod wake;

pub use self::child::{ChildOutcomes, ChildRow};
pub use self::compensation::{COMPENSATED, StepOrder};
pub use self::record::{Record, RecordKind, RecordOwner};
pub use self::wait::{Awaited, NewWait, Wait, WaitProgress, WaitStatus};

view! {
    /// The records, waits, signals, children and compensations of jobs.
    Workflows, workflows
}
