//! Durable steps in a job: [`replay`](crate::replay) scoped to the job, and fenced by its attempt.

mod limits;
mod records;
mod step;

pub(crate) use self::limits::Limits;
pub(crate) use self::records::JobStore;
pub(crate) use self::step::Workflow;
