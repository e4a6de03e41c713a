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
mod error;
mod gate;
mod handled;
mod history;
mod payload;
mod retry;
mod scope;
mod step;
mod store;
mod turn;
mod unsettled;

pub use braidway_store::{Record, RecordKind};
pub use tokio_util::sync::CancellationToken;

pub use self::branch::Branch;
pub use self::branches::Branches;
pub(crate) use self::capture::Capture;
pub use self::context::Context;
pub(crate) use self::context::Measure;
pub use self::error::{Cause, Error, Metadata};
pub use self::gate::{Decision, Gate};
pub use self::history::{Entry, Recorded};
pub use self::retry::Retry;
pub(crate) use self::scope::{DEFAULT_RESULT_BYTES, check_result_limit};
pub use self::scope::{Replay, Scope};
pub use self::step::{Effect, Failures, Step};
pub use self::store::{Call, DatabaseStore, MemoryStore, Store};
pub(crate) use self::unsettled::Unsettled;
