//! Coded errors. Formatting one never calls a foreign formatter.

use std::{borrow::Cow, fmt, sync::Arc};

/// An underlying error, kept as the object it was so that it can be downcast.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

const FACILITY: u32 = 0xA005_0000;

macro_rules! reasons {
    ($($variant:ident = $number:literal, $name:literal, $text:literal;)+) => {
        /// The kind of an [`Error`]. Codes and identifiers are permanent.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = concat!("`operation.", $name, "`: ", $text, ".")] $variant = $number,)+
        }

        impl Reason {
            /// Every reason, in order of code.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name for logs and catalogs, such as `operation.closed`.
            pub const fn identifier(self) -> &'static str {
                match self { $(Self::$variant => concat!("operation.", $name),)+ }
            }

            /// What it means, in English.
            pub const fn text(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }
    };
}

reasons! {
    InvalidOptions = 0x1, "invalid_options", "the options are invalid";
    InvalidHandle = 0x2, "invalid_handle", "a handle cannot be used here";
    Closed = 0x3, "closed", "no more work is taken";
    LimitExceeded = 0x4, "limit_exceeded", "a limit was reached";
    WaitInterrupted = 0x5, "wait_interrupted", "the wait was cancelled";
    InvalidRequest = 0x6, "invalid_request", "the request is invalid";
    MissingOutcome = 0x7, "missing_outcome", "the work ended without an outcome";
    OutcomeSettled = 0x8, "outcome_settled", "the outcome is already published";
    AuthorityReleased = 0x9, "authority_released", "the work has already ended";
    WorkPending = 0xA, "work_pending", "the work is still under way";
    EvidenceFailed = 0xB, "evidence_failed", "the evidence was not taken";
    OperationFailed = 0xC, "operation_failed", "the operation reported an error";
    SourceUnavailable = 0xD, "source_unavailable", "the resource is unavailable";
    RuntimeSerialization = 0xE, "runtime_serialization", "a live handle cannot be serialized";
    Panicked = 0xF, "panicked", "the work panicked";
}

impl Reason {
    /// The numeric code, `0xA005nnnn`.
    pub const fn code(self) -> u32 {
        FACILITY | self as u32
    }
}

/// Why a step was refused, or how an operation failed.
#[derive(Clone)]
pub struct Error {
    reason: Reason,
    detail: Option<Cow<'static, str>>,
    number: Option<u64>,
    parent: Option<u64>,
    pending: bool,
    overload: bool,
    causes: Vec<Cause>,
}

impl Error {
    pub(crate) fn new(reason: Reason) -> Self {
        Self {
            reason,
            detail: None,
            number: None,
            parent: None,
            pending: false,
            overload: false,
            causes: Vec::new(),
        }
    }

    /// `detail` is shown, so it must hold no value, request ID or foreign text.
    pub(crate) fn explained(reason: Reason, detail: impl Into<Cow<'static, str>>) -> Self {
        Self {
            detail: Some(detail.into()),
            ..Self::new(reason)
        }
    }

    /// A refusal that would not have come with less work under way.
    pub(crate) fn overloaded(reason: Reason, detail: &'static str) -> Self {
        Self {
            overload: true,
            ..Self::explained(reason, detail)
        }
    }

    pub(crate) fn numbered(self, number: u64, parent: Option<u64>, pending: bool) -> Self {
        Self {
            number: Some(number),
            parent,
            pending,
            ..self
        }
    }

    /// For a child that was refused, and so has no number of its own.
    pub(crate) fn under(self, parent: u64) -> Self {
        Self {
            parent: Some(parent),
            ..self
        }
    }

    pub(crate) fn caused_by(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.causes.extend(causes);
        self
    }

    /// The kind of error, with its code and identifier.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The number of the operation, if the error concerns one that was accepted.
    pub fn number(&self) -> Option<u64> {
        self.number
    }

    /// The number of the parent, if the error concerns a child, accepted or not.
    pub fn parent(&self) -> Option<u64> {
        self.parent
    }

    /// Whether that operation's work was still under way when the error was made.
    pub fn is_work_pending(&self) -> bool {
        self.pending
    }

    /// Whether a queue, an inbox or a resource had no room just then, so that the same request may
    /// be accepted later. A request that could never fit is not an overload.
    pub fn is_overload(&self) -> bool {
        self.overload
    }

    /// Every underlying error. [`source`](std::error::Error::source) gives the first.
    pub fn causes(&self) -> &[Cause] {
        &self.causes
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason.text())?;
        if let Some(detail) = &self.detail {
            write!(f, ": {detail}")?;
        }
        write!(f, " ({})", self.reason.identifier())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("reason", &self.reason)
            .field("detail", &self.detail)
            .field("number", &self.number)
            .field("parent", &self.parent)
            .field("pending", &self.pending)
            .finish_non_exhaustive()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // Past the `Arc`, which is itself an error and would defeat downcasting.
        self.causes.first().map(|cause| &**cause as _)
    }
}

/// Anything that `?` could box, as a [`Cause`].
pub(crate) fn cause(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Cause {
    error.into().into()
}
