//! A kit for testing an application's pipelines and jobs, on a real database and without waiting.
//!
//! # Pipelines
//!
//! A pipeline that takes its source and its sink as arguments can be given a [`source`] and a
//! [`Collector`]. [`until_idle`](crate::pipeline::Run::until_idle) returns once an endless one has
//! nothing left to do, and [`crash_after_commit`](crate::pipeline::Run::crash_after_commit) stops it
//! as a kill would.
//!
//! ```
//! use braidway::{Pipeline, testing};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), braidway::BoxError> {
//! let engine = testing::engine().await?;
//! let (input, output) = (testing::source(vec![1, 2, 3]).endless(), testing::Collector::new());
//! let double = || {
//!     Pipeline::read("double", input.clone()).map("twice", |n| n * 2).write("out", output.clone())
//! };
//!
//! double().run(&engine).crash_after_commit(1).await?;
//! input.push(4);
//! double().run(&engine).until_idle().await?;
//! assert_eq!(output.items(), [2, 4, 6, 8]);
//! # Ok(())
//! # }
//! ```
//!
//! # Jobs
//!
//! ```
//! use std::time::Duration;
//!
//! use braidway::{Engine, Job, JobArgs, JobError, JobState, testing};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Remind {
//!     user: i64,
//! }
//!
//! impl JobArgs for Remind {
//!     const KIND: &'static str = "remind";
//! }
//!
//! const DAY: Duration = Duration::from_secs(24 * 60 * 60);
//!
//! async fn remind(job: Job<Remind>) -> Result<(), JobError> {
//!     match job.row().attempt {
//!         1 => Err(JobError::retry_after(DAY, "the mailbox is full")),
//!         _ => Ok(()),
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), braidway::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! let engine = Engine::builder().worker(remind).open("sqlite://test.db").await?;
//! engine.insert(Remind { user: 7 }).await?;
//!
//! let id = testing::assert_inserted(&engine, &Remind { user: 7 }).await?.id;
//! assert_eq!(testing::work(&engine, id).await?.state, JobState::Retryable);
//! testing::advance(&engine, DAY).await?;
//! assert_eq!(testing::work(&engine, id).await?.state, JobState::Completed);
//! # Ok(())
//! # }
//! ```

mod collector;
#[cfg(feature = "sqlite")]
mod engine;
mod jobs;
mod source;

#[doc(inline)]
pub use braidway_store::Scratch;

pub use self::collector::Collector;
#[cfg(feature = "sqlite")]
pub use self::engine::{TestEngine, engine};
pub use self::jobs::{advance, assert_inserted, assert_not_inserted, work};
pub use self::source::{TestSource, source};
