//! The forms in which the checks read the tables.

use crate::error::Result;
use crate::sql::Database;

pub(super) struct Job {
    pub(super) id: String,
    pub(super) kind: String,
    pub(super) queue: String,
    pub(super) state: String,
    pub(super) key: i64,
    pub(super) tenant: String,
}

pub(super) async fn lines(database: &Database, sql: &str) -> Result<Vec<String>> {
    let rows = database.rows(sql).await?;
    Ok(rows.iter().map(|row| row.join(" ")).collect())
}
