//! How each database finds and orders the jobs of a selection.

use serde_json::{Map, Value};

use super::arguments::Arguments;
use crate::dialect::{Dialect, Vendor, sound};
use crate::json::to_json;

impl Dialect {
    /// Follows a table's name, to have it read through an index.
    pub(super) fn indexed_by(&self, index: &str) -> String {
        match self.vendor {
            Vendor::Postgres => String::new(),
            Vendor::Sqlite => format!("INDEXED BY {index}"),
        }
    }

    /// Follows a table's name, to have it read by id, whatever other conditions there are.
    pub(super) fn by_id(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "",
            Vendor::Sqlite => "NOT INDEXED",
        }
    }

    /// What sorts jobs by `scheduled_at`.
    pub(super) fn schedule_order(&self) -> &'static str {
        match self.vendor {
            Vendor::Postgres => "job.scheduled_at",
            // The column's default has no fraction, so one time may be there in two spellings.
            Vendor::Sqlite => "datetime(job.scheduled_at, 'subsec')",
        }
    }

    /// Follows an expression, to test whether it is in a list of [`Arguments`].
    pub(super) fn in_list(&self, list: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("= ANY ({list})"),
            Vendor::Sqlite => format!("IN (SELECT value FROM json_each({list}))"),
        }
    }

    pub(super) fn has_all_tags(&self, list: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("job.tags::text[] @> {list}"),
            Vendor::Sqlite => {
                format!("NOT EXISTS (SELECT value FROM json_each({list}) EXCEPT {TAGS})")
            }
        }
    }

    pub(super) fn has_any_tag(&self, list: &str) -> String {
        match self.vendor {
            Vendor::Postgres => format!("job.tags::text[] && {list}"),
            Vendor::Sqlite => {
                format!("EXISTS (SELECT value FROM json_each({list}) INTERSECT {TAGS})")
            }
        }
    }

    /// The condition that a job's metadata contains an object.
    pub(super) fn contains(
        &self,
        object: &Map<String, Value>,
        arguments: &mut Arguments,
    ) -> String {
        match self.vendor {
            Vendor::Postgres => {
                format!("job.metadata @> {}::jsonb", arguments.text(to_json(object)))
            }
            Vendor::Sqlite => has_members(sound!("job.metadata"), 0, object, arguments),
        }
    }
}

/// A job's tags, on SQLite.
const TAGS: &str = concat!("SELECT value FROM json_each(", sound!("job.tags"), ")");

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
