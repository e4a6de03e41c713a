//! Where a database is reached, and which one it is. Neither names a role or holds a secret.

#[cfg(feature = "postgres")]
use sqlx::postgres::PgConnectOptions;
#[cfg(feature = "sqlite")]
use sqlx::sqlite::SqliteConnectOptions;

use super::database::Given;
use super::pool::Pool;
#[cfg(feature = "postgres")]
use super::postgres;
use crate::{Database, Error, Store};

impl Database {
    /// Where it is reached, unless its URL is one that cannot be opened.
    #[doc(hidden)]
    pub fn address(&self) -> Option<String> {
        match &self.given {
            #[cfg(feature = "postgres")]
            Given::Postgres(pool) => Some(of_server(&pool.connect_options())),
            #[cfg(feature = "sqlite")]
            Given::Sqlite(options) => Some(of_file(options)),
            Given::Url(url) => match url.split_once(':')?.0 {
                #[cfg(feature = "postgres")]
                "postgres" | "postgresql" => Some(of_server(&postgres::url::options(url).ok()?)),
                #[cfg(feature = "sqlite")]
                "sqlite" => Some(of_file(&url.parse().ok()?)),
                _ => None,
            },
        }
    }

    pub(super) fn is_missing_file(&self) -> bool {
        let is_file = match &self.given {
            #[cfg(feature = "postgres")]
            Given::Postgres(_) => false,
            #[cfg(feature = "sqlite")]
            Given::Sqlite(_) => true,
            Given::Url(url) => url.starts_with("sqlite:"),
        };
        let file = self.address().filter(|_| is_file);
        file.is_some_and(|file| matches!(std::fs::exists(file), Ok(false)))
    }
}

impl Store {
    /// Where it was reached when it was opened.
    pub fn address(&self) -> String {
        match self.model() {
            #[cfg(feature = "postgres")]
            Pool::Postgres(pool) => of_server(&pool.pool.connect_options()),
            #[cfg(feature = "sqlite")]
            Pool::Sqlite(pool) => of_file(&pool.options),
        }
    }

    /// Its file, if it is SQLite's.
    pub fn file(&self) -> Option<&std::path::Path> {
        match self.model() {
            #[cfg(feature = "postgres")]
            Pool::Postgres(_) => None,
            #[cfg(feature = "sqlite")]
            Pool::Sqlite(pool) => Some(&pool.file),
        }
    }

    /// What tells it from other databases. It is stored, so it must stay the same from release to
    /// release.
    ///
    /// On PostgreSQL that is the cluster, which standbys share, the database and the current schema.
    /// A role that may not ask for the cluster gives the address in its place. On SQLite it is the
    /// file's real path.
    pub async fn identity(&self) -> Result<String, Error> {
        match self.model() {
            #[cfg(feature = "postgres")]
            Pool::Postgres(pool) => {
                let sql = "SELECT concat(oid, '/', current_schema()) FROM pg_database
                           WHERE datname = current_database()";
                let mut session = self.session(super::Access::Read).await?;
                let (within,): (String,) = session.query(sql).fetch().await?.remove(0);
                let cluster = pool.cluster().map(|cluster| cluster.to_string());
                let cluster = cluster.unwrap_or_else(|| self.address());
                Ok(format!("{cluster}/{within}"))
            }
            #[cfg(feature = "sqlite")]
            Pool::Sqlite(pool) => Ok(pool.file.display().to_string()),
        }
    }
}

/// Of the server's options, which may be secret, it shows only those that choose the tables.
#[cfg(feature = "postgres")]
fn of_server(options: &PgConnectOptions) -> String {
    let socket = options.get_socket().map(|it| it.display().to_string());
    let host = socket.as_deref().unwrap_or(options.get_host());
    let database = options.get_database().unwrap_or(options.get_username());
    let settings = options.get_options().unwrap_or_default().split_whitespace();
    let path = settings.rev().find_map(|it| it.split_once("search_path="));
    let path = path.map_or_else(String::new, |(_, path)| format!(" ({path})"));
    format!("{host}:{}/{database}{path}", options.get_port())
}

#[cfg(feature = "sqlite")]
fn of_file(options: &SqliteConnectOptions) -> String {
    let file = options.get_filename();
    let whole = std::path::absolute(file);
    whole.as_deref().unwrap_or(file).display().to_string()
}
