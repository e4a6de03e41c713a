//! Reading single jobs, and the values that the indexes have.

#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

use super::Jobs;
use crate::connection::Bound;
use crate::{Error, JobId, JobRow, JobState, Query};

/// The most values of a column that are found.
const MAX_DISTINCT: u32 = 1000;

impl Jobs<'_, '_> {
    /// Reads one job.
    pub async fn job(mut self, id: JobId) -> Result<Option<JobRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let columns = dialect.job_columns();
        let sql = format!("SELECT {columns} FROM {schema}.river_job AS job WHERE id = $1");
        Ok(fetch_jobs(self.query(&sql).bind(id.0)).await?.pop())
    }

    /// Reads a job, and keeps other writers off it until the transaction ends.
    pub async fn lock_job(mut self, id: JobId) -> Result<Option<JobRow>, Error> {
        let dialect = self.dialect();
        let query = self.query(&dialect.lock_job()).bind(id.0);
        Ok(fetch_jobs(query).await?.pop())
    }

    /// The job that holds a unique key.
    pub async fn key_holder(mut self, key: &[u8]) -> Result<Option<JobId>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let holds_key = dialect.holds_key();
        let sql =
            format!("SELECT id FROM {schema}.river_job WHERE unique_key = $1 AND {holds_key}");
        let mut holders: Vec<(i64,)> = self.query(&sql).bind(key).fetch().await?;
        Ok(holders.pop().map(|(id,)| JobId(id)))
    }

    /// The first queues that have a job in `state`.
    pub(crate) async fn queues_with(self, state: JobState) -> Result<Vec<String>, Error> {
        self.session
            .jobs()
            .distinct("queue", &format!("state = '{state}'"))
            .await
    }

    /// The first 1,000 values of an indexed column, with one step in its index for each.
    pub(crate) async fn distinct(mut self, column: &str, of: &str) -> Result<Vec<String>, Error> {
        let schema = self.dialect().schema;
        let next = |after| {
            format!(
                "(SELECT {column} FROM {schema}.river_job WHERE {of} AND {column} > {after}
                  ORDER BY {column} LIMIT 1)"
            )
        };
        let sql = format!(
            "WITH RECURSIVE found (name) AS (
                 SELECT {} UNION ALL SELECT {} FROM found WHERE name IS NOT NULL)
             SELECT CAST(name AS text) FROM found WHERE name IS NOT NULL LIMIT {MAX_DISTINCT}",
            next("''"),
            next("found.name"),
        );
        let names = self.query(&sql).fetch().await?;
        Ok(names.into_iter().map(|(name,)| name).collect())
    }
}

/// Runs a statement that gives [`job_columns`](crate::dialect::Dialect::job_columns).
pub(crate) async fn fetch_jobs(query: Query<'_>) -> Result<Vec<JobRow>, Error> {
    Ok(match query.0 {
        #[cfg(feature = "postgres")]
        Bound::Postgres(query, connection) => {
            query
                .try_map(postgres::decode)
                .fetch_all(connection)
                .await?
        }
        #[cfg(feature = "sqlite")]
        Bound::Sqlite(query, connection) => {
            query.try_map(sqlite::decode).fetch_all(connection).await?
        }
    })
}
