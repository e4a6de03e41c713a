//! A new database and a new runtime for every run, so that none inherits anything from another.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use sqlx::{Connection, Executor, PgConnection};
use tokio::runtime::Runtime;

/// A database in the cluster that `scripts/bench` started.
#[derive(Debug)]
pub struct Postgres {
    /// Where the contender connects.
    pub url: String,
    /// For setting up and checking.
    pub connection: PgConnection,
}

impl Postgres {
    /// Runs a contender on an empty database, and then removes that.
    pub fn run<T>(contender: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Scratch::create()?.run(contender)
    }

    /// Gathers statistics and writes out what setting up has left. Call it just before timing.
    pub async fn settle(&mut self) -> Result<()> {
        self.connection.execute("ANALYZE").await?;
        self.connection.execute("CHECKPOINT").await?;
        Ok(())
    }
}

/// A database that lasts until this is dropped, for contents that take too long to make each time.
#[derive(Debug)]
pub struct Scratch {
    cluster: String,
    name: String,
}

impl Scratch {
    /// Creates it empty.
    pub fn create() -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let cluster = std::env::var("BRAIDWAY_TEST_POSTGRES");
        let cluster = cluster.context("no PostgreSQL was started; use scripts/bench")?;
        let name = format!(
            "bench_{}_{}",
            std::process::id(),
            CREATED.fetch_add(1, Relaxed)
        );
        Runtime::new()?.block_on(async {
            let mut admin = PgConnection::connect(&cluster).await?;
            let durable = "SELECT bool_and(setting = 'on') FROM pg_settings
                WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes')";
            let durable: bool = sqlx::query_scalar(durable).fetch_one(&mut admin).await?;
            ensure!(durable, "PostgreSQL is not durable; use scripts/bench");
            let create = format!("CREATE DATABASE {name}");
            admin.execute(sqlx::AssertSqlSafe(create)).await?;
            Ok(Self { cluster, name })
        })
    }

    /// Runs a contender on a new runtime.
    pub fn run<T>(&self, contender: impl AsyncFnOnce(&mut Postgres) -> Result<T>) -> Result<T> {
        let (server, _) = (self.cluster.rsplit_once('/')).context("no database in the URL")?;
        let url = format!("{server}/{}", self.name);
        Runtime::new()?.block_on(async {
            let connection = PgConnection::connect(&url).await?;
            contender(&mut Postgres { url, connection }).await
        })
    }

    fn remove(&self) -> Result<()> {
        Runtime::new()?.block_on(async {
            let mut admin = PgConnection::connect(&self.cluster).await?;
            let remove = format!("DROP DATABASE {} WITH (FORCE)", self.name);
            admin.execute(sqlx::AssertSqlSafe(remove)).await?;
            Ok(())
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("database {} was not removed: {error:#}", self.name);
        }
    }
}
