//! What a producer reports.

use std::{error::Error as StdError, fmt};

use crate::{Cause, error::cause};

/// An optional value, an optional primary error and an optional cleanup error.
///
/// Once published it is shared and read-only, so `T` should expose no shared mutable state.
/// Any `Result<T, E>` converts into one.
pub struct Outcome<T> {
    pub(crate) value: Option<T>,
    pub(crate) primary: Option<Cause>,
    pub(crate) cleanup: Option<Cause>,
}

impl<T> Outcome<T> {
    /// A success with nothing to show.
    pub fn empty() -> Self {
        Self {
            value: None,
            primary: None,
            cleanup: None,
        }
    }

    /// A success.
    pub fn value(value: T) -> Self {
        Self {
            value: Some(value),
            ..Self::empty()
        }
    }

    /// A failure.
    pub fn error(error: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self {
            primary: Some(cause(error)),
            ..Self::empty()
        }
    }

    /// Sets the value, such as what a failed operation did achieve.
    #[must_use]
    pub fn with_value(self, value: T) -> Self {
        Self {
            value: Some(value),
            ..self
        }
    }

    /// Sets the error met while cleaning up after the work.
    #[must_use]
    pub fn with_cleanup_error(self, error: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self {
            cleanup: Some(cause(error)),
            ..self
        }
    }
}

impl<T, E: Into<Box<dyn StdError + Send + Sync>>> From<Result<T, E>> for Outcome<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(Self::error, Self::value)
    }
}

impl<T> fmt::Debug for Outcome<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("has_value", &self.value.is_some())
            .field("has_primary_error", &self.primary.is_some())
            .field("has_cleanup_error", &self.cleanup.is_some())
            .finish()
    }
}
