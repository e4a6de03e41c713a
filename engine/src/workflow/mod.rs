//! Durable steps in a job: [`replay`](crate::replay) scoped to the job, and fenced by its attempt.
//!
//! Between its [steps](crate::job::Attempt::step), a job can [sleep](crate::job::Attempt::sleep), or
//! wait for a [signal](crate::job::Attempt::wait_for_signal) or for
//! [children](crate::job::Attempt::children), without using a worker.

mod children;
mod continuation;
mod race;
mod signal;
mod state;
mod step;
mod wait;

pub use braidway_store::{Awaited, Wait};

pub use self::children::ChildError;
pub use self::race::Race;
