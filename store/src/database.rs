//! What names a database, and opening what it names.

use std::fmt;

#[cfg(feature = "sqlite")]
use sqlx::sqlite::SqliteConnectOptions;

use crate::Error;
#[cfg(feature = "postgres")]
use crate::postgres;
#[cfg(feature = "sqlite")]
use crate::sqlite;
use crate::store::Pools;

const FORMS: &str = "write `sqlite://FILE` or `postgres://USER@HOST/DATABASE`";

/// A database to open: a URL, the `&Path` of an SQLite file, or the application's own sqlx pool.
///
/// An SQLite file is created if it is missing, and put in WAL mode. On PostgreSQL, the tables are
/// in the connection's current schema unless [another](Self::schema) is named. A pool is never closed.
///
/// A PostgreSQL URL is refused if it, or a `PG*` variable, asks for security that its connections
/// would not have. A pool connects as the application has set it up.
#[derive(Clone)]
pub struct Database {
    given: Given,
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
enum Given {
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

/// Why a database is opened.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Use,
    /// It may yet be refused, so opening must leave no trace.
    Replacement,
}

impl Pools {
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(crate) async fn open(database: Database, purpose: Purpose) -> Result<Self, Error> {
        let Database { given, schema } = database;
        Ok(match given {
            #[cfg(feature = "postgres")]
            Given::Postgres(pool) => Pools::Postgres(postgres::Pools::adopt(pool, schema).await?),
            #[cfg(feature = "sqlite")]
            Given::Sqlite(options) => {
                Pools::Sqlite(sqlite::Pools::open(&options, schema, purpose).await?)
            }
            Given::Url(url) => match url.split_once(':').map(|(scheme, _)| scheme) {
                #[cfg(feature = "postgres")]
                Some("postgres" | "postgresql") => {
                    let options = postgres::url::options(&url)?;
                    Pools::Postgres(postgres::Pools::open(options, schema).await?)
                }
                #[cfg(feature = "sqlite")]
                Some("sqlite") => {
                    let options: SqliteConnectOptions = url.parse().map_err(malformed)?;
                    let options = options.create_if_missing(true);
                    Pools::Sqlite(sqlite::Pools::open(&options, schema, purpose).await?)
                }
                _ => {
                    let problem = format!("names no database that this build supports; {FORMS}");
                    return Err(Error::Url { problem });
                }
            },
        })
    }
}

/// The error for a URL that the driver cannot read.
pub(crate) fn malformed(error: sqlx::Error) -> Error {
    let problem = match error {
        sqlx::Error::Configuration(cause) => format!("is malformed ({cause}); {FORMS}"),
        other => format!("is malformed ({other}); {FORMS}"),
    };
    Error::Url { problem }
}
