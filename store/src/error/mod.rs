//! Why a call failed, and whether to try it again.

mod class;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::io;
use std::path::PathBuf;

use braidway_migrations::MigrateError;
use sqlx::error::DatabaseError;

pub(crate) use self::class::Class;

pub(crate) const URL_FORMS: &str = "write `sqlite://FILE` or `postgres://USER@HOST/DATABASE`";

/// Why a database call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL names no database that this build can open. The URL is not repeated, since it may
    /// hold a password.
    #[error("the database URL {problem}")]
    Url {
        /// What is wrong with it, and what to do.
        problem: String,
    },
    /// The first connection failed.
    #[error("cannot open {database}: {}; {}", describe(.cause), remedy(.cause))]
    Open {
        /// The database, without credentials.
        database: String,
        /// What the driver reported.
        cause: sqlx::Error,
    },
    /// A transaction pooler is in the path, and does not carry prepared statements.
    #[error(
        "prepared statements do not survive the connection pooler; use PgBouncer 1.21 or newer \
         with `max_prepared_statements` above 0, and leave sqlx's statement cache on"
    )]
    PoolerCannotPrepare,
    /// A transaction pooler is in the path, and so no notification would arrive.
    #[error(
        "notifications cannot be heard through a transaction pooler; \
         build the engine with `poll_only`, or connect to PostgreSQL directly"
    )]
    PoolerCannotListen,
    /// The SQLite database has no file.
    #[error("an in-memory SQLite database keeps nothing and cannot be shared; give a file's path")]
    InMemory,
    /// A schema was named for an SQLite database.
    #[error("SQLite has no schemas; leave out the schema `{schema}`, or use a file of its own")]
    NoSchemas {
        /// The name.
        schema: String,
    },
    /// The schema could not be checked or brought up to date.
    #[error("{}", crate::explain(.0))]
    Migrate(Box<MigrateError>),
    /// A statement failed.
    #[error("{}", describe(.0))]
    Database(sqlx::Error),
    /// A read was given up, here and in the database.
    #[error(
        "the database did not answer within {limit:?}; if this was a search of jobs, narrow it by \
         state, queue or kind, since tags have no index"
    )]
    TimedOut {
        /// The time that it had.
        limit: std::time::Duration,
    },
    /// A [watched](crate::Store::watched) call was given up.
    #[error("a call of the database made no progress for 30 s, so its connection was closed")]
    Stalled {
        /// Whether the server could be reached, and had no statement of the call's.
        was_idle: bool,
    },
    /// The calling task holds SQLite's one writer, so waiting for it would never end.
    #[error(
        "this task already has a transaction open, and SQLite has one writer; \
         do the write in that transaction, or end it first"
    )]
    OwnTransaction,
    /// A transaction on one kind of database was offered to a store on the other.
    #[error("the transaction is on another kind of database than the engine")]
    ForeignTransaction,
    /// A call was asked to join a connection on which sqlx has begun no transaction.
    #[error("the connection has no transaction to join; open one with sqlx's `begin`")]
    NoTransaction,
    /// The key of an upsert names a column that the rows do not fill.
    #[error("the key's column `{column}` is not a field of the rows; add it, or change the key")]
    KeyNotInRow {
        /// The name.
        column: String,
    },
    /// The column by which an upsert knows the newer row is one that the rows do not fill.
    #[error(
        "`if_newer` names `{column}`, which is not a field of the rows; add it, or name another"
    )]
    VersionNotInRow {
        /// The name.
        column: String,
    },
    /// A run's rows cannot take the place of a table's. It keeps those that it had.
    #[error("table {table} cannot be replaced: {problem}")]
    Irreplaceable {
        /// The table, in quotes.
        table: String,
        /// Why not, and what to do.
        problem: String,
    },
    /// A table cannot be made with the columns that were given.
    #[error("table {table:?} cannot be created: {problem}")]
    NotCreated {
        /// Its name.
        table: String,
        /// Why not, and what to do.
        problem: String,
    },
    /// A table's columns cannot be given wider types. It is as it was.
    #[error("table {table:?} cannot be widened: {problem}")]
    NotWidened {
        /// Its name.
        table: String,
        /// Why not, and what to do.
        problem: String,
    },
    /// A deferred foreign key is broken, which SQLite itself reports only at the commit.
    #[error("a deferred FOREIGN KEY constraint failed")]
    DanglingReference,
    /// A replacement is not the database that is open.
    #[error(
        "the replacement is {difference}; only the way to connect can change while an engine is open"
    )]
    OtherDatabase {
        /// How it differs.
        difference: String,
    },
    /// A replacement was offered after the close, so nothing would ever close it.
    #[error("the engine is closed, so its pool cannot be replaced; open a new engine")]
    Closed,
    /// No connection was lent: too many are asked for at once, or the store is closed.
    #[error("no database connection was lent: {0}")]
    Admission(#[from] braidway_admission::Error),
    /// A scratch file could not be made or removed.
    #[error("cannot keep a scratch file in {}: {cause}; the folder must be writable", .path.display())]
    Scratch {
        /// The folder.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
    /// The file that proves a process alive could not be made.
    #[error("cannot lock {}: {cause}; its folder must be writable", .path.display())]
    LockFile {
        /// The file.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
}

impl From<MigrateError> for Error {
    fn from(cause: MigrateError) -> Self {
        Self::Migrate(Box::new(cause))
    }
}

impl From<sqlx::Error> for Error {
    fn from(cause: sqlx::Error) -> Self {
        Self::Database(cause)
    }
}

impl Error {
    /// What the driver reported, if it was a statement or a connection that failed.
    pub fn driver_error(&self) -> Option<&sqlx::Error> {
        match self {
            Self::Open { cause, .. } | Self::Database(cause) => Some(cause),
            Self::Migrate(cause) => std::error::Error::source(cause)?.downcast_ref(),
            _ => None,
        }
    }

    /// Whether PostgreSQL gave up waiting for a lock.
    pub fn is_locked(&self) -> bool {
        let refusal = self.driver_error().and_then(sqlx::Error::as_database_error);
        refusal.is_some_and(|refusal| refusal.code().as_deref() == Some("55P03"))
    }

    pub(crate) fn is_read_only(&self) -> bool {
        let refusal = self.driver_error().and_then(sqlx::Error::as_database_error);
        refusal.is_some_and(|refusal| refusal.code().as_deref() == Some("25006"))
    }

    /// Whether `error`, or a cause of it, is a database failure that may pass by itself: an outage,
    /// a deadlock, a serialisation failure, a busy or read-only database, a full disk, a refused
    /// login or an [overload](Self::is_overload). Such a failure says nothing about the data, and
    /// the whole transaction can be tried again.
    pub fn is_transient(error: &(dyn std::error::Error + 'static)) -> bool {
        let mut chain = std::iter::successors(Some(error), |error| error.source());
        chain.any(|error| matches!(error.downcast_ref(), Some(Self::Stalled { .. })))
            || driver_errors(error).any(passes)
            || Self::is_overload(error)
    }

    /// Whether `error`, or a cause of it, is an admission runtime refusing work for lack of room.
    pub fn is_overload(error: &(dyn std::error::Error + 'static)) -> bool {
        let chain = std::iter::successors(Some(error), |error| error.source());
        let mut refusals = chain.filter_map(|error| error.downcast_ref());
        refusals.any(braidway_admission::Error::is_overload)
    }

    /// Whether another connection had SQLite's write lock, so that nothing was written.
    pub(crate) fn is_busy(&self) -> bool {
        #[cfg(feature = "sqlite")]
        if let Self::Database(sqlx::Error::Database(answer)) = self {
            return sqlite::is_busy(&**answer);
        }
        false
    }

    /// Whether `error`, or a cause of it, is the database refusing the data it was given: a broken
    /// constraint, a value that does not fit its column, or the objection of a trigger or a policy.
    /// Other rows may succeed. An outage, a missing table or column and a lack of privilege are not
    /// refusals.
    pub fn is_refusal(error: &(dyn std::error::Error + 'static)) -> bool {
        let mut answers = driver_errors(error).filter_map(sqlx::Error::as_database_error);
        answers.any(|answer| classify(answer) == Class::Refusal)
    }
}

/// The driver's errors among `error` and its causes.
fn driver_errors<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a sqlx::Error> {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.filter_map(|error| match error.downcast_ref() {
        Some(Error::Database(cause)) => Some(cause),
        _ => error.downcast_ref(),
    })
}

fn passes(error: &sqlx::Error) -> bool {
    match error {
        // A connection that breaks during a handshake, or in mid-message, gives one of the last two.
        sqlx::Error::Io(_)
        | sqlx::Error::PoolTimedOut
        | sqlx::Error::WorkerCrashed
        | sqlx::Error::Tls(_)
        | sqlx::Error::Protocol(_) => true,
        sqlx::Error::Database(answer) => classify(&**answer) == Class::Outage,
        _ => false,
    }
}

/// What to do about a first connection that failed.
fn remedy(error: &sqlx::Error) -> &'static str {
    match error {
        // The application may have enabled TLS in sqlx itself, so our features do not tell.
        sqlx::Error::Tls(cause) if cause.to_string().contains("built without TLS") => {
            "enable braidway's feature `rustls` or `native-tls`"
        }
        sqlx::Error::Database(cause)
            if cause.message().contains("unsupported startup parameter") =>
        {
            "the pooler refuses it, so leave it out of the connection's options, \
             and name a schema with `schema`"
        }
        _ => "check the database URL",
    }
}

/// The driver's message without its preamble.
fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        sqlx::Error::PoolTimedOut => {
            "no connection came free in time: the database is unreachable or busy".to_owned()
        }
        other => other.to_string(),
    }
}

/// The error for a URL that the driver cannot read.
pub(crate) fn malformed_url(error: sqlx::Error) -> Error {
    let problem = match error {
        sqlx::Error::Configuration(cause) => format!("is malformed ({cause}); {URL_FORMS}"),
        other => format!("is malformed ({other}); {URL_FORMS}"),
    };
    Error::Url { problem }
}

fn classify(answer: &(dyn DatabaseError + 'static)) -> Class {
    #[cfg(feature = "postgres")]
    if let Some(class) = postgres::class(answer) {
        return class;
    }
    #[cfg(feature = "sqlite")]
    if let Some(class) = sqlite::class(answer) {
        return class;
    }
    Class::Fault
}
