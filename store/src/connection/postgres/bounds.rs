//! The settings that bound a read. They last as long as its transaction.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor};

use super::conn::Conn;

/// Each statement is planned for its values, since a rare queue needs another plan than a common one.
/// One that must sort all the same would look costly enough to compile.
const ON_INDEXES: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
                          SET LOCAL enable_sort = off; SET LOCAL enable_hashjoin = off; \
                          SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; \
                          SET LOCAL plan_cache_mode = force_custom_plan";

impl Conn<'_> {
    pub(crate) async fn set_timer(&mut self, limit: Duration) -> sqlx::Result<()> {
        // Zero would mean no limit.
        let millis = (limit.as_millis() + 1).min(i32::MAX as u128);
        let sql = AssertSqlSafe(format!("SET LOCAL statement_timeout = {millis}"));
        self.raw().execute(sql).await.map(drop)
    }

    /// It ends with the transaction.
    pub(crate) async fn clear_timer(&mut self) -> sqlx::Result<()> {
        Ok(())
    }

    pub(crate) async fn on_indexes(&mut self) -> sqlx::Result<Conn<'_>> {
        let mut tx = self.begin().await?;
        tx.raw().execute(ON_INDEXES).await?;
        Ok(tx)
    }
}
