//! The job engine, which is a graph of actors.
//!
//! No actor knows another. Each owns its state, and hears of the rest through [`messages`] and the
//! signals of a [`queue`]. [`wiring`] joins them, and an [`Execution`] is one start of that.

// What the actors work with.
mod attempts;
mod cancellation;
mod database;
mod error;
mod event;
mod handler;
mod health;
mod intake;
mod messages;
mod node;
mod outcome;
mod queue;
mod subscription;
mod telemetry;
mod threads;
mod timer;
mod wakes;

// The actors.
mod completer;
mod executor;
mod fetcher;
mod notifier;
mod poller;
mod publisher;
mod scheduler;
mod transactor;
mod watcher;

// What runs on the liveness thread.
mod leader;
mod presence;

// What joins them all.
mod execution;
mod settings;
mod wiring;

pub use cancellation::{Cancellation, Reason};
pub use error::Error;
pub use event::{Event, EventKind, QueueEvent, QueueEventKind, Timings};
pub use execution::Execution;
pub use handler::{BatchError, BatchHandler, BatchSettings, Handler};
pub use health::{Health, Unready};
pub use intake::Intake;
pub use leader::{Candidacy, Cleaning, Duties};
pub use outcome::{Outcome, PARENT, Report};
pub use presence::{Presence, Registrar};
pub use queue::QueueSettings;
pub use settings::Settings;
pub use subscription::{Subscribers, Subscription};
pub use telemetry::batch_span;
pub use wakes::Wakes;
