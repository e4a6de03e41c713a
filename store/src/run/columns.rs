//! Reading a run's row, in the same way on both databases.

use jiff::Timestamp;
use sqlx::{ColumnIndex, Decode, FromRow, Type};

use super::counts::PartCounts;
use crate::dialect::{Dialect, Vendor};
use crate::json::from_stored_json;
use crate::{Account, Error, Query, RunId, RunRow, RunState, Terms};

impl Dialect {
    /// What a statement selects for [`one`] or [`all`].
    pub(super) fn run_columns(&self) -> String {
        let millis = |time: &str| match self.vendor {
            Vendor::Postgres => format!("CAST(extract(epoch FROM {time}) * 1000 AS bigint)"),
            Vendor::Sqlite => format!("CAST(unixepoch({time}, 'subsec') * 1000 AS integer)"),
        };
        let times = ["created_at", "opened_at", "resumed_at", "finished_at"]
            .map(|column| format!("{} AS {column}", millis(column)));
        format!(
            "id, pipeline, input_name, input_size, shape, reject_limit, state, error, max_rejects, \
             edges, revision, progress, listed, read, added, written, rejected, filtered, \
             absorbed, held, passed_by_part, rejected_by_part, resumed_from, {}, {} AS seen_at",
            times.join(", "),
            millis(self.now),
        )
    }
}

pub(super) async fn all(query: Query<'_>) -> Result<Vec<RunRow>, Error> {
    let rows = query.fetch().await?;
    Ok(rows.into_iter().map(|Stored(run)| run).collect())
}

pub(super) async fn one(query: Query<'_>) -> Result<Option<RunRow>, Error> {
    Ok(all(query).await?.pop())
}

pub(super) struct Stored(pub(super) RunRow);

impl<'r, R: sqlx::Row> FromRow<'r, R> for Stored
where
    &'static str: ColumnIndex<R>,
    i64: Decode<'r, R::Database> + Type<R::Database>,
    f64: Decode<'r, R::Database> + Type<R::Database>,
    bool: Decode<'r, R::Database> + Type<R::Database>,
    String: Decode<'r, R::Database> + Type<R::Database>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        let text = |column: &'static str| row.try_get::<String, _>(column);
        let number = |column: &'static str| row.try_get::<Option<i64>, _>(column);
        let count = |column| number(column).map(|count| count.unwrap_or(0) as u64);
        let instant = |millis| Timestamp::from_millisecond(millis).unwrap_or_default();
        let time = |column| count(column).map(|millis| instant(millis as i64));
        Ok(Self(RunRow {
            id: RunId(row.try_get("id")?),
            pipeline: text("pipeline")?,
            input_name: text("input_name")?,
            input_size: number("input_size")?.map(|size| size as u64),
            reject_limit: row.try_get("reject_limit")?,
            state: match &*text("state")? {
                "paused" => RunState::Paused,
                "cancelled" => RunState::Cancelled,
                "finished" => RunState::Finished,
                "failed" => RunState::Failed(text("error")?),
                _ => RunState::Running,
            },
            terms: Terms {
                edges: from_stored_json(Some(&text("edges")?)),
                shape: from_stored_json(Some(&text("shape")?)),
            },
            max_rejects: number("max_rejects")?.map(|most| most as u64),
            revision: row.try_get("revision")?,
            progress: count("progress")?,
            listed: row.try_get("listed")?,
            account: Account {
                read: count("read")?,
                added: count("added")?,
                written: count("written")?,
                rejected: count("rejected")?,
                filtered: count("filtered")?,
                absorbed: count("absorbed")?,
                held: count("held")?,
            },
            counts: PartCounts {
                passed: from_stored_json(Some(&text("passed_by_part")?)),
                rejected: from_stored_json(Some(&text("rejected_by_part")?)),
            },
            created_at: time("created_at")?,
            opened_at: time("opened_at")?,
            resumed_at: time("resumed_at")?,
            resumed_from: count("resumed_from")?,
            finished_at: number("finished_at")?.map(instant),
            seen_at: time("seen_at")?,
        }))
    }
}
