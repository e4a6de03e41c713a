//! Reading, pausing and describing the rows of `river_queue`.

use std::collections::BTreeSet;

use super::Queues;
#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use crate::connection::Bound;
use crate::dialect::{Dialect, Vendor, sound};
use crate::{Error, JobState, Query, QueueRow};

impl Queues<'_, '_> {
    /// Reads one queue.
    pub async fn queue(mut self, name: &str) -> Result<Option<QueueRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let columns = dialect.queue_columns();
        let sql = format!("SELECT {columns} FROM {schema}.river_queue WHERE name = $1");
        Ok(fetch_queues(self.query(&sql).bind(name)).await?.pop())
    }

    /// Reads the first `limit` queues by name.
    pub async fn list(mut self, limit: u32) -> Result<Vec<QueueRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let columns = dialect.queue_columns();
        let sql = format!("SELECT {columns} FROM {schema}.river_queue ORDER BY name LIMIT $1");
        fetch_queues(self.query(&sql).bind(i64::from(limit))).await
    }

    /// Gives a queue a row, unless it has one.
    pub async fn record_queue(mut self, name: &str) -> Result<(), Error> {
        let Dialect { schema, now, .. } = self.dialect();
        let sql = format!(
            "INSERT INTO {schema}.river_queue (name, created_at, updated_at)
             VALUES ($1, {now}, {now}) ON CONFLICT (name) DO NOTHING"
        );
        self.query(&sql).bind(name).execute().await.map(drop)
    }

    /// Gives a row to the queues that have unfinished jobs: the first 1,000 for each state.
    pub async fn record_queues_in_use(self) -> Result<(), Error> {
        let (mut names, mut reader) = (BTreeSet::new(), self.session.on_indexes().await?);
        for state in JobState::ALL.into_iter().filter(|state| !state.is_final()) {
            names.extend(reader.jobs().queues_with(state).await?);
        }
        drop(reader);
        for name in names {
            self.session.queues().record_queue(&name).await?;
        }
        Ok(())
    }

    /// Pauses a queue, or every queue for `*`, and returns how many have that name.
    pub async fn pause_queue(mut self, name: &str) -> Result<u64, Error> {
        let Dialect { schema, now, .. } = self.dialect();
        let sql = format!(
            "UPDATE {schema}.river_queue SET
                 updated_at = CASE WHEN paused_at IS NULL THEN {now} ELSE updated_at END,
                 paused_at = coalesce(paused_at, {now})
             WHERE $1 IN (name, '*')"
        );
        self.query(&sql).bind(name).execute().await
    }

    /// Resumes a queue, or every queue for `*`, and returns how many have that name.
    pub async fn resume_queue(mut self, name: &str) -> Result<u64, Error> {
        let Dialect { schema, now, .. } = self.dialect();
        let sql = format!(
            "UPDATE {schema}.river_queue SET
                 updated_at = CASE WHEN paused_at IS NULL THEN updated_at ELSE {now} END,
                 paused_at = NULL
             WHERE $1 IN (name, '*')"
        );
        self.query(&sql).bind(name).execute().await
    }

    /// Marks paused queues as in use. River's cleaner deletes a row that has not been for a day,
    /// and the pause with it.
    pub async fn keep_pauses(mut self) -> Result<(), Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let skip_locked = dialect.skip_locked;

        let sql = format!(
            "UPDATE {schema}.river_queue SET updated_at = {now} WHERE name IN (
                 SELECT name FROM {schema}.river_queue WHERE paused_at IS NOT NULL {skip_locked})"
        );
        self.query(&sql).execute().await.map(drop)
    }

    /// Replaces a queue's metadata with a JSON object.
    pub async fn update_queue(
        mut self,
        name: &str,
        metadata: &str,
    ) -> Result<Option<QueueRow>, Error> {
        let dialect = self.dialect();
        let Dialect { schema, now, .. } = &dialect;
        let json = dialect.json("$2");
        let columns = dialect.queue_columns();
        let sql = format!(
            "UPDATE {schema}.river_queue SET metadata = {json}, updated_at = {now}
             WHERE name = $1 RETURNING {columns}"
        );
        let query = self.query(&sql).bind(name).bind(metadata);
        Ok(fetch_queues(query).await?.pop())
    }

    /// Creates the rows of these queues, or marks them as still in use.
    pub async fn touch_queues(mut self, queues: &[String]) -> Result<(), Error> {
        let Dialect { schema, now, .. } = self.dialect();
        // One at a time, so that this holds no lock while it waits for another.
        let sql = format!(
            "INSERT INTO {schema}.river_queue (name, created_at, updated_at)
             VALUES ($1, {now}, {now})
             ON CONFLICT (name) DO UPDATE SET updated_at = excluded.updated_at"
        );
        for queue in queues {
            self.query(&sql).bind(queue).execute().await?;
        }
        Ok(())
    }
}

impl Dialect {
    fn queue_columns(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "name, metadata::text, paused_at, created_at, updated_at",
            Vendor::Sqlite => concat!(
                "name, json(coalesce(",
                sound!("metadata"),
                ", '{}')), paused_at, created_at, updated_at"
            ),
        }
    }
}

/// Runs a statement that gives [`Dialect::queue_columns`].
async fn fetch_queues(query: Query<'_>) -> Result<Vec<QueueRow>, Error> {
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
