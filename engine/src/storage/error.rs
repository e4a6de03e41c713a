//! What the `io::Error`s of a storage may hold.

use std::io;

use crate::error::Outage;

/// The file no longer has the version that was being read.
///
/// It travels inside an [`io::Error`], as `io::Error::other(Changed)`.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the file changed while it was being read; run again once nothing is writing to it")]
pub struct Changed;

impl Changed {
    /// Whether this is what an error holds.
    pub fn is(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

pub(crate) fn is_outage(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Outage>())
}

/// Why a name is not that of a file which can be read.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("this is a link to nothing; restore its target, or remove it")]
    BrokenLink,
    #[error("this is a directory; name a file in it")]
    Directory,
    #[error("this is a pipe or a device, which cannot be resumed; save its content to a file")]
    NotRegular,
    #[error("its name is not UTF-8; rename it")]
    Name,
    /// The system would not say what it is.
    #[error("{1}")]
    Io(io::ErrorKind, String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let other = |error: io::Error| Self::Io(error.kind(), error.to_string());
        error.downcast().unwrap_or_else(other)
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Io(kind, message) => Self::new(kind, message),
            other => Self::other(other),
        }
    }
}
