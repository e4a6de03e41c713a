//! JSON that is typed or stored. Numbers stay text throughout, so that no digit is lost.

use std::borrow::Cow;
use std::collections::BTreeMap;

use braidway::{AttemptError, JobRow};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// JSON from the operator.
#[derive(Clone, Debug)]
pub(super) struct Given {
    /// What to store.
    pub(super) text: Box<RawValue>,
    /// The same, as a worker would read it.
    pub(super) value: Value,
}

impl Given {
    pub(super) fn parse(text: &str) -> serde_json::Result<Self> {
        let value = serde_json::from_str(text)?;
        let text = RawValue::from_string(respell(text)?.into_owned())?;
        Ok(Self { text, value })
    }

    /// Reads an argument of the command.
    pub(super) fn argument(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|cause| {
            format!(r#"{cause}; write JSON, in the shell's quotes, as in '{{"order": 7}}'"#)
        })
    }
}

/// Valid JSON, with its strings escaped as the library would. A unique key is a hash of the text,
/// in which `"\u00e9"` and `"é"` would otherwise differ.
fn respell(json: &str) -> serde_json::Result<Cow<'_, str>> {
    if !json.contains('\\') {
        return Ok(json.into());
    }
    let (mut spelt, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(quote) = rest.find('"') {
        spelt += &rest[..quote];
        let mut strings = serde_json::Deserializer::from_str(&rest[quote..]).into_iter::<String>();
        spelt += &serde_json::to_string(&strings.next().transpose()?)?;
        rest = &rest[quote + strings.byte_offset()..];
    }
    Ok((spelt + rest).into())
}

/// The first number in `json` that neither an `i64` nor an `f64` holds with all its digits.
pub(super) fn rounded_number(json: &RawValue) -> Option<&str> {
    let text = json.get();
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        return members.into_values().find_map(rounded_number);
    }
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        return items.into_iter().find_map(rounded_number);
    }
    let digits = |number: &str| {
        let mantissa = number.chars().take_while(|c| !matches!(c, 'e' | 'E'));
        let digits = String::from_iter(mantissa.filter(char::is_ascii_digit));
        digits.trim_matches('0').to_owned()
    };
    let float = text.parse::<f64>().ok()?;
    let exact = match text.contains(['.', 'e', 'E']) {
        true => digits(text) == digits(&format!("{float:e}")),
        false => text.parse::<i64>().is_ok(),
    };
    (!exact).then_some(text)
}

/// Stored JSON as it is, or as a string if another program has stored something else.
pub(super) fn stored(json: &str) -> Box<RawValue> {
    let raw = RawValue::from_string(json.to_owned()).or_else(|_| to_raw_value(json));
    raw.unwrap_or_default()
}

/// A job as `--json` prints it.
#[derive(Serialize)]
pub(super) struct Job<'a> {
    id: i64,
    kind: &'a str,
    queue: &'a str,
    state: &'static str,
    args: Box<RawValue>,
    metadata: Box<RawValue>,
    tags: &'a [String],
    priority: u8,
    attempt: u16,
    max_attempts: u16,
    attempted_by: &'a [String],
    errors: &'a [AttemptError],
    created_at: Timestamp,
    scheduled_at: Timestamp,
    attempted_at: Option<Timestamp>,
    finalized_at: Option<Timestamp>,
    unique_key: Option<String>,
}

impl<'a> From<&'a JobRow> for Job<'a> {
    fn from(job: &'a JobRow) -> Self {
        Self {
            id: job.id.0,
            kind: &job.kind,
            queue: &job.queue,
            state: job.state.as_str(),
            args: stored(&job.args),
            metadata: stored(&job.metadata),
            tags: &job.tags,
            priority: job.priority,
            attempt: job.attempt,
            max_attempts: job.max_attempts,
            attempted_by: &job.attempted_by,
            errors: &job.errors,
            created_at: job.created_at,
            scheduled_at: job.scheduled_at,
            attempted_at: job.attempted_at,
            finalized_at: job.finalized_at,
            unique_key: job.unique_key.as_deref().map(hex),
        }
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
