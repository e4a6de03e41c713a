//! What the rows need of either database, to set up and to check.

use anyhow::Result;
use braidway_benches::postgres::Postgres;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, Connection, Executor, SqliteConnection};

pub(crate) trait Database: Sized {
    /// Runs a contender on an empty database, and then removes that.
    fn run<T>(contender: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T>;

    fn url(&self) -> &str;

    /// The one value that a query gives.
    async fn number(&mut self, query: &str) -> Result<u64>;

    /// Puts the jobs numbered from 1 to `jobs` into an empty `river_job`.
    async fn fill(&mut self, jobs: u64) -> Result<()>;

    /// Gathers statistics and writes out what setting up has left. Call it just before timing.
    async fn settle(&mut self) -> Result<()>;
}

impl Database for Postgres {
    fn run<T>(contender: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Postgres::run(contender)
    }

    fn url(&self) -> &str {
        &self.url
    }

    async fn number(&mut self, query: &str) -> Result<u64> {
        let query = sqlx::query_scalar::<_, i64>(AssertSqlSafe(query));
        Ok(query.fetch_one(&mut self.connection).await?.try_into()?)
    }

    async fn fill(&mut self, jobs: u64) -> Result<()> {
        load(self, &insertion(jobs, "'default'", "")).await
    }

    async fn settle(&mut self) -> Result<()> {
        Postgres::settle(self).await
    }
}

/// Inserts jobs into PostgreSQL. `queue` and `more_args` are expressions of the job's number, `n`.
pub(crate) fn insertion(jobs: u64, queue: &str, more_args: &str) -> String {
    format!(
        "INSERT INTO river_job (kind, queue, args, max_attempts)
         SELECT 'no_op', {queue}, jsonb_build_object('number', n {more_args}), 25
         FROM generate_series(1, {jobs}) n"
    )
}

/// Runs an insertion into an empty `river_job`, and builds the indexes afterwards, which is several
/// times quicker. They end up defined as they were.
pub(crate) async fn load(database: &mut Postgres, insertion: &str) -> Result<()> {
    let indexes = "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
        WHERE indrelid = 'river_job'::regclass AND NOT indisprimary ORDER BY indexrelid";
    let connection = &mut database.connection;
    let indexes: Vec<(String, String)> =
        sqlx::query_as(indexes).fetch_all(&mut *connection).await?;
    let (names, definitions): (Vec<_>, Vec<_>) = indexes.into_iter().unzip();
    let (names, definitions) = (names.join(", "), definitions.join("; "));
    let script = format!(
        "SET maintenance_work_mem = '256MB'; DROP INDEX {names}; {insertion}; {definitions}"
    );
    connection.execute(AssertSqlSafe(script)).await?;
    Ok(())
}

/// A file under `target/bench`, since the usual temporary folder is often in memory.
pub(crate) struct Sqlite {
    url: String,
    connection: SqliteConnection,
}

impl Sqlite {
    /// As durable as Braidway is by default.
    pub(crate) fn options(url: &str) -> Result<SqliteConnectOptions> {
        Ok((url.parse::<SqliteConnectOptions>()?)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(crate::backlog::HANG_LIMIT))
    }
}

impl Database for Sqlite {
    fn run<T>(contender: impl AsyncFnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let folder = tempfile::tempdir_in(braidway_benches::folder()?)?;
        let url = format!("sqlite://{}", folder.path().join("jobs.db").display());
        tokio::runtime::Runtime::new()?.block_on(async {
            let connection = SqliteConnection::connect_with(&Self::options(&url)?).await?;
            contender(&mut Self { url, connection }).await
        })
    }

    fn url(&self) -> &str {
        &self.url
    }

    async fn number(&mut self, query: &str) -> Result<u64> {
        let query = sqlx::query_scalar::<_, i64>(AssertSqlSafe(query));
        Ok(query.fetch_one(&mut self.connection).await?.try_into()?)
    }

    async fn fill(&mut self, jobs: u64) -> Result<()> {
        let insert = sqlx::query(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT $1)
             INSERT INTO river_job (kind, args, max_attempts, scheduled_at)
             SELECT 'no_op', jsonb_object('number', n), 25, datetime('now', 'subsec') FROM numbers",
        );
        insert
            .bind(jobs as i64)
            .execute(&mut self.connection)
            .await?;
        Ok(())
    }

    /// Nothing gathers SQLite's statistics in real use, so nothing does here.
    async fn settle(&mut self) -> Result<()> {
        // A checkpoint that has to read the schema first waits for its own read.
        let checkpoint = "SELECT 1 FROM river_job LIMIT 0; PRAGMA wal_checkpoint(TRUNCATE)";
        self.connection.execute(checkpoint).await?;
        Ok(())
    }
}
