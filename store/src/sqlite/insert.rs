//! The statement that inserts jobs.

use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Row, Sqlite};

use super::jobs::{COLUMNS, decode, statement};
use super::{Link, NOW, time};
use crate::insert::Made;
use crate::queue::to_json;
use crate::{Inserted, JobId, NewJob, Notification};

/// Where every client records which insert wrote a row. A duplicate comes back with another's.
const NONCE: &str = r#"'$."river:unique_nonce"'"#;

/// Whether a row holds its unique key. SQLite finds the index by the shape of its condition, so this
/// is spelled as the migration is.
pub(crate) const HOLDS_KEY: &str = "
      unique_key IS NOT NULL
      AND unique_states IS NOT NULL
      AND CASE state
          WHEN 'available' THEN unique_states & (1 << 0)
          WHEN 'cancelled' THEN unique_states & (1 << 1)
          WHEN 'completed' THEN unique_states & (1 << 2)
          WHEN 'discarded' THEN unique_states & (1 << 3)
          WHEN 'pending' THEN unique_states & (1 << 4)
          WHEN 'retryable' THEN unique_states & (1 << 5)
          WHEN 'running' THEN unique_states & (1 << 6)
          WHEN 'scheduled' THEN unique_states & (1 << 7)
          ELSE 0
      END >= 1";

/// It changes nothing, and makes the statement return the holder.
const KEEP_HOLDER: &str = "DO UPDATE SET kind = river_job.kind";

impl Link<'_> {
    /// Inserts jobs that are not unique and sends `news`, both or neither.
    pub(crate) async fn insert_plain(
        &mut self,
        jobs: &[NewJob],
        news: &[Notification],
    ) -> sqlx::Result<Vec<Made>> {
        let made = |row: SqliteRow| {
            let time = |column| {
                row.try_get_unchecked(column)
                    .map(|text| time::read(text).unwrap_or_default())
            };
            Ok(Made {
                id: JobId(row.try_get_unchecked(0)?),
                args: row.try_get_unchecked(1)?,
                metadata: row.try_get_unchecked(2)?,
                created_at: time(3)?,
                scheduled_at: time(4)?,
            })
        };
        let returning = "RETURNING id, json(args), json(metadata), created_at, scheduled_at";
        let query = insertion(jobs, "NULL, NULL", returning).try_map(made);
        if news.is_empty() {
            return query.fetch_all(&mut *self.handle).await;
        }
        let mut tx = self.begin().await?;
        let made = query.fetch_all(&mut *tx.handle).await?;
        tx.notify(news).await?;
        tx.handle.commit().await.map(|()| made)
    }

    pub(crate) async fn insert_unique(
        &mut self,
        jobs: &[NewJob],
        _keys: usize,
    ) -> sqlx::Result<Vec<Inserted>> {
        let rest = format!(
            "ON CONFLICT (unique_key) WHERE {HOLDS_KEY} {KEEP_HOLDER}
             RETURNING {COLUMNS}, metadata ->> {NONCE} IS NOT $2"
        );
        let inserted = |row: SqliteRow| {
            let duplicate = row.try_get_unchecked(row.len() - 1)?;
            decode(row).map(|job| Inserted { job, duplicate })
        };
        let query = insertion(jobs, "unhex(value ->> 10), value ->> 11", &rest);
        query.try_map(inserted).fetch_all(&mut *self.handle).await
    }
}

/// `key` gives the two unique columns, and `rest` ends the statement.
fn insertion(jobs: &[NewJob], key: &str, rest: &str) -> Query<'static, Sqlite, SqliteArguments> {
    let rows = jobs.iter().map(|job| {
        let delay = job.due.delay().map(|delay| delay.as_secs_f64());
        (
            &job.kind,
            &job.queue,
            job.state.as_str(),
            &job.args,
            &job.metadata,
            &job.tags,
            job.priority,
            job.max_attempts,
            job.due.time().map(time::write),
            delay.map(|seconds| format!("{seconds:.3} seconds")),
            job.unique_key.as_ref().map(hex::encode),
            job.unique_mask(),
        )
    });

    statement(format!(
        "INSERT INTO river_job
             (kind, queue, state, args, metadata, tags, priority, max_attempts,
              scheduled_at, created_at, unique_key, unique_states)
         SELECT value ->> 0, value ->> 1, value ->> 2, jsonb(value ->> 3),
                jsonb_set(value ->> 4, {NONCE}, $2), jsonb_extract(value, '$[5]'),
                value ->> 6, value ->> 7,
                coalesce(value ->> 8, datetime('now', value ->> 9, 'subsec'), {NOW}), {NOW},
                {key}
         FROM json_each($1) ORDER BY key
         {rest}"
    ))
    .bind(to_json(&Vec::from_iter(rows)))
    .bind(format!("{:016x}", fastrand::u64(..)))
}
