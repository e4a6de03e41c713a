//! Work that is retried, or upgraded half-way, without repeating its finished steps.
//!
//! A [`Scope`] names one piece of work. Each of its [steps](Scope::step) runs until an outcome is
//! recorded, and from then on gives that outcome. A [`Gate`] records which version of the code the
//! work began with. In a job, use [`Attempt::step`](crate::job::Attempt::step).
//!
//! ```
//! use braidway::replay::{Error, MemoryStore, Replay};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Error> {
//! let order = Replay::new(MemoryStore::new()).scope("order-7")?;
//! let first = order.step("number", || async { Ok::<_, Error>(1) }).await?;
//! let again = order.step("number", || async { Ok::<_, Error>(2) }).await?;
//! assert_eq!((first, again), (1, 1));
//! # Ok(())
//! # }
//! ```

mod abandon;
mod branch;
mod branches;
mod capture;
pub mod conformance;
mod context;
mod decision;
mod gate;
mod handled;
mod history;
mod job;
mod limits;
mod payload;
mod retry;
mod run;
mod scope;
mod settle;
mod step;
mod store;
mod turn;
mod wait;

pub use braidway_store::{Record, RecordKind};
pub use tokio_util::sync::CancellationToken;

pub use self::branch::Branch;
pub use self::branches::Branches;
pub use self::context::Context;
pub(crate) use self::context::Measure;
pub use self::decision::Decision;
pub use self::gate::Gate;
pub use self::history::{Entry, Recorded};
pub(crate) use self::job::{JobSteps, JobStore};
pub(crate) use self::limits::StepLimits;
pub use self::retry::Retry;
pub use self::scope::{Replay, Scope};
pub use self::step::{Effect, Failures, Step};
pub use self::store::{Call, DatabaseStore, MemoryStore, Store};
pub(crate) use self::wait::{Look, Terms};
pub use crate::job::error::step::{Cause, Error, Metadata};
