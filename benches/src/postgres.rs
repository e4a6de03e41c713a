//! A new database and a new runtime for every run, so that none inherits anything from another.

use anyhow::{Context, Result, ensure};
use sqlx::{Connection, Executor, PgConnection};

/// An empty database in the cluster that `scripts/bench` started.
#[derive(Debug)]
pub struct Postgres {
    /// Where the contender connects.
    pub url: String,
    /// For setting up and checking.
    pub connection: PgConnection,
}

impl Postgres {
    /// Runs a contender, and then removes its database.
    pub fn run(contender: impl AsyncFnOnce(&mut Self) -> Result<f64>) -> Result<f64> {
        let cluster = std::env::var("BRAIDWAY_TEST_POSTGRES");
        let cluster = cluster.context("no PostgreSQL was started; use scripts/bench")?;
        let (server, _) = cluster.rsplit_once('/').context("no database in the URL")?;
        let name = format!("bench_{}", std::process::id());
        let url = format!("{server}/{name}");

        tokio::runtime::Runtime::new()?.block_on(async {
            let mut admin = PgConnection::connect(&cluster).await?;
            let durable = "SELECT bool_and(setting = 'on') FROM pg_settings
                WHERE name IN ('fsync', 'synchronous_commit', 'full_page_writes')";
            let durable: bool = sqlx::query_scalar(durable).fetch_one(&mut admin).await?;
            ensure!(durable, "PostgreSQL is not durable; use scripts/bench");

            let create = format!("CREATE DATABASE {name}");
            admin.execute(sqlx::AssertSqlSafe(create)).await?;
            let connection = PgConnection::connect(&url).await?;
            let figure = contender(&mut Self { url, connection }).await;
            let remove = format!("DROP DATABASE {name} WITH (FORCE)");
            admin.execute(sqlx::AssertSqlSafe(remove)).await?;
            figure
        })
    }

    /// Gathers statistics and writes out what setting up has left. Call it just before timing.
    pub async fn settle(&mut self) -> Result<()> {
        self.connection.execute("ANALYZE").await?;
        self.connection.execute("CHECKPOINT").await?;
        Ok(())
    }
}
