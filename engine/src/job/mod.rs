//! Typed jobs: declaring, inserting and working them.

mod any;
mod attempt;
pub(crate) mod error;
mod failure;
mod filter;
mod insert;
pub(crate) mod insert_hooks;
pub(crate) mod limits;
mod manage;
mod metadata;
mod options;
mod panic;
mod prepare;
mod progress;
mod resumable;
mod staged;
mod unique;
mod worker;
mod workers;

pub use braidway_store::{
    Cursor, CursorError, Due, Inserted, JobCount, JobStates, NewJob, Order, Unserved,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::any::AnyJob;
pub use self::attempt::{Attempt, Job};
pub use self::error::{JobError, JobErrorKind};
pub use self::failure::Verdict;
pub(crate) use self::filter::check_limit;
pub use self::filter::{Filter, Page};
pub use self::insert::Insert;
pub use self::manage::{TypedJob, Update};
pub(crate) use self::metadata::{annotate, name_parent};
pub use self::options::InsertOptions;
pub(crate) use self::panic::catch;
pub(crate) use self::prepare::{InsertSettings, Prepared};
pub use self::resumable::StepCursor;
pub(crate) use self::staged::StagedLimit;
pub use self::unique::Unique;
pub use self::worker::{Timeout, Work, Worker};
pub(crate) use self::workers::{Workers, decode};

/// The queue of a job that names no other.
pub const DEFAULT_QUEUE: &str = "default";

/// The arguments of one kind of job, stored as JSON.
///
/// Arguments that would not read back as they were written are refused by their insert. A field with
/// `#[serde(skip)]` arrives as its default.
///
/// A job runs at least once. It runs again after an error, a panic, a timeout or the death of its
/// process, until it succeeds or is out of attempts.
///
/// ```
/// use braidway::{Engine, EventKind, Job, JobArgs, JobError};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Serialize, Deserialize)]
/// struct SendReceipt {
///     order: i64,
/// }
///
/// impl JobArgs for SendReceipt {
///     const KIND: &'static str = "send_receipt";
/// }
///
/// async fn send_receipt(job: Job<SendReceipt>) -> Result<(), JobError> {
///     println!("receipt for order {}", job.args.order);
///     Ok(())
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), braidway::BoxError> {
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// let engine = Engine::builder().worker(send_receipt).open("sqlite://shop.db").await?;
/// let mut events = engine.subscribe();
/// let running = engine.start().await?;
///
/// engine.insert(SendReceipt { order: 7 }).await?;
///
/// assert_eq!(events.recv().await.unwrap().kind, EventKind::Completed);
/// running.stop().await?;
/// # Ok(())
/// # }
/// ```
pub trait JobArgs: Serialize + DeserializeOwned + Send + 'static {
    /// The name under which such jobs are stored. Keep it when the type is renamed.
    ///
    /// It is 2 to 127 bytes: an ASCII letter, digit or `_`, then those or any of `-[]<>/.·:+`.
    const KIND: &'static str;

    /// Other kinds that this type's worker also claims. Jobs are always inserted as [`Self::KIND`].
    ///
    /// To rename a kind, list its old name here until no job has it.
    const ALIASES: &'static [&'static str] = &[];

    /// Whether a job of this kind is deleted as soon as it is completed, as with
    /// [`QueueOptions::delete_completed`](crate::queue::QueueOptions::delete_completed).
    const DELETE_COMPLETED: bool = false;

    /// The options of this job, where its insert does not set them.
    fn insert_options(&self) -> InsertOptions {
        InsertOptions::new()
    }
}
