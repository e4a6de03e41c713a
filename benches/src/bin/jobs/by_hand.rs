//! The least SQL that does a row's work on River's tables, as durably as the queues do it.
//!
//! It is no job queue. It knows that there is one kind, queue and priority, that no job fails and
//! that no process dies, and it reads only a job's args.

use anyhow::Result;
use braidway::Engine;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{AssertSqlSafe, Executor, PgPool, SqlitePool};

use crate::database::Sqlite;
use crate::queue::{Handler, NoOp};

/// Jobs to a statement.
const BATCH: i64 = 2000;

const CLAIM: &str = "state = 'running', attempt = attempt + 1";

/// What becomes of a worked job's row. On SQLite it is always kept.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) enum Ending {
    Keep,
    Delete,
    /// Deleted by the transaction that took it, with no claim stored in between.
    DeleteAtOnce,
}

pub(crate) struct ByHand {
    pool: Pool,
    ending: Ending,
    handler: Handler,
}

enum Pool {
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

impl ByHand {
    pub(crate) async fn open(url: &str, ending: Ending, handler: Handler) -> Result<Self> {
        // Only for the tables.
        Engine::open(url).await?.close().await;
        let pool = if url.starts_with("sqlite:") {
            let pool = SqlitePoolOptions::new()
                .max_connections(1)
                .test_before_acquire(false);
            let options = Sqlite::options(url)?.pragma("cache_size", "-65536");
            Pool::Sqlite(
                pool.connect_with(options.row_buffer_size(BATCH as usize))
                    .await?,
            )
        } else {
            let pool = PgPoolOptions::new()
                .min_connections(2)
                .test_before_acquire(false);
            Pool::Postgres(pool.connect(url).await?)
        };
        Ok(Self {
            pool,
            ending,
            handler,
        })
    }

    pub(crate) async fn insert_many(&self, jobs: impl Iterator<Item = NoOp>) -> Result<()> {
        let jobs = serde_json::to_string(&Vec::from_iter(jobs))?;
        match &self.pool {
            Pool::Postgres(pool) => {
                let insert = "INSERT INTO river_job (kind, args, max_attempts)
                    SELECT 'no_op', value, 25 FROM jsonb_array_elements($1::jsonb)";
                sqlx::query(insert).bind(jobs).execute(pool).await?;
            }
            Pool::Sqlite(pool) => {
                let insert = "INSERT INTO river_job (kind, args, max_attempts)
                    SELECT 'no_op', jsonb(value), 25 FROM json_each($1)";
                sqlx::query(insert).bind(jobs).execute(pool).await?;
            }
        }
        Ok(())
    }

    /// Inserts a job that is already claimed, so that one commit comes before its handler.
    pub(crate) async fn insert_and_work(&self, job: NoOp) -> Result<()> {
        let Pool::Postgres(pool) = &self.pool else {
            anyhow::bail!("latency is measured on PostgreSQL");
        };
        let insert =
            "INSERT INTO river_job (kind, args, max_attempts, state, attempt, attempted_at)
            VALUES ('no_op', $1::jsonb, 25, 'running', 1, now()) RETURNING id";
        let insert = sqlx::query_scalar(insert).bind(serde_json::to_string(&job)?);
        let id: i64 = insert.fetch_one(pool).await?;
        (self.handler)(&job);
        let complete =
            "UPDATE river_job SET state = 'completed', finalized_at = now() WHERE id = $1";
        sqlx::query(complete).bind(id).execute(pool).await?;
        Ok(())
    }

    /// Works until no job is available.
    pub(crate) async fn work_backlog(&self) -> Result<()> {
        match &self.pool {
            Pool::Postgres(pool) => {
                tokio::try_join!(self.postgres(pool), self.postgres(pool)).map(drop)
            }
            Pool::Sqlite(pool) => self.sqlite(pool).await,
        }
    }

    /// One connection's share. It finds rows by their address, and never looks behind its last job.
    async fn postgres(&self, pool: &PgPool) -> Result<()> {
        let connection = &mut *pool.acquire().await?;
        connection
            .execute("SET enable_seqscan = off; SET enable_sort = off; SET jit = off")
            .await?;
        // One statement inserted the backlog, so all of it is due at the same time.
        let due = "SELECT scheduled_at::text FROM river_job ORDER BY id DESC LIMIT 1";
        let due: Option<String> = sqlx::query_scalar(due)
            .fetch_optional(&mut *connection)
            .await?;
        let Some(due) = due else { return Ok(()) };

        let at_once = self.ending == Ending::DeleteAtOnce;
        let change = match at_once {
            true => "DELETE FROM river_job".to_owned(),
            false => format!(
                "UPDATE river_job SET {CLAIM}, attempted_at = now(), attempted_by = '{{by hand}}'"
            ),
        };
        let take = format!(
            "{change} WHERE ctid = ANY (ARRAY (
                 SELECT ctid FROM river_job
                 WHERE state = 'available' AND queue = 'default' AND priority = 1
                   AND scheduled_at = '{due}' AND id > $1
                 ORDER BY id LIMIT {BATCH} FOR UPDATE SKIP LOCKED))
             RETURNING id, args::text, ctid::text"
        );
        let finish = match self.ending {
            Ending::Keep => {
                "UPDATE river_job SET state = 'completed', finalized_at = now()
                 WHERE ctid = ANY ($1::tid[])"
            }
            _ => "DELETE FROM river_job WHERE ctid = ANY ($1::tid[])",
        };
        let mut last = 0;
        loop {
            if at_once {
                connection.execute("BEGIN").await?;
            }
            let take = sqlx::query_as(AssertSqlSafe(take.as_str())).bind(last);
            let jobs: Vec<(i64, String, String)> = take.fetch_all(&mut *connection).await?;
            let mut addresses = Vec::with_capacity(jobs.len());
            for (id, args, address) in jobs {
                (self.handler)(&serde_json::from_str(&args)?);
                last = last.max(id);
                addresses.push(address);
            }
            match at_once {
                true => connection.execute("COMMIT").await?,
                false => {
                    sqlx::query(finish)
                        .bind(&addresses)
                        .execute(&mut *connection)
                        .await?
                }
            };
            if addresses.is_empty() {
                return Ok(());
            }
        }
    }

    /// One commit completes a batch and claims the next.
    async fn sqlite(&self, pool: &SqlitePool) -> Result<()> {
        let complete =
            "UPDATE river_job SET state = 'completed', finalized_at = datetime('now', 'subsec')
            WHERE id IN (SELECT value FROM json_each($1))";
        let claim = format!(
            "UPDATE river_job SET {CLAIM}, attempted_at = datetime('now', 'subsec'),
                 attempted_by = jsonb_array('by hand')
             WHERE id IN (
                 SELECT id FROM river_job WHERE state = 'available' AND queue = 'default'
                 ORDER BY priority, scheduled_at, id LIMIT {BATCH})
             RETURNING id, json(args)"
        );
        let mut worked = Vec::new();
        loop {
            let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
            let complete = sqlx::query(complete).bind(serde_json::to_string(&worked)?);
            complete.execute(&mut *transaction).await?;
            let claim = sqlx::query_as(AssertSqlSafe(claim.as_str()));
            let jobs: Vec<(i64, String)> = claim.fetch_all(&mut *transaction).await?;
            transaction.commit().await?;
            if jobs.is_empty() {
                return Ok(());
            }
            worked.clear();
            for (id, args) in jobs {
                (self.handler)(&serde_json::from_str(&args)?);
                worked.push(id);
            }
        }
    }
}
