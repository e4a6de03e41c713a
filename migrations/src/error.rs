//! Why a database could not be migrated, or is not ready for use.

use crate::Migration;

/// Why a database could not be migrated, or is not ready for use.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MigrateError {
    /// The name cannot be that of a [`Schema`](crate::Schema).
    #[error("{name:?} cannot name a schema; choose a name that {rule}")]
    InvalidSchema {
        /// The name that was refused.
        name: String,
        /// The rule that it breaks.
        rule: &'static str,
    },

    /// The database lacks one or more migrations.
    #[error("the database lacks {first}; migrate it before use")]
    Missing {
        /// The first of them.
        first: Migration,
    },

    /// A later release of Braidway has migrated the database.
    #[error(
        "the database has version {found} of Braidway's tables, but this program knows only \
         {known}; upgrade it to the release of Braidway that migrated the database"
    )]
    Newer {
        /// The newest version in the database.
        found: i64,
        /// The newest version in this release.
        known: i64,
    },

    /// The database did not say which migrations it has.
    #[error("cannot read the database's migration history")]
    History(#[source] sqlx::Error),

    /// The lock that migrators share could not be had.
    #[error("cannot lock the database to migrate it")]
    Lock(#[source] sqlx::Error),

    /// A migration failed. Those before it remain, and running again starts from this one.
    #[error("cannot apply {migration}")]
    Apply {
        /// The migration that failed.
        migration: Migration,
        /// The database's reason.
        source: sqlx::Error,
    },
}
