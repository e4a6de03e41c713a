//! What names a database.

use std::fmt;

#[cfg(feature = "sqlite")]
use sqlx::sqlite::SqliteConnectOptions;

/// A database to open: a URL, the `&Path` of an SQLite file, or the application's own sqlx pool.
///
/// An SQLite file is created if it is missing, and put in WAL mode. On PostgreSQL, the tables are
/// in the connection's current schema unless [another](Self::schema) is named. A pool is never closed.
///
/// A database that a `Keyset` reads is left as it is.
///
/// A PostgreSQL URL is refused if it, or a `PG*` variable, asks for security that its connections
/// would not have. A pool connects as the application has set it up.
#[derive(Clone)]
pub struct Database {
    pub(super) given: Given,
    pub(crate) schema: Option<String>,
}

impl Database {
    fn new(given: Given) -> Self {
        let schema = None;
        Self { given, schema }
    }

    /// Names the PostgreSQL schema of River's tables and Braidway's: 1 to 46 bytes, taken literally.
    /// Migrating creates it. Connections are not changed, so the application's own tables are found
    /// as before.
    ///
    /// SQLite has no schemas, and opening it with one fails.
    #[must_use]
    pub fn schema(mut self, name: impl Into<String>) -> Self {
        self.schema = Some(name.into());
        self
    }
}

#[derive(Clone)]
pub(super) enum Given {
    Url(String),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
    #[cfg(feature = "sqlite")]
    Sqlite(Box<SqliteConnectOptions>),
}

impl From<String> for Database {
    fn from(url: String) -> Self {
        Self::new(Given::Url(url))
    }
}

impl From<&String> for Database {
    fn from(url: &String) -> Self {
        url.clone().into()
    }
}

impl From<&str> for Database {
    fn from(url: &str) -> Self {
        url.to_owned().into()
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Database {
    fn from(pool: sqlx::PgPool) -> Self {
        Self::new(Given::Postgres(pool))
    }
}

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for Database {
    fn from(pool: sqlx::SqlitePool) -> Self {
        Self::new(Given::Sqlite(Box::new((*pool.connect_options()).clone())))
    }
}

#[cfg(feature = "sqlite")]
impl From<&std::path::Path> for Database {
    fn from(file: &std::path::Path) -> Self {
        let options = SqliteConnectOptions::new().filename(file);
        Self::new(Given::Sqlite(Box::new(options.create_if_missing(true))))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A URL may hold a password.
        f.debug_struct("Database").finish_non_exhaustive()
    }
}
