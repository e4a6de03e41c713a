//! The statements that insert jobs.
//!
//! A batch travels as one JSON array, so that a statement's text does not depend on its size.

use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Row, Sqlite};

use super::new_job::Made;
use crate::connection::sqlite::{Conn, statement, time};
use crate::dialect::NOW;
use crate::job::phrases::sqlite::{COLUMNS, HOLDS_KEY, METADATA};
use crate::job::read::sqlite::decode;
use crate::json::to_json;
use crate::notification::sqlite::notify;
use crate::{Inserted, JobId, NewJob, Notification};

/// Where every client records which insert wrote a row. A duplicate comes back with another's.
const NONCE: &str = r#"'$."river:unique_nonce"'"#;

/// It changes nothing, and makes the statement return the holder.
const KEEP_HOLDER: &str = "DO UPDATE SET kind = river_job.kind";

const TARGET: &str = "
    kind, queue, state, args, metadata, tags, priority, max_attempts, scheduled_at, created_at";

/// What [`made`] reads.
const MADE: &str = "id, json(args), json(metadata), created_at, scheduled_at";

impl NewJob {
    fn is_like(&self, other: &Self) -> bool {
        (self.state, self.priority, self.max_attempts, self.due)
            == (other.state, other.priority, other.max_attempts, other.due)
            && (&self.kind, &self.queue, &self.metadata, &self.tags)
                == (&other.kind, &other.queue, &other.metadata, &other.tags)
    }
}

/// Inserts jobs that are not unique and sends `news`, both or neither.
pub(super) async fn insert_plain(
    conn: &mut Conn<'_>,
    jobs: &[NewJob],
    news: &[Notification],
) -> sqlx::Result<Vec<Made>> {
    let mut tx = conn.begin().await?;
    let made = match jobs {
        [first, rest @ ..] if rest.iter().all(|job| job.is_like(first)) => {
            insert_alike(&mut tx, jobs).await?
        }
        _ => {
            let query = insertion(jobs, "NULL, NULL", &format!("RETURNING {MADE}"));
            query.try_map(made).fetch_all(tx.raw()).await?
        }
    };
    if !news.is_empty() {
        notify(&mut tx, news).await?;
    }
    tx.commit().await.map(|()| made)
}

/// Inserts jobs that differ only in their arguments, as those of a large batch usually do. The one
/// writer gives them consecutive ids, so the last row says all that there is to read back.
async fn insert_alike(conn: &mut Conn<'_>, jobs: &[NewJob]) -> sqlx::Result<Vec<Made>> {
    let (first, args) = (&jobs[0], Vec::from_iter(jobs.iter().map(|job| &job.args)));
    let query = statement(format!(
        "INSERT INTO river_job ({TARGET})
         SELECT $3, $4, $5, jsonb(value), (SELECT jsonb_set($6, {NONCE}, $2)), (SELECT jsonb($7)),
                $8, $9, (SELECT coalesce($10, datetime('now', $11, 'subsec'), {NOW})), (SELECT {NOW})
         FROM json_each($1)"
    ));
    let query = query
        .bind(to_json(&args))
        .bind(nonce())
        .bind(&first.kind)
        .bind(&first.queue)
        .bind(first.state.as_str())
        .bind(&first.metadata)
        .bind(to_json(&first.tags))
        .bind(first.priority)
        .bind(first.max_attempts)
        .bind(first.due.time().map(time::write))
        .bind(delay(first));
    let id = query.execute(conn.raw()).await?.last_insert_rowid();
    let query = statement(format!("SELECT {MADE} FROM river_job WHERE id = $1")).bind(id);
    let last = query.try_map(made).fetch_all(conn.raw()).await?.pop();
    let last = last.ok_or(sqlx::Error::RowNotFound)?;
    let each = |(job, id): (&NewJob, i64)| Made {
        id: JobId(id),
        args: job.args.clone(),
        metadata: last.metadata.clone(),
        ..last
    };
    Ok(jobs
        .iter()
        .zip(id + 1 - jobs.len() as i64..)
        .map(each)
        .collect())
}

pub(super) async fn insert_unique(
    conn: &mut Conn<'_>,
    jobs: &[NewJob],
    _keys: usize,
) -> sqlx::Result<Vec<Inserted>> {
    let rest = format!(
        "ON CONFLICT (unique_key) WHERE {HOLDS_KEY} {KEEP_HOLDER}
         RETURNING {COLUMNS}, {METADATA} ->> {NONCE} IS NOT $2"
    );
    let inserted = |row: SqliteRow| {
        let duplicate = row.try_get_unchecked(row.len() - 1)?;
        decode(row).map(|job| Inserted { job, duplicate })
    };
    let query = insertion(jobs, "unhex(value ->> 10), value ->> 11", &rest);
    query.try_map(inserted).fetch_all(conn.raw()).await
}

/// `key` gives the two unique columns, and `rest` ends the statement.
fn insertion(jobs: &[NewJob], key: &str, rest: &str) -> Query<'static, Sqlite, SqliteArguments> {
    let rows = jobs.iter().map(|job| {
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
            delay(job),
            job.unique_key.as_ref().map(hex::encode),
            job.unique_mask(),
        )
    });

    statement(format!(
        "INSERT INTO river_job ({TARGET}, unique_key, unique_states)
         SELECT value ->> 0, value ->> 1, value ->> 2, jsonb(value ->> 3),
                jsonb_set(value ->> 4, {NONCE}, $2), jsonb_extract(value, '$[5]'),
                value ->> 6, value ->> 7,
                coalesce(value ->> 8, datetime('now', value ->> 9, 'subsec'), {NOW}), {NOW},
                {key}
         FROM json_each($1) ORDER BY key
         {rest}"
    ))
    .bind(to_json(&Vec::from_iter(rows)))
    .bind(nonce())
}

fn nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}

fn delay(job: &NewJob) -> Option<String> {
    (job.due.delay()).map(|delay| format!("{:.3} seconds", delay.as_secs_f64()))
}

fn made(row: SqliteRow) -> sqlx::Result<Made> {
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
}
