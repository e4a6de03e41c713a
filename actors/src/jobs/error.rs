//! The errors of the job engine itself, as opposed to those of its jobs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::{Panic, Panicked};

/// Why the machinery that works jobs could not start, or did not end cleanly.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another engine is running under the same id.
    #[error("an engine with the id `{0}` is already running; stop it, or give each its own id")]
    IdInUse(String),
    /// One of the engine's own calls failed.
    #[error("{0}")]
    Database(Arc<braidway_store::Error>),
    /// The database did not answer one of the engine's own calls.
    #[error("the database did not answer `{call}` within {limit:?}")]
    Timeout {
        /// The call's label.
        call: &'static str,
        /// How long it was given.
        limit: Duration,
    },
    /// A call was not admitted, or ended without a result.
    #[error(transparent)]
    Admission(#[from] braidway_admission::Error),
    /// An actor kept panicking.
    #[error(transparent)]
    Actor(#[from] Panicked),
    /// One of the engine's own calls panicked, as in the application's `tracing` subscriber.
    #[error("the database call `{call}` {panic}")]
    CallPanicked {
        /// The call's label.
        call: &'static str,
        /// What it said, and where.
        panic: Panic,
    },
    /// Something panicked outside an actor, where nothing restarts it.
    #[error("the engine's {part} {panic}")]
    PartPanicked {
        /// The part of the engine that was running.
        part: &'static str,
        /// What it said, and where.
        panic: Panic,
    },
    /// The system refused a thread or a runtime, or a thread ended without a result.
    #[error("cannot run the engine's threads: {0}")]
    Thread(Arc<io::Error>),
}

impl Error {
    /// Whether the call gave up waiting for a locked row.
    pub(crate) fn is_locked(&self) -> bool {
        matches!(self, Self::Database(error) if error.is_locked())
    }

    /// Whether the same call may well succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Database(error) => braidway_store::Error::is_transient(&**error),
            Self::Timeout { .. } | Self::Admission(_) | Self::CallPanicked { .. } => true,
            Self::IdInUse(_) | Self::Actor(_) | Self::PartPanicked { .. } | Self::Thread(_) => {
                false
            }
        }
    }
}

impl From<braidway_store::Error> for Error {
    fn from(error: braidway_store::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Thread(Arc::new(error))
    }
}
