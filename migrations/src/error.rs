//! Why a database could not be migrated, or is not ready for use.

use crate::{Direction, Line, Migration};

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
    #[error(
        "the database lacks {first}; migrate it with `braidway::migrate`, or open the engine with \
         `Migrations::Apply`"
    )]
    Missing {
        /// The first of them.
        first: Migration,
    },

    /// The target of a [`Plan`](crate::Plan) does not exist.
    #[error("{line}'s tables have no version {version}; choose one from 0 to {}", .line.newest())]
    UnknownTarget {
        /// The line that was asked for.
        line: Line,
        /// The version that it lacks.
        version: i64,
    },

    /// A later release has migrated the database.
    #[error(
        "the database has version {found} of {line}'s tables, but this program knows only \
         {known}; upgrade it, or revert that version with the release of {line} that applied it"
    )]
    Newer {
        /// The line that is ahead.
        line: Line,
        /// The newest version in the database.
        found: i64,
        /// The newest version in this release.
        known: i64,
    },

    /// The database did not say which migrations it has.
    #[error("cannot read the database's migration history")]
    History(#[source] sqlx::Error),

    /// The rows that a plan would remove could not be counted.
    #[error("cannot count the rows of {table}")]
    Count {
        /// The table.
        table: &'static str,
        /// The database's reason.
        source: sqlx::Error,
    },

    /// The lock that migrators share could not be had.
    #[error("cannot lock the database to migrate it")]
    Lock(#[source] sqlx::Error),

    /// A migration failed. Those before it remain, and running again starts from this one.
    #[error("cannot migrate {direction} through {migration}")]
    Apply {
        /// The migration that failed.
        migration: Migration,
        /// Whether it was being applied or reverted.
        direction: Direction,
        /// The database's reason.
        source: sqlx::Error,
    },
}
