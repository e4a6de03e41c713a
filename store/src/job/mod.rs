//! The rows of `river_job`: inserting, reading and changing them from outside their attempts.

mod change;
pub(crate) mod insert;
mod list;
pub(crate) mod phrases;
pub(crate) mod read;
mod row;

pub(crate) use self::insert::Made;
pub use self::insert::{Due, Inserted, NewJob};
pub use self::list::{Cursor, CursorError, JobCount, Order, Selection};
pub(crate) use self::read::fetch_jobs;
pub(crate) use self::row::{Address, WAITING, saturate};
pub use self::row::{AttemptError, JobRow, JobState, JobStates, MAX_DELAY, SCHEDULE_AHEAD};

view! {
    /// The jobs.
    Jobs, jobs
}
