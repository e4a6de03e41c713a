//! Durable steps in a job: [`replay`](crate::replay) scoped to the job, and fenced by its attempt.
//!
//! Between its [steps](crate::job::Attempt::step), a job can [sleep](crate::job::Attempt::sleep), or
//! wait for a [signal](crate::job::Attempt::wait_for_signal) or for
//! [children](crate::job::Attempt::children), without holding a worker.

mod arrivals;
mod children;
mod compensation;
mod continuation;
mod limits;
mod race;
mod records;
mod signal;
mod sleep;
mod step;
mod suspension;
mod wait;

pub use braidway_store::{Awaited, Wait};

pub use self::children::ChildError;
pub(crate) use self::limits::Limits;
pub use self::race::Race;
pub(crate) use self::records::JobStore;
pub(crate) use self::step::Workflow;
