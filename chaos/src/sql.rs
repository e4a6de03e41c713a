//! Plain SQL, on connections that pass through neither the engine nor the proxy.

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqliteConnection};

pub(crate) struct Database {
    pub(crate) url: String,
}

impl Database {
    pub(crate) fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    /// Runs statements, and gives their rows as text. Null is empty.
    pub(crate) async fn rows(&self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
        macro_rules! on {
            ($connection:ty) => {{
                let mut connection = <$connection>::connect(&self.url).await?;
                let statements = sqlx::raw_sql(AssertSqlSafe(sql));
                let rows = statements.fetch_all(&mut connection).await;
                connection.close().await?;
                let mut table = Vec::new();
                for row in rows? {
                    let cell = |column| row.try_get_unchecked::<Option<String>, _>(column);
                    let cells = (0..row.len()).map(|column| Ok(cell(column)?.unwrap_or_default()));
                    table.push(cells.collect::<sqlx::Result<_>>()?);
                }
                Ok(table)
            }};
        }
        if self.is_postgres() {
            on!(PgConnection)
        } else {
            on!(SqliteConnection)
        }
    }
}
