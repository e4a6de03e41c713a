//! Throwaway databases, so that one suite of tests runs on both SQLite and PostgreSQL.
//!
//! `scripts/test` starts a PostgreSQL cluster and names it in [`POSTGRES_VARIABLE`]. Tests that
//! need it are `#[ignore]`d, so that plain `cargo test` lists them as left out. So are those
//! that need its MinIO server, in which a [`TestBucket`] is made.

mod bucket;
mod clock;
mod pooler;
mod proxy;
mod python;

pub mod fuzz;

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqliteConnection};
use tempfile::TempDir;

pub use bucket::TestBucket;
pub use clock::{FAKETIME_VARIABLE, SkewedClock};
pub use pooler::Pooler;
pub use proxy::{Fault, Moment, Proxy, Target};
pub use python::python;

/// The environment variable that holds the URL of the throwaway PostgreSQL cluster.
pub const POSTGRES_VARIABLE: &str = "BRAIDWAY_TEST_POSTGRES";

/// Far above what any test needs; it only turns a hang into a failure.
const HANG_LIMIT: Duration = Duration::from_secs(300);

/// An empty database that belongs to one test.
#[derive(Debug)]
pub struct TestDatabase {
    url: String,
    folder: TempDir,
}

/// A role in the throwaway cluster.
#[derive(Debug)]
pub struct Role {
    /// Its name, which needs no quotes.
    pub name: String,
    /// What it logs in with.
    pub password: String,
    /// The test's database, as this role.
    pub url: String,
}

impl TestDatabase {
    /// An SQLite file that does not exist yet.
    pub async fn sqlite() -> Self {
        let folder = TempDir::new().expect("create a temporary folder");
        let url = format!("sqlite://{}", folder.path().join("test.db").display());
        Self { url, folder }
    }

    /// A new PostgreSQL schema, which the URL makes the current one.
    pub async fn postgres() -> Self {
        let cluster = std::env::var(POSTGRES_VARIABLE)
            .unwrap_or_else(|_| panic!("{POSTGRES_VARIABLE} is not set; run scripts/test"));
        let schema = format!("test_{:016x}", fastrand::u64(..));
        let mut connection = PgConnection::connect(&cluster).await.expect("connect");
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE SCHEMA {schema}")))
            .execute(&mut connection)
            .await
            .expect("create a schema");
        connection.close().await.expect("disconnect");
        Self {
            url: format!("{cluster}?options=-csearch_path%3D{schema}"),
            folder: TempDir::new().expect("create a temporary folder"),
        }
    }

    /// Where to connect.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Creates a PostgreSQL role that can log in, with attributes such as `SUPERUSER`.
    pub async fn role(&self, attributes: &str) -> Role {
        let [name, password] =
            ["role", "secret"].map(|it| format!("{it}_{:016x}", fastrand::u64(..)));
        let create = format!("CREATE ROLE {name} LOGIN {attributes} PASSWORD '{password}'");
        self.sql(&create).await;
        let url = format!("{}&user={name}&password={password}", self.url);
        Role {
            name,
            password,
            url,
        }
    }

    /// Whether this is PostgreSQL.
    pub fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    /// A folder for the test's own files, removed with the database.
    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    /// Runs statements on a connection of their own, and returns their rows as text, with `|`
    /// between the columns.
    pub async fn try_sql(&self, sql: &str) -> sqlx::Result<Vec<String>> {
        macro_rules! on {
            ($connection:ty) => {{
                let mut connection = <$connection>::connect(&self.url).await?;
                let rows = sqlx::raw_sql(AssertSqlSafe(sql))
                    .fetch_all(&mut connection)
                    .await;
                connection.close().await?;
                let mut lines = Vec::new();
                for row in rows? {
                    let cell = |column| row.try_get_unchecked::<Option<&str>, _>(column);
                    let cells = (0..row.len()).map(|column| Ok(cell(column)?.unwrap_or("NULL")));
                    lines.push(cells.collect::<sqlx::Result<Vec<_>>>()?.join("|"));
                }
                Ok(lines)
            }};
        }
        if self.is_postgres() {
            on!(PgConnection)
        } else {
            on!(SqliteConnection)
        }
    }

    /// [`Self::try_sql`] for statements that must succeed.
    pub async fn sql(&self, sql: &str) -> Vec<String> {
        let rows = self.try_sql(sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Waits until a query gives these rows. A database has no event to wait on, so this polls.
    pub async fn until(&self, sql: &str, rows: &[&str]) {
        while self.sql(sql).await != rows {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Runs `test` on a runtime of its own, and fails it if it hangs.
pub fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("start tokio");
    runtime.block_on(async {
        let finished = tokio::time::timeout(HANG_LIMIT, test).await;
        finished.expect("the test hung");
    });
}

/// Turns each `async fn name(database: &TestDatabase)` into the tests `name::sqlite` and
/// `name::postgres`.
#[macro_export]
macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                $crate::run(async { super::$name(&$crate::TestDatabase::sqlite().await).await });
            }

            #[test]
            #[ignore = "needs PostgreSQL; run scripts/test"]
            fn postgres() {
                $crate::run(async { super::$name(&$crate::TestDatabase::postgres().await).await });
            }
        }
    )+};
}

/// Turns each `async fn name(database: &TestDatabase)` into the test `name::postgres`.
#[macro_export]
macro_rules! on_postgres {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs PostgreSQL; run scripts/test"]
            fn postgres() {
                $crate::run(async { super::$name(&$crate::TestDatabase::postgres().await).await });
            }
        }
    )+};
}
