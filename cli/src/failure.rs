//! Why a command failed, in the words of the command line.

use std::fmt;

use braidway::migrate::MigrateError;
use braidway::{DatabaseError, Error};

use crate::{output, password};

/// A cause and its remedy, on one line. The command exits with 1.
#[derive(Debug)]
pub(crate) struct Failure(String);

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Writes it to standard error.
    pub(crate) fn report(&self) {
        output::note(format_args!("error: {self}"));
    }
}

impl fmt::Display for Failure {
    /// Without passwords or control characters.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&output::visible(&password::scrub(&self.0)))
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
        let refusal = error.database_cause().and_then(|e| e.as_database_error());
        if let Error::RunNotFound(_) | Error::QueueNotFound(_) = error {
            let noun = if matches!(error, Error::RunNotFound(_)) {
                "runs"
            } else {
                "queues"
            };
            return Self(format!("{error}; see `braidway {noun} list`"));
        }
        let remedy = match refusal.and_then(|refusal| refusal.code()).as_deref() {
            _ if matches!(error, Error::Database(DatabaseError::Open { .. })) => "",
            // No privilege, a read-only transaction, and a read-only SQLite file.
            Some("42501" | "25006" | "8") => "; connect with the right to do this",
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
