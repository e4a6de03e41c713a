//! Why a file has no header that can be used.

use super::fields::Field;
use crate::source::notation::excerpt;
use crate::source::row::SchemaError;

/// The header must start within this many lines.
pub(super) const HEAD_LINES: usize = 100;
/// The most columns that a message lists.
const LISTED_COLUMNS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub(super) enum HeaderError {
    #[error(
        "rows cannot be read into `{0}`; use a struct with named fields and no `#[serde(flatten)]`, \
         or a `Row` with a `schema` of at least one column"
    )]
    NotAStruct(&'static str),
    #[error("the file is empty; check that it was written or copied in full")]
    Empty,
    #[error(
        "this is not text, or it is UTF-16 with no byte-order mark; save it as CSV in UTF-8, or set `encoding`"
    )]
    Binary,
    #[error(
        "no header ends in the first MiB; check that the file is CSV and its quotes are closed"
    )]
    Endless,
    #[error(
        "none of the first {HEAD_LINES} lines names a column such as {wanted}, and line {line} has \
         {found}; add a header, or name the columns with `columns` if it has none, or set the \
         delimiter"
    )]
    NotFound {
        wanted: String,
        line: u64,
        found: String,
    },
    #[error(
        "the header on line {line} has no column {missing}; it has {found}; correct the header, or \
         give the field `#[serde(rename)]`, or `#[serde(default)]` if its column may be absent"
    )]
    Missing {
        line: u64,
        missing: String,
        found: String,
    },
    #[error(
        "line {line} looks like a record, and is above the header on line {header}; move the header \
         to the top, or set `skip_lines` to {} if the lines above it are titles",
        header - 1
    )]
    RecordAbove { line: u64, header: u64 },
    #[error(
        "the lines that `skip_lines` leaves out do not end within the file or its first MiB; set `skip_lines` \
         lower"
    )]
    Skipped,
    #[error(
        "`columns` has {columns} names, and none of the first {HEAD_LINES} lines has that many \
         cells; name every column, or set `delimiter`"
    )]
    Width { columns: usize },
    #[error(
        "both {0:?} and {1:?} split the first lines into the cells that `columns` names; set \
         `delimiter`"
    )]
    Tie(char, char),
    #[error(
        "the header on line {line} has no column {missing}; it has {found}; correct the header, or \
         give the column the `alias` that it has there"
    )]
    Required {
        line: u64,
        missing: String,
        found: String,
    },
    #[error("`columns` has no {0}, which is required; add it")]
    RequiredUnnamed(String),
    #[error(transparent)]
    Schema(SchemaError),
    #[error(
        "line {line} has {found}, which is data and no header; name the columns with `columns`, and \
         if that line is a header after all, set `skip_lines` to {line} too; if the file has one \
         column, set another `delimiter`"
    )]
    Data { line: u64, found: String },
    #[error(
        "line {0} and line {1} could each be the header; set `skip_lines` to {0} if it is the second, \
         or else give each column a name in the first"
    )]
    Rivals(u64, u64),
    /// It does not say "set", so inference goes on without the file, which may be a title and no rows.
    #[error(
        "none of the first {HEAD_LINES} lines has as many cells as most of those below it, so none \
         is the header; give `delimiter`, or `skip_lines` if the file starts with titles, or \
         `columns` if it has no header"
    )]
    Shapeless,
    #[error("both {0:?} and {1:?} split the header and the first rows alike; set `delimiter`")]
    Delimiters(char, char),
    #[error(
        "columns {0} and {1} have the same name; rename one, or set `skip_lines` to leave the header \
         out, and name all the columns with `columns`"
    )]
    Repeated(String, String),
    #[error("`columns` has no {0}; add it, or give the field `#[serde(default)]`")]
    Unnamed(String),
    #[error(
        "column {0} is not in the schema; `ignore` it, or make it the `alias` of a column there"
    )]
    Unknown(String),
    #[error("columns {0} and {1} both match the field {2}; rename or remove one")]
    TwoColumns(String, String, String),
    #[error("column {0} matches the fields {1} and {2}; spell it exactly as one of them")]
    TwoFields(String, String, String),
}

pub(super) fn label(field: &Field) -> String {
    format!("`{}`", field.names.join("` or `"))
}

pub(super) fn list(columns: &[String]) -> String {
    let mut shown: Vec<_> = columns
        .iter()
        .take(LISTED_COLUMNS)
        .map(|c| excerpt(c))
        .collect();
    if columns.len() > LISTED_COLUMNS {
        shown.push(format!("and {} more", columns.len() - LISTED_COLUMNS));
    }
    shown.join(", ")
}
