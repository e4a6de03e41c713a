//! The error of every call to the engine.

use std::fmt;

use braidway_store::{RunId, explain};

use crate::{DatabaseError, ExecutionError, JobId, JobState, Outstanding};

/// Any error that can cross threads. `?` makes one from most others, and `.into()` from a string.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the engine failed. The message is one line, and includes the cause.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, a name or a job's arguments are not allowed. Nothing was written.
    #[error("{what} {problem}")]
    Invalid {
        /// The thing, and its value.
        what: String,
        /// What is wrong with it, and what is allowed.
        problem: String,
    },
    /// No job has this id.
    #[error("job {0} does not exist; it may have finished and been cleaned away")]
    JobNotFound(JobId),
    /// No queue has this name. A queue exists once an engine has worked it.
    #[error("queue {0:?} does not exist; a queue is recorded when an engine starts to work it")]
    QueueNotFound(String),
    /// A running job cannot be deleted.
    #[error("job {0} is running; cancel it, and delete it once its attempt has ended")]
    JobRunning(JobId),
    /// Only a running job can be completed.
    #[error("job {id} is {state}, and only a running job can be completed")]
    JobNotRunning {
        /// The job.
        id: JobId,
        /// The state that it is in.
        state: JobState,
    },
    /// No job holds the unique key by which a signal was addressed.
    #[error("no `{kind}` job holds this unique key; it may have ended, or not be inserted yet")]
    NoKeyHolder {
        /// The kind of the job that gave the key.
        kind: String,
    },
    /// A job in a final state cannot be sent a signal.
    #[error("job {id} is {state}, and would never receive the signal")]
    JobFinished {
        /// The job.
        id: JobId,
        /// The state that it is in.
        state: JobState,
    },
    /// A job was asked for as a type that is not of its kind.
    #[error("job {id} is of kind {found:?}, not {expected:?}")]
    WrongKind {
        /// The job.
        id: JobId,
        /// The kind of the type.
        expected: &'static str,
        /// The kind of the job.
        found: String,
    },
    /// The database refused a call, or could not be reached.
    #[error("{0}")]
    Database(DatabaseError),
    /// The machinery that works jobs could not start, or failed.
    #[error(transparent)]
    Execution(#[from] ExecutionError),
    /// A stop's time ran out. The stop goes on.
    #[error("the engine is still stopping, with this outstanding: {0}; stop it again to wait on")]
    StillStopping(Outstanding),
    /// An insert hook or middleware failed, and nothing was inserted. This is its error.
    #[error("an insert hook or middleware failed: {}", explain(&**.0))]
    Extension(BoxError),
    /// An attempt tried to write after its job had passed to another, or had ended.
    #[error("this attempt no longer holds job {0}; roll back, and let the current attempt finish")]
    Superseded(JobId),
    /// An inbox had no room, and nothing was sent.
    #[error(
        "the inbox of pipeline `{pipeline}` is full at {capacity} items; check that the pipeline is running, and send again"
    )]
    InboxFull {
        /// The pipeline's name.
        pipeline: String,
        /// The items that the inbox may hold.
        capacity: usize,
    },
    /// No run has this id.
    #[error("run {0} does not exist; it may have been deleted")]
    RunNotFound(RunId),
    /// An export could not be written.
    #[error("the export could not be written: {0}")]
    Export(std::io::Error),
    /// A pipeline's source could not be read.
    #[error("{}", explain(&**.0))]
    Source(BoxError),
    /// A pipeline's sink failed. Its transaction was rolled back.
    #[error("sink `{sink}` failed: {}; put that right and run again to resume", explain(&**.cause))]
    Sink {
        /// The sink's name.
        sink: String,
        /// Its error.
        cause: BoxError,
    },
    /// A run cannot go on for another reason, or failed in another process. Nothing is lost.
    #[error("pipeline `{pipeline}` stopped: {reason}")]
    Run {
        /// The pipeline's name.
        pipeline: String,
        /// Why, and what to do.
        reason: String,
    },
}

impl Error {
    pub(crate) fn invalid(what: impl Into<String>, problem: impl Into<String>) -> Self {
        let (what, problem) = (what.into(), problem.into());
        Self::Invalid { what, problem }
    }

    pub(crate) fn run(pipeline: &str, reason: String) -> Self {
        let pipeline = pipeline.to_owned();
        Self::Run { pipeline, reason }
    }

    /// The driver's error, if the database caused this one. It has the database's code, and on
    /// PostgreSQL the name of a violated constraint.
    pub fn database_cause(&self) -> Option<&sqlx::Error> {
        match self {
            Self::Database(cause) => cause.driver_error(),
            Self::Extension(cause) | Self::Source(cause) | Self::Sink { cause, .. } => {
                let first: &(dyn std::error::Error + 'static) = &**cause;
                std::iter::successors(Some(first), |error| error.source()).find_map(|error| {
                    (error.downcast_ref().and_then(Self::database_cause))
                        .or_else(|| error.downcast_ref().and_then(DatabaseError::driver_error))
                        .or_else(|| error.downcast_ref())
                })
            }
            _ => None,
        }
    }

    /// Whether the database refused a row because another has its unique key.
    pub fn is_unique_violation(&self) -> bool {
        let refusal = self
            .database_cause()
            .and_then(sqlx::Error::as_database_error);
        refusal.is_some_and(|refusal| refusal.is_unique_violation())
    }

    /// Whether the database failed in a way that may pass by itself, such as an outage, a deadlock
    /// or a busy file. The same call can then be made again, though it may already have committed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Database(cause) => DatabaseError::is_transient(cause),
            Self::Execution(cause) => cause.is_transient(),
            Self::Sink { cause, .. } | Self::Extension(cause) | Self::Source(cause) => {
                match cause.downcast_ref::<Self>() {
                    Some(own) => own.is_transient(),
                    None => cause.is::<Outage>() || DatabaseError::is_transient(&**cause),
                }
            }
            _ => false,
        }
    }
}

/// Marks an error as an outage: it may pass by itself, and says nothing about the item.
///
/// An [async stage](crate::Pipeline::try_map_async) waits it out, and rejects nothing.
///
/// ```
/// # use braidway::{BoxError, pipeline::Outage};
/// fn check(status: u16) -> Result<(), BoxError> {
///     match status {
///         200 => Ok(()),
///         429 | 503 => Err(Outage::new("the service is busy").into()),
///         _ => Err(format!("the service answered {status}").into()),
///     }
/// }
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{}", explain(&**.0))]
pub struct Outage(pub(crate) BoxError);

impl Outage {
    /// An outage with this cause.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Debug for Error {
    /// The message, since this is what a `main` that returns the error prints.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<DatabaseError> for Error {
    fn from(cause: DatabaseError) -> Self {
        Self::Database(cause)
    }
}
