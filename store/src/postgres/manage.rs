//! PostgreSQL's part of the statements that list and change jobs and queues.

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{FromRow, Postgres};

use super::Link;
use super::jobs::{ABRIDGED_COLUMNS, COLUMNS, decode};
use super::time::{Place, Time};
use crate::manage::{Argument, Arguments, Dialect, StoredRow};
use crate::queue::to_json;
use crate::{JobRow, QueueRow};

const DIALECT: Dialect = Dialect {
    job: COLUMNS,
    abridged_job: ABRIDGED_COLUMNS,
    queue: "name, metadata::text, paused_at, created_at, updated_at",
    lock_job: "SELECT {job} FROM {schema}.river_job AS job WHERE id = {} FOR UPDATE",
    indexed_by: "",
    by_id: "",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    in_list: "= ANY ({})",
    has_all_tags: "job.tags::text[] @> {}",
    has_any_tag: "job.tags::text[] && {}",
    json: "{}::jsonb",
    schedule_order: "job.scheduled_at",
    spellings: |time| [Argument::Time(time), Argument::Time(time)],
    contains: |arguments, object| {
        format!("job.metadata @> {}::jsonb", arguments.text(to_json(object)))
    },
};

impl StoredRow for PgRow {
    fn job(self) -> sqlx::Result<JobRow> {
        decode(self)
    }

    fn queue(self) -> sqlx::Result<QueueRow> {
        let (name, metadata, paused_at, Time(created_at), Time(updated_at)) =
            FromRow::from_row(&self)?;
        Ok(QueueRow {
            name,
            metadata,
            paused_at: Option::map(paused_at, |Time(time)| time),
            created_at,
            updated_at,
        })
    }
}

impl Link<'_> {
    pub(crate) fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    pub(crate) fn bound(
        &self,
        sql: &str,
        arguments: Arguments,
    ) -> Query<'static, Postgres, PgArguments> {
        let query = sqlx::query(self.sql(sql));
        arguments
            .0
            .into_iter()
            .fold(query, |query, argument| match argument {
                Argument::Integer(value) => query.bind(value),
                Argument::Integers(values) => query.bind(values),
                Argument::Text(value) => query.bind(value),
                Argument::Texts(values) => query.bind(values),
                Argument::Time(value) => query.bind(Place(value)),
            })
    }
}
