//! A staging table's refusals, in the words that the table itself would use.
//!
//! Otherwise a reject's reason would name a table that the user never made, and differ by run.

use std::borrow::Cow;
use std::error::Error as StdError;

use sqlx::error::{DatabaseError, ErrorKind};

use crate::Error;

pub(super) fn rename(error: Error, staging: &str, table: &str) -> Error {
    // Any other failure is about the staging table itself, such as that it is gone.
    if !Error::is_refusal(&error) {
        return error;
    }
    let Error::Database(sqlx::Error::Database(answer)) = error else {
        return error;
    };
    let message = answer.message().replace(staging, table);
    sqlx::Error::Database(Box::new(Renamed { message, answer })).into()
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Renamed {
    message: String,
    answer: Box<dyn DatabaseError>,
}

impl DatabaseError for Renamed {
    fn message(&self) -> &str {
        &self.message
    }

    fn code(&self) -> Option<Cow<'_, str>> {
        self.answer.code()
    }

    fn kind(&self) -> ErrorKind {
        self.answer.kind()
    }

    // Downcasts go through these three, and so find the driver's own error.
    fn as_error(&self) -> &(dyn StdError + Send + Sync + 'static) {
        self.answer.as_error()
    }

    fn as_error_mut(&mut self) -> &mut (dyn StdError + Send + Sync + 'static) {
        self.answer.as_error_mut()
    }

    fn into_error(self: Box<Self>) -> Box<dyn StdError + Send + Sync + 'static> {
        self.answer.into_error()
    }
}
