//! The job engine, which is a graph of actors.

mod cancellation;
mod completer;
mod database;
mod error;
mod execution;
mod executor;
mod fetcher;
mod handler;
mod holds;
mod liveness;
mod node;
mod outcome;
mod publisher;
mod queues;
mod scheduler;
mod subscription;
mod wiring;

pub use cancellation::{Cancellation, Reason};
pub use error::Error;
pub use execution::{Execution, Settings};
pub use handler::Handler;
pub use outcome::{Outcome, Report};
pub use queues::{QueueSettings, Wakes};
pub use subscription::{Event, EventKind, Subscribers, Subscription};
