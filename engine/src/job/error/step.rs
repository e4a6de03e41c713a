//! The error of a step or a gate, with its stable codes.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::fmt;
use std::iter::successors;

use braidway_store::explain;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{JobError, JobErrorKind};

/// Facts by name.
pub type Metadata = BTreeMap<String, Value>;

/// Why a step or a gate failed. An effect may return one, to give its failure a code and metadata.
///
/// Passed on by a worker, it does to the job what the effect's own error would have done. One that
/// is [permanent](Self::permanent) discards the job.
#[derive(Clone, Debug)]
pub struct Error(pub(super) Box<Parts>);

#[derive(Clone, Debug, Default)]
pub(super) struct Parts {
    pub(super) code: String,
    pub(super) message: String,
    metadata: Metadata,
    pub(super) cause: Option<Cause>,
    token: Option<CancellationToken>,
    pub(super) permanent: bool,
    /// What the effect returned. A replay has none.
    origin: Option<JobError>,
}

/// What is kept of the error behind an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// The name of its type, for people to read. Nothing is matched by it.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Its message, and those of its sources.
    pub message: String,
}

impl Error {
    /// A bad id, bound or branch range, or a size over its limit.
    pub const VALIDATION: &str = "error.validation";
    /// An unsupported version, a lost race for a gate, or no branch for the version.
    pub const VERSION_CONFLICT: &str = "error.version.conflict";
    /// A record does not fit the code, or a value cannot be read back.
    pub const REPLAY: &str = "error.deterministic.replay";
    /// The store failed.
    pub const STORE: &str = "error.store";
    /// The work was cancelled, or put off until later.
    pub const CANCELED: &str = "error.canceled";
    /// An effect, a branch or a predicate panicked.
    pub const EXCEPTION: &str = "error.exception";
    /// A job's worker dropped the step, and went on to another.
    pub const ABANDONED: &str = "error.abandoned";
    /// An effect returned an error that has no code of its own.
    pub const FAILED: &str = "error.failed";

    /// A transient error.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            code: code.into(),
            message: message.into(),
            ..Parts::default()
        }))
    }

    /// Says that trying again cannot help, so that the failure is recorded.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        self.0.permanent = true;
        self
    }

    /// Adds to the metadata.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.metadata.insert(name.into(), value.into());
        self
    }

    /// Keeps the type and message of the error behind this one.
    #[must_use]
    pub fn with_cause<E: StdError>(mut self, cause: &E) -> Self {
        self.0.cause = Some(Cause {
            type_name: std::any::type_name::<E>().to_owned(),
            message: explain(cause),
        });
        self
    }

    /// Names the token behind this error. A record keeps only whether it was cancelled.
    #[must_use]
    pub fn with_token(mut self, token: CancellationToken) -> Self {
        self.0.token = Some(token);
        self
    }

    /// One of the constants above, or the effect's own.
    pub fn code(&self) -> &str {
        &self.0.code
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Its own facts, with `stepId` from a step, and `changeId`, `minVersion`, `maxVersion` and
    /// `version` from a gate.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// What is kept of the error behind this one. Until a failure is recorded, the error itself is
    /// the [source](StdError::source).
    pub fn cause(&self) -> Option<&Cause> {
        self.0.cause.as_ref()
    }

    /// The token behind it, if that is known.
    pub fn token(&self) -> Option<&CancellationToken> {
        self.0.token.as_ref()
    }

    /// Whether trying again cannot help. Every recorded failure is permanent.
    pub fn is_permanent(&self) -> bool {
        self.0.permanent
    }

    /// A span whose fields are the code and the step's and gate's metadata, to log in.
    pub fn span(&self) -> Span {
        let text = |name: &str| self.0.metadata.get(name).and_then(Value::as_str);
        let number = |name: &str| self.0.metadata.get(name).and_then(Value::as_i64);
        tracing::error_span!(
            "deterministic.error",
            error.code = self.code(),
            stepId = text("stepId"),
            changeId = text("changeId"),
            minVersion = number("minVersion"),
            maxVersion = number("maxVersion"),
            version = number("version"),
            metadata = %serde_json::json!(self.0.metadata),
        )
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Self::VALIDATION, message)
    }

    /// A record that does not fit the code.
    pub(crate) fn misfit(problem: String) -> Self {
        let remedy = "restore the code that wrote it, and put the change behind a new version";
        Self::new(Self::REPLAY, format!("{problem}; {remedy}")).parking()
    }

    /// A failure as its record has it.
    pub(crate) fn recorded(
        code: String,
        message: String,
        metadata: Metadata,
        cause: Option<Cause>,
    ) -> Self {
        let mut error = Self::new(code, message).permanent();
        (error.0.metadata, error.0.cause) = (metadata, cause);
        error
    }

    /// Marks what only a change of code or settings can put right, so that a job is parked.
    pub(crate) fn parking(self) -> Self {
        let origin = JobError::park(self.message());
        self.acting_as(origin)
    }

    pub(crate) fn parks(&self) -> bool {
        self.origin()
            .is_some_and(|origin| origin.kind() == JobErrorKind::Park)
    }

    pub(crate) fn acting_as(mut self, origin: JobError) -> Self {
        self.0.origin = Some(origin);
        self
    }

    pub(crate) fn origin(&self) -> Option<&JobError> {
        self.0.origin.as_ref()
    }

    /// The first of these among `error` and its sources.
    pub(crate) fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
    }

    /// Puts this down to `token`, which was cancelled while the effect ran.
    pub(crate) fn canceled_by(mut self, token: &CancellationToken) -> Self {
        if !self.is_never_recorded() {
            self.0.code = Self::CANCELED.to_owned();
        }
        if self.code() == Self::CANCELED {
            self.0.token.get_or_insert_with(|| token.clone());
        }
        self
    }

    /// Whether it says nothing about the effect, so that a later attempt must be free to run it.
    pub(crate) fn is_never_recorded(&self) -> bool {
        matches!(
            self.code(),
            Self::VALIDATION | Self::VERSION_CONFLICT | Self::REPLAY | Self::STORE | Self::CANCELED
        )
    }

    /// Adds the facts that it does not have yet. Those of the innermost step or gate stand.
    pub(crate) fn about(mut self, facts: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        for (name, value) in facts {
            self.0.metadata.entry(name.to_owned()).or_insert(value);
        }
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |name: &str| self.0.metadata.get(name).and_then(Value::as_str);
        match (text("stepId"), text("changeId")) {
            (Some(step), _) => write!(f, "step `{step}`: {}", self.message()),
            (None, Some(change)) => write!(f, "gate `{change}`: {}", self.message()),
            (None, None) => f.write_str(self.message()),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.origin()?.cause())
    }
}
