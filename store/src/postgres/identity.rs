//! Whether two pools lead to the same database.

use sqlx::PgPool;

use super::Pools;

/// What tells a database from others, under any address and role, and what may be done there.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Identity {
    database: String,
    /// Shared by a server's standbys. `None` if the role may not read it.
    cluster: Option<i64>,
    /// False on a standby, and for a role that may not update jobs.
    writable: bool,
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

impl Pools {
    /// Fails with how these differ from `open`, if they lead elsewhere.
    pub(crate) fn in_place_of(self, open: &Self) -> Result<Self, String> {
        let (new, old) = (&self.identity, &open.identity);
        let (schema, expected) = (self.schema.name(), open.schema.name());
        if new
            .cluster
            .zip(old.cluster)
            .is_some_and(|(new, old)| new != old)
        {
            Err("on another PostgreSQL cluster".to_owned())
        } else if new.database != old.database {
            Err(format!(
                "the database `{}`, not `{}`",
                new.database, old.database
            ))
        } else if schema != expected {
            Err(format!("in the schema `{schema}`, not `{expected}`"))
        } else if old.writable && !new.writable {
            Err("read-only: a standby, or a role that may not update jobs".to_owned())
        } else {
            Ok(self)
        }
    }
}
