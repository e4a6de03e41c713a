//! Whether two pools lead to the same database.

use sqlx::PgPool;

/// What tells a database from others, under any address and role, and what may be done there.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) database: String,
    /// Shared by a server's standbys. `None` if the role may not read it.
    pub(super) cluster: Option<i64>,
    /// False on a standby, and for a role that may not update jobs.
    pub(super) writable: bool,
}

const WRITABLE: &str = "
    SELECT current_setting('transaction_read_only') = 'off' AND NOT EXISTS (
        SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname = $1 AND relname = 'river_job'
          AND NOT has_table_privilege(pg_class.oid, 'UPDATE'))";

impl Identity {
    pub(super) async fn of(pool: &PgPool, schema: &str) -> sqlx::Result<Self> {
        let name = sqlx::query_scalar("SELECT current_database()::text");
        let database = name.fetch_one(pool).await?;
        let cluster = sqlx::query_scalar("SELECT system_identifier FROM pg_control_system()");
        let cluster = match cluster.fetch_one(pool).await {
            Err(sqlx::Error::Database(_)) => None,
            cluster => Some(cluster?),
        };
        let writable = sqlx::query_scalar(WRITABLE).bind(schema);
        let writable = writable.fetch_one(pool).await?;
        Ok(Self {
            database,
            cluster,
            writable,
        })
    }
}
