//! The job engine, which is a graph of actors.

mod cancellation;
mod completer;
mod database;
mod error;
mod event;
mod execution;
mod executor;
mod fetcher;
mod gate;
mod handler;
mod holds;
mod leader;
mod liveness;
mod node;
mod notifier;
mod outcome;
mod pace;
mod poller;
mod publisher;
mod queues;
mod roster;
mod routine;
mod scheduler;
mod subscription;
mod watcher;
mod wiring;

pub use cancellation::{Cancellation, Reason};
pub use error::Error;
pub use event::{Event, EventKind, QueueEvent, QueueEventKind, Timings};
pub use execution::{Execution, Settings};
pub use handler::Handler;
pub use leader::{Candidacy, Cleaning, Duties};
pub use outcome::{Outcome, PARENT, Report};
pub use queues::{QueueSettings, Wakes};
pub use subscription::{Subscribers, Subscription};
