//! What statements read on PostgreSQL, by the server's own counts.

use sqlx::PgConnection;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) rows: i64,
    pub(crate) pages: i64,
}

impl Cost {
    /// For a table and its indexes. The counts only grow within a transaction.
    pub(crate) async fn so_far(connection: &mut PgConnection, table: &str) -> Self {
        let sql = "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint,
                          sum(pg_stat_get_xact_blocks_fetched(oid))::bigint
                   FROM (SELECT $1::regclass::oid UNION SELECT indexrelid FROM pg_index
                         WHERE indrelid = $1::regclass) AS relations (oid)";
        let query = sqlx::query_as(sql).bind(table);
        let (rows, pages) = query.fetch_one(connection).await.unwrap();
        Self { rows, pages }
    }

    pub(crate) fn since(self, before: Self) -> Self {
        let (rows, pages) = (self.rows - before.rows, self.pages - before.pages);
        Self { rows, pages }
    }
}
