//! A scratch schema. Its owner holds an advisory lock in an idle transaction, which has no snapshot
//! and, unlike a session's lock, holds behind a pooler.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::token::Token;
use crate::connection::postgres::Pool;
use crate::{Database, Error};

const PREFIX: &str = "braidway_scratch_";

pub(crate) struct Space {
    token: Token,
    pool: Pool,
    lock: PgConnection,
}

impl Pool {
    pub(crate) async fn scratch(&self, database: Database) -> Result<(Space, Database), Error> {
        let (token, mut lock) = (Token::new(), self.connect().await?);
        let sql = "SELECT substr(nspname, length($1) + 1) FROM pg_namespace
                   WHERE starts_with(nspname, $1) AND pg_has_role(nspowner, 'USAGE')";
        let found = sqlx::query_scalar(sql).bind(PREFIX);
        let found: Vec<String> = found.fetch_all(&mut lock).await?;
        for leftover in found.iter().filter_map(|token| Token::read(token)) {
            remove_if_free(&mut lock, leftover).await?;
        }

        let hold = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL idle_in_transaction_session_timeout = 0;
             SELECT pg_advisory_xact_lock({})",
            token.0
        );
        lock.execute(AssertSqlSafe(hold)).await?;
        let name = format!("{PREFIX}{token}");
        let create = AssertSqlSafe(format!("CREATE SCHEMA {name}"));
        self.pool.execute(create).await?;
        let pool = self.clone();
        Ok((Space { token, pool, lock }, database.schema(name)))
    }

    async fn connect(&self) -> sqlx::Result<PgConnection> {
        PgConnection::connect_with(&self.pool.connect_options()).await
    }
}

impl Space {
    /// On a new connection, since that of the lock may have broken.
    pub(crate) async fn remove(self) -> Result<(), Error> {
        let mut connection = self.pool.connect().await?;
        connection.execute(drop_schema(self.token)).await?;
        let _ = self.lock.close().await;
        Ok(connection.close().await?)
    }
}

async fn remove_if_free(connection: &mut PgConnection, token: Token) -> sqlx::Result<()> {
    let mut tx = connection.begin().await?;
    let free = sqlx::query_scalar("SELECT pg_try_advisory_xact_lock($1)").bind(token.0);
    if free.fetch_one(&mut *tx).await? {
        tx.execute(drop_schema(token)).await?;
    }
    tx.commit().await
}

fn drop_schema(token: Token) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!("DROP SCHEMA IF EXISTS {PREFIX}{token} CASCADE"))
}
