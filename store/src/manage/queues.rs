//! Reading, pausing and describing the rows of `river_queue`.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Argument, Arguments, StoredRow};
use crate::session::Link;
use crate::{Error, JobState, Session};

const UNFINISHED: [JobState; 5] = [
    JobState::Available,
    JobState::Pending,
    JobState::Retryable,
    JobState::Running,
    JobState::Scheduled,
];

/// A queue as it was stored when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueRow {
    /// The queue's name.
    pub name: String,
    /// A JSON object of facts about it.
    pub metadata: String,
    /// When it was paused, if it is.
    pub paused_at: Option<Timestamp>,
    /// When it was first worked or paused.
    pub created_at: Timestamp,
    /// When it was last changed, or found to be in use.
    pub updated_at: Timestamp,
}

impl Session<'_> {
    /// Reads one queue.
    pub async fn queue(&mut self, name: &str) -> Result<Option<QueueRow>, Error> {
        let sql = "SELECT {queue} FROM {schema}.river_queue WHERE name = $1";
        Ok(self
            .queue_rows(sql, [Argument::Text(name.to_owned())])
            .await?
            .pop())
    }

    /// Reads the first `limit` queues by name.
    pub async fn queues(&mut self, limit: u32) -> Result<Vec<QueueRow>, Error> {
        let sql = "SELECT {queue} FROM {schema}.river_queue ORDER BY name LIMIT $1";
        self.queue_rows(sql, [Argument::Integer(limit.into())])
            .await
    }

    /// Gives a queue a row, unless it has one.
    pub async fn record_queue(&mut self, name: &str) -> Result<(), Error> {
        let sql = "INSERT INTO {schema}.river_queue (name, created_at, updated_at)
                   VALUES ($1, {now}, {now}) ON CONFLICT (name) DO NOTHING";
        self.query(sql).bind(name).execute().await.map(drop)
    }

    /// Gives a row to the queues that have unfinished jobs: the first 1,000 for each state.
    pub async fn record_queues_in_use(&mut self) -> Result<(), Error> {
        let (mut names, mut reader) = (BTreeSet::new(), self.on_indexes().await?);
        for state in UNFINISHED {
            names.extend(reader.queues_with(state).await?);
        }
        drop(reader);
        for name in names {
            self.record_queue(&name).await?;
        }
        Ok(())
    }

    /// Pauses a queue, or every queue for `*`, and returns how many have that name.
    pub async fn pause_queue(&mut self, name: &str) -> Result<u64, Error> {
        let sql = "UPDATE {schema}.river_queue SET
                       updated_at = CASE WHEN paused_at IS NULL THEN {now} ELSE updated_at END,
                       paused_at = coalesce(paused_at, {now})
                   WHERE $1 IN (name, '*')";
        self.query(sql).bind(name).execute().await
    }

    /// Resumes a queue, or every queue for `*`, and returns how many have that name.
    pub async fn resume_queue(&mut self, name: &str) -> Result<u64, Error> {
        let sql = "UPDATE {schema}.river_queue SET
                       updated_at = CASE WHEN paused_at IS NULL THEN updated_at ELSE {now} END,
                       paused_at = NULL
                   WHERE $1 IN (name, '*')";
        self.query(sql).bind(name).execute().await
    }

    /// Marks paused queues as in use. River's cleaner deletes a row that has not been for a day,
    /// and the pause with it.
    pub async fn keep_pauses(&mut self) -> Result<(), Error> {
        let dialect = self.dialect();
        let sql = format!(
            "UPDATE {{schema}}.river_queue SET updated_at = {{now}} WHERE name IN (
                 SELECT name FROM {{schema}}.river_queue WHERE paused_at IS NOT NULL {})",
            dialect.skip_locked
        );
        self.query(&sql).execute().await.map(drop)
    }

    /// Replaces a queue's metadata with a JSON object.
    pub async fn update_queue(
        &mut self,
        name: &str,
        metadata: &str,
    ) -> Result<Option<QueueRow>, Error> {
        let sql = format!(
            "UPDATE {{schema}}.river_queue SET metadata = {}, updated_at = {{now}}
             WHERE name = $1 RETURNING {{queue}}",
            self.dialect().json.replace("{}", "$2")
        );
        let arguments = [name, metadata].map(|text| Argument::Text(text.to_owned()));
        Ok(self.queue_rows(&sql, arguments).await?.pop())
    }

    async fn queue_rows(
        &mut self,
        sql: &str,
        arguments: impl Into<Vec<Argument>>,
    ) -> Result<Vec<QueueRow>, Error> {
        let sql = sql.replace("{queue}", self.dialect().queue);
        let arguments = Arguments(arguments.into());
        Ok(on_database!(&mut self.link, Link(link) => {
            let query = link.bound(&sql, arguments).try_map(StoredRow::queue);
            query.fetch_all(&mut *link.handle).await
        })?)
    }
}
