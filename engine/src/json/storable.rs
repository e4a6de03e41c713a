//! What a JSON column can keep, and give back.
//!
//! PostgreSQL refuses a NUL in JSON; so does every database here, so that moving is safe.

use serde_json::{Map, Value};

use crate::Error;
use crate::bounds::require;

/// Deeper values could be stored, but `serde_json` could not read the metadata back.
const MAX_DEPTH: usize = 100;

/// The members of `json`, if it is an object that every database can keep.
pub(crate) fn object(what: &str, json: Value) -> Result<Map<String, Value>, Error> {
    fits(&json, 0).map_err(|problem| Error::invalid(what, problem))?;
    match json {
        Value::Object(members) => Ok(members),
        _ => Err(Error::invalid(what, "must be a JSON object")),
    }
}

/// Checks one member of an object, such as a job's metadata.
pub(crate) fn check_member(name: &str, value: &Value) -> Result<(), &'static str> {
    text_fits(name).and_then(|()| fits(value, 0))
}

/// Checks JSON that has been encoded.
pub(crate) fn check_text(json: &str, what: impl FnOnce() -> String) -> Result<(), Error> {
    let problem = "must not contain a NUL character, which JSON columns cannot store";
    require(!has_nul(json), what, problem)
}

fn has_nul(json: &str) -> bool {
    let backslashes_before =
        |at: usize| json[..at].bytes().rev().take_while(|&b| b == b'\\').count();
    json.match_indices("\\u0000")
        .any(|(at, _)| backslashes_before(at) % 2 == 0)
}

fn text_fits(text: &str) -> Result<(), &'static str> {
    if text.contains('\0') {
        return Err("contains a NUL character, which JSON columns cannot store");
    }
    Ok(())
}

fn fits(value: &Value, depth: usize) -> Result<(), &'static str> {
    match value {
        _ if depth > MAX_DEPTH => Err("is nested over 100 levels deep; flatten it"),
        Value::String(text) => text_fits(text),
        Value::Array(items) => items.iter().try_for_each(|item| fits(item, depth + 1)),
        Value::Object(members) => members
            .iter()
            .try_for_each(|(name, value)| text_fits(name).and_then(|()| fits(value, depth + 1))),
        Value::Null | Value::Bool(_) | Value::Number(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nul_is_told_from_text_that_spells_one() {
        let has = |text: &str| has_nul(&serde_json::to_string(text).unwrap());
        assert!(has("a\0b") && has("\\\0"));
        assert!(!has("\\u0000") && !has("\\\\u0000"));
    }
}
