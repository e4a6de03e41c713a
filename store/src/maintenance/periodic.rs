//! The statements on `braidway_periodic`.

use std::time::Duration;

use jiff::Timestamp;

use super::Maintenance;
use crate::Error;
use crate::connection::read_time;

/// Where a periodic job is in its schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeriodicCursor {
    /// What tells the schedule from another.
    pub schedule: String,
    /// The first occurrence not yet inserted, in whole milliseconds.
    pub next_at: Option<Timestamp>,
}

impl Maintenance<'_, '_> {
    /// The cursor of a periodic job, if it has one.
    pub async fn cursor(mut self, id: &str) -> Result<Option<PeriodicCursor>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let rfc3339 = dialect.rfc3339("moment");
        let sql = format!(
            "SELECT schedule, {rfc3339} FROM (
             SELECT schedule, next_at AS moment FROM {schema}.braidway_periodic
             WHERE id = $1) AS periodic"
        );
        let read = |(schedule, next_at): (String, Option<String>)| {
            let next_at = next_at.as_deref().map(read_time).transpose()?;
            Ok(PeriodicCursor { schedule, next_at })
        };
        let mut rows = self.query(&sql).bind(id).fetch().await?;
        rows.pop().map(read).transpose()
    }

    /// Moves a cursor, or makes one if `from` is `None`. Returns `false`, and changes nothing, if it
    /// is not where the caller thinks. Of two transactions that make the same move, one succeeds.
    pub async fn move_cursor(
        mut self,
        id: &str,
        from: Option<&PeriodicCursor>,
        to: &PeriodicCursor,
    ) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let time_1 = dialect.time("$1");
        let time_2 = dialect.time("$2");
        let sql = match from {
            Some(_) => {
                format!(
                    "UPDATE {schema}.braidway_periodic SET schedule = $4, next_at = {time_1}
                     WHERE id = $3 AND schedule = $5 AND next_at IS NOT DISTINCT FROM {time_2}"
                )
            }
            None => {
                format!(
                    "INSERT INTO {schema}.braidway_periodic (id, schedule, next_at)
                     VALUES ($3, $4, {time_1}) ON CONFLICT (id) DO NOTHING"
                )
            }
        };
        let time = |cursor: &PeriodicCursor| cursor.next_at.map(|time| time.to_string());
        let query = self.query(&sql).bind(time(to)).bind(from.and_then(time));
        let mut query = query.bind(id).bind(&*to.schedule);
        if let Some(from) = from {
            query = query.bind(&*from.schedule);
        }
        Ok(query.execute().await? == 1)
    }

    /// The periodic jobs whose schedule has ended, or whose next occurrence is overdue by `age`.
    pub async fn idle_cursors(mut self, age: Duration) -> Result<Vec<String>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let then = dialect.now_plus("$1");
        let sql = format!(
            "SELECT id FROM {schema}.braidway_periodic
             WHERE next_at IS NULL OR next_at < {then}"
        );
        let rows = self.query(&sql).bind(-age.as_secs_f64()).fetch().await?;
        Ok(rows.into_iter().map(|(id,)| id).collect())
    }

    /// Deletes a cursor.
    pub async fn forget_cursor(mut self, id: &str) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!("DELETE FROM {schema}.braidway_periodic WHERE id = $1");
        self.query(&sql).bind(id).execute().await.map(drop)
    }
}
