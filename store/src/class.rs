//! What a database's error says about trying again. Each database has one table of these.

use sqlx::error::DatabaseError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// It may pass by itself, and says nothing about the data.
    Outage,
    /// It is due to the data, and other rows may succeed.
    Refusal,
    /// Somebody has to put something right.
    Fault,
}

impl Class {
    pub(crate) fn of(answer: &(dyn DatabaseError + 'static)) -> Self {
        #[cfg(feature = "postgres")]
        if let Some(class) = crate::postgres::class(answer) {
            return class;
        }
        #[cfg(feature = "sqlite")]
        if let Some(class) = crate::sqlite::class(answer) {
            return class;
        }
        Self::Fault
    }
}
