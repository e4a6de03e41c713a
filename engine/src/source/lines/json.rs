//! Parsing one JSON record, and saying what is wrong with it.

use serde::de::DeserializeOwned;
use serde_path_to_error::{Path, Segment};

use super::whole::Whole;

/// A byte-order mark, which starts a line where files have been joined.
pub(super) const BOM: &str = "\u{feff}";

pub(in crate::source) fn parse_json<T: DeserializeOwned>(line: &str) -> Result<T, String> {
    let line = line.strip_prefix(BOM).unwrap_or(line);
    serde_json::from_str(line).or_else(|_| parse_with_care(line))
}

/// Takes `7.0` for an integer, and keeps track of the field. Most records need neither.
#[cold]
fn parse_with_care<T: DeserializeOwned>(line: &str) -> Result<T, String> {
    let mut json = serde_json::Deserializer::from_str(line);
    let item = serde_path_to_error::deserialize(Whole(&mut json))
        .map_err(|error| field(error.path()) + &describe(error.inner()))?;
    json.end().map_err(|error| describe(&error))?;
    Ok(item)
}

fn field(path: &Path) -> String {
    if path.iter().all(|part| matches!(part, Segment::Unknown)) {
        return String::new();
    }
    let path = path.to_string();
    let path = path.strip_suffix(".?").unwrap_or(&path);
    format!(
        "field `{}`: ",
        path[..path.floor_char_boundary(200)].escape_debug()
    )
}

pub(super) fn describe(error: &serde_json::Error) -> String {
    // Its line would be 1, whichever of the file's this is.
    let message = error.to_string();
    match message.rsplit_once(" at line 1 ") {
        // The field says where, and a column would part rejects that have one cause.
        Some((problem, _)) if error.is_data() => problem.to_owned(),
        Some((problem, column)) => format!("{problem} at {column}"),
        None => message,
    }
}
