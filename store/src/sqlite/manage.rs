//! SQLite's part of the statements that list and change jobs and queues.

use jiff::Timestamp;
use serde_json::{Map, Value};
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Row, Sqlite};

use super::jobs::{ABRIDGED_COLUMNS, COLUMNS, decode, statement};
use super::{Link, sound, time};
use crate::manage::{Argument, Arguments, Dialect, StoredRow};
use crate::queue::to_json;
use crate::{JobRow, QueueRow};

const DIALECT: Dialect = Dialect {
    job: COLUMNS,
    abridged_job: ABRIDGED_COLUMNS,
    queue: concat!(
        "name, json(coalesce(",
        sound!("metadata"),
        ", '{}')), paused_at, created_at, updated_at"
    ),
    // The caller's transaction may be a deferred one, which waits its turn only if it writes first.
    lock_job: "UPDATE river_job SET attempt = attempt WHERE id = {} RETURNING {job}",
    indexed_by: "INDEXED BY {}",
    by_id: "NOT INDEXED",
    skip_locked: "",
    in_list: "IN (SELECT value FROM json_each({}))",
    has_all_tags: concat!(
        "NOT EXISTS (
        SELECT value FROM json_each({}) EXCEPT SELECT value FROM json_each(",
        sound!("job.tags"),
        "))"
    ),
    has_any_tag: concat!(
        "EXISTS (
        SELECT value FROM json_each({}) INTERSECT SELECT value FROM json_each(",
        sound!("job.tags"),
        "))"
    ),
    json: "jsonb({})",
    // The column's default has no fraction, so one time may be there in two spellings.
    schedule_order: "datetime(job.scheduled_at, 'subsec')",
    spellings,
    contains: |arguments, object| has_members(sound!("job.metadata"), 0, object, arguments),
};

/// Other writers leave out the zeros that end a fraction, or all of it.
fn spellings(time: Timestamp) -> [Argument; 2] {
    let full = time::write(time);
    let short = full.trim_end_matches('0').trim_end_matches('.').to_owned();
    [Argument::Text(short), Argument::Time(time)]
}

/// The condition that the object `json` has each member of `wanted`, with a value that contains
/// the wanted one. Names are compared as values, since a path would need them escaped.
fn has_members(
    json: &str,
    depth: usize,
    wanted: &Map<String, Value>,
    arguments: &mut Arguments,
) -> String {
    all(wanted.iter().map(|(key, value)| {
        let named = format!("item{depth}.key = {}", arguments.text(key));
        has_item(json, depth, &named, value, arguments)
    }))
}

/// The condition that some item of the object or array `json` is `named` and contains `wanted`.
fn has_item(
    json: &str,
    depth: usize,
    named: &str,
    wanted: &Value,
    arguments: &mut Arguments,
) -> String {
    let item = format!("item{depth}");
    let inner = format!("{item}.value");
    // It is printed and parsed again, which damaged JSONB may not survive.
    let nested = format!("iif(json_valid({inner}), {inner}, NULL)");
    let (types, test) = match wanted {
        Value::Null => ("'null'", all([])),
        Value::Bool(true) => ("'true'", all([])),
        Value::Bool(false) => ("'false'", all([])),
        Value::Number(number) => {
            let number = arguments.text(number.to_string());
            ("'integer', 'real'", format!("{inner} = ({number} ->> '$')"))
        }
        Value::String(text) => ("'text'", format!("{inner} = {}", arguments.text(text))),
        Value::Array(values) => {
            let has = |value| has_item(&nested, depth + 1, "TRUE", value, arguments);
            ("'array'", all(values.iter().map(has)))
        }
        Value::Object(members) => (
            "'object'",
            has_members(&nested, depth + 1, members, arguments),
        ),
    };
    // Only `CASE` promises to check the type before the value is parsed as JSON.
    format!(
        "EXISTS (SELECT 1 FROM json_each({json}) AS {item}
                 WHERE CASE WHEN {named} AND {item}.type IN ({types}) THEN {test} END)"
    )
}

/// A flat `CASE`, since a long chain of `AND` would pass SQLite's limit on an expression's depth.
fn all(conditions: impl IntoIterator<Item = String>) -> String {
    let refuse = |condition| format!("WHEN NOT {condition} THEN FALSE ");
    match String::from_iter(conditions.into_iter().map(refuse)) {
        none if none.is_empty() => "TRUE".to_owned(),
        refusals => format!("CASE {refusals} ELSE TRUE END"),
    }
}

impl StoredRow for SqliteRow {
    fn job(self) -> sqlx::Result<JobRow> {
        decode(self)
    }

    fn queue(self) -> sqlx::Result<QueueRow> {
        let text = |column| self.try_get_unchecked::<Option<&str>, _>(column);
        let time = |column| text(column).map(|text| text.and_then(time::read));
        Ok(QueueRow {
            name: self.try_get_unchecked(0)?,
            metadata: self.try_get_unchecked(1)?,
            paused_at: time(2)?,
            created_at: time(3)?.unwrap_or_default(),
            updated_at: time(4)?.unwrap_or_default(),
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
    ) -> Query<'static, Sqlite, SqliteArguments> {
        let query = statement(self.fill(sql));
        arguments
            .0
            .into_iter()
            .fold(query, |query, argument| match argument {
                Argument::Integer(value) => query.bind(value),
                Argument::Integers(values) => query.bind(to_json(&values)),
                Argument::Text(value) => query.bind(value),
                Argument::Texts(values) => query.bind(to_json(&values)),
                Argument::Time(value) => query.bind(time::write(value)),
            })
    }
}
