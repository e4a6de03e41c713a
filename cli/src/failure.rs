//! Why a command failed, in the words of the command line.

use std::borrow::Cow;
use std::fmt;

use braidway::migrate::MigrateError;
use braidway::{DatabaseError, Error};

use crate::{escape, password};

/// A cause and its remedy, on one line. The command exits with 1.
#[derive(Debug)]
pub(crate) struct Failure(String);

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self(reword(&self.0))
    }
}

impl fmt::Display for Failure {
    /// Without passwords or control characters.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape::visible(&password::scrub(&self.0)))
    }
}

impl From<Error> for Failure {
    /// The library's message, unless its remedy is one for programs.
    fn from(error: Error) -> Self {
        if let Error::Database(DatabaseError::Migrate(cause)) = &error
            && let MigrateError::Missing { first } = **cause
        {
            return Self(format!(
                "the database lacks {first}; run `braidway migrate up`, or check the URL and --schema"
            ));
        }
        let remedy = match (&error, refusal_code(&error).as_deref()) {
            (Error::RunNotFound(_), _) => "; see `braidway runs list`",
            (Error::QueueNotFound(_), _) => "; see `braidway queues list`",
            (Error::Database(DatabaseError::Open { .. }), _) => "",
            // No privilege, a read-only transaction, and a read-only SQLite file.
            (_, Some("42501" | "25006" | "8")) => "; connect with the right to do this",
            _ => "",
        };
        Self(format!("{error}{remedy}"))
    }
}

impl From<DatabaseError> for Failure {
    fn from(error: DatabaseError) -> Self {
        Error::from(error).into()
    }
}

/// The code with which the database refused a statement.
pub(crate) fn refusal_code(error: &Error) -> Option<Cow<'_, str>> {
    error.database_cause()?.as_database_error()?.code()
}
