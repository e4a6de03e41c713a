//! The items that an application has sent to a pipeline, and its run has not yet taken.
//!
//! Senders commit in any order, so an item's id is no position. The reader gives each committed
//! item the next *number* instead, and removes it once the run has committed that number.

use serde::Serialize;

use crate::{Error, Rows};

view! {
    /// The pipelines' inboxes.
    Inboxes, inboxes
}

#[derive(Serialize)]
struct Stored<'a> {
    pipeline: &'a str,
    size: i64,
    item: &'a str,
}

impl Inboxes<'_, '_> {
    /// Adds `items` to an inbox, unless it would then hold more than `capacity`.
    pub async fn send(
        mut self,
        pipeline: &str,
        items: &[String],
        capacity: usize,
    ) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        // The span of the ids is at least the count, and takes two look-ups.
        let sql = format!(
            "SELECT CASE WHEN coalesce(
                 (SELECT max(id) FROM {schema}.braidway_inbox_item WHERE pipeline = $1)
                 - (SELECT min(id) FROM {schema}.braidway_inbox_item
                   WHERE pipeline = $1) + 1, 0) <= $2
             THEN true
             ELSE (SELECT count(*) FROM {schema}.braidway_inbox_item
               WHERE pipeline = $1) <= $2 END"
        );
        let query = self.query(&sql).bind(pipeline);
        let most = i64::try_from(capacity).unwrap_or(i64::MAX) - items.len() as i64;
        if query.bind(most).fetch::<(bool,)>().await? != [(true,)] {
            return Ok(false);
        }
        let mut rows = Rows::new(self.session.vendor());
        for item in items {
            let size = item.len() as i64;
            rows.push(&Stored {
                pipeline,
                size,
                item,
            })
            .map_err(|unfit| sqlx::Error::Encode(unfit.into()))?;
        }
        self.session
            .tables()
            .load_into("braidway_inbox_item", &[&rows])
            .await?;
        Ok(true)
    }

    /// Whether an inbox has items that are not yet numbered.
    pub async fn has_unnumbered(mut self, pipeline: &str) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT 1 FROM {schema}.braidway_inbox_item
             WHERE pipeline = $1 AND number IS NULL LIMIT 1"
        );
        let rows: Vec<(i32,)> = self.query(&sql).bind(pipeline).fetch().await?;
        Ok(!rows.is_empty())
    }

    /// How many items of an inbox follow the number `after`, numbered or not.
    pub async fn count_after(mut self, pipeline: &str, after: i64) -> Result<u64, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT count(*) FROM {schema}.braidway_inbox_item
             WHERE pipeline = $1 AND (number IS NULL OR number > $2)"
        );
        let rows: Vec<(i64,)> = self.query(&sql).bind(pipeline).bind(after).fetch().await?;
        Ok(rows[0].0 as u64)
    }

    /// Numbers up to `limit` more items of an inbox, oldest first. Call it in a transaction.
    pub async fn number(mut self, pipeline: &str, limit: usize) -> Result<(), Error> {
        let schema = self.dialect().schema;
        // Under this lock, numbers become visible in order even if two readers overlap.
        let lock = format!(
            "INSERT INTO {schema}.braidway_inbox AS inbox VALUES ($1, 0)
             ON CONFLICT (pipeline) DO UPDATE SET numbered = inbox.numbered
             RETURNING numbered"
        );
        let last: Vec<(i64,)> = self.query(&lock).bind(pipeline).fetch().await?;
        let sql = format!(
            "UPDATE {schema}.braidway_inbox_item AS item SET number = $2 + fresh.ordinal
             FROM (
                 SELECT id, row_number() OVER (ORDER BY id) AS ordinal FROM (
                     SELECT id FROM {schema}.braidway_inbox_item
                     WHERE pipeline = $1 AND number IS NULL ORDER BY id LIMIT $3
                 ) AS oldest
             ) AS fresh
             WHERE item.id = fresh.id"
        );
        let query = self.query(&sql).bind(pipeline).bind(last[0].0);
        let count = query.bind(limit as i64).execute().await?;
        let sql = format!(
            "UPDATE {schema}.braidway_inbox SET numbered = numbered + $2 WHERE pipeline = $1"
        );
        let query = self.query(&sql).bind(pipeline);
        query.bind(count as i64).execute().await.map(drop)
    }

    /// The items after the number `after`, with their numbers: at most `count`, and no further one
    /// once they have `bytes`.
    pub async fn numbered(
        mut self,
        pipeline: &str,
        after: i64,
        count: usize,
        bytes: usize,
    ) -> Result<Vec<(i64, String)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT number, item FROM {schema}.braidway_inbox_item
             WHERE pipeline = $1 AND number > $2 AND number <= (
                 SELECT max(number) FROM (
                     SELECT number, sum(size) OVER (ORDER BY number) - size AS ahead FROM (
                         SELECT number, size FROM {schema}.braidway_inbox_item
                         WHERE pipeline = $1 AND number > $2 ORDER BY number LIMIT $3
                     ) AS sizes
                 ) AS sums WHERE ahead < $4)
             ORDER BY number"
        );
        let query = self.query(&sql).bind(pipeline).bind(after);
        query.bind(count as i64).bind(bytes as i64).fetch().await
    }

    /// Removes an inbox's items up to the number `last`.
    pub async fn remove_numbered(mut self, pipeline: &str, last: i64) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "DELETE FROM {schema}.braidway_inbox_item WHERE pipeline = $1 AND number <= $2"
        );
        let query = self.query(&sql).bind(pipeline);
        query.bind(last).execute().await.map(drop)
    }

    /// The pipelines whose inboxes have items, each with its highest number, or with `None` if some
    /// are not yet numbered. It takes three look-ups for each, however many items they have.
    pub async fn filled_inboxes(self) -> Result<Vec<(String, Option<i64>)>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "WITH RECURSIVE filled (pipeline) AS (
                 SELECT (SELECT pipeline FROM {schema}.braidway_inbox_item
                   ORDER BY pipeline LIMIT 1)
                 UNION ALL
                 SELECT (SELECT pipeline FROM {schema}.braidway_inbox_item
                         WHERE pipeline > filled.pipeline ORDER BY pipeline LIMIT 1)
                 FROM filled WHERE filled.pipeline IS NOT NULL
             )
             SELECT pipeline, CASE WHEN (
                 SELECT id FROM {schema}.braidway_inbox_item
                 WHERE pipeline = filled.pipeline AND number IS NULL ORDER BY number, id LIMIT 1
             ) IS NULL THEN (
                 SELECT number FROM {schema}.braidway_inbox_item
                 WHERE pipeline = filled.pipeline ORDER BY number DESC LIMIT 1
             ) END
             FROM filled WHERE pipeline IS NOT NULL"
        );
        // The table is mostly empty, and a plan made for that would read all of a backlog.
        self.session.on_indexes().await?.query(&sql).fetch().await
    }
}
