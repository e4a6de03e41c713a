//! Finding a file's header and delimiter: they are the ones that spell the struct's fields.

use std::cmp::Reverse;
use std::iter;

use serde::de::DeserializeOwned;

use super::cell::{ParseError, excerpt};
use super::fields::{Field, fields_of};
use super::names::{Names, nearest};
use super::records::{Layout, RecordBuffer};
use super::split::{can_delimit, is_blank, line_starts, span, split, unquote};
use crate::source::escape::escape_invalid;

/// The delimiters that are tried, unless one is set or declared.
pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header must end within this many bytes of text.
pub(super) const HEAD_BYTES: usize = 1 << 20;
/// The header must start within this many lines.
const HEAD_LINES: usize = 100;
/// The most columns that a message lists.
const LISTED_COLUMNS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub(super) enum HeaderError {
    #[error(
        "rows cannot be read into `{0}`; use a struct with named fields and no `#[serde(flatten)]`"
    )]
    NotAStruct(&'static str),
    #[error("the file is empty; check that it was written or copied in full")]
    Empty,
    #[error("this is not text, or it is UTF-16 with no byte-order mark; save it as CSV in UTF-8")]
    Binary,
    #[error(
        "no header ends in the first MiB; check that the file is CSV and its quotes are closed"
    )]
    Endless,
    #[error(
        "none of the first {HEAD_LINES} lines names a column such as {wanted}, and line {line} has \
         {found}; add a header, or set the delimiter"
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
    #[error("columns {0} and {1} both match the field {2}; rename or remove one")]
    TwoColumns(String, String, String),
    #[error("column {0} matches the fields {1} and {2}; spell it exactly as one of them")]
    TwoFields(String, String, String),
}

/// The start of a file's text.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub(super) text: &'a [u8],
    /// Whether it is all of the text.
    pub(super) ended: bool,
}

/// A record that may be the header.
struct Candidate {
    line: u64,
    delimiter: u8,
    text: Vec<u8>,
    columns: Vec<String>,
    /// How many fields its columns name.
    named: usize,
    /// What follows it.
    body: Body,
}

/// Where a file's records begin.
#[derive(Clone, Copy)]
pub(super) struct Body {
    pub(super) offset: u64,
    pub(super) line: u64,
}

/// Works out how to read `T` from a file, and where its first record is.
pub(super) fn layout<T: DeserializeOwned>(
    head: Head<'_>,
    delimiter: Option<u8>,
    nulls: &[String],
) -> Result<(Layout, Body), HeaderError> {
    let fields = fields_of::<T>().ok_or(HeaderError::NotAStruct(std::any::type_name::<T>()))?;
    let names = Names::new(&fields);
    let header = find(head, delimiter, &names)?;
    let columns = assign(&header.columns, &names)?;
    let layout = Layout {
        delimiter: header.delimiter,
        header: header.text.clone(),
        columns: header.columns.clone(),
        fields: iter::zip(&fields, &columns)
            .filter_map(|(field, &column)| Some((field.key, column?)))
            .collect(),
        nulls: nulls.to_vec(),
    };

    let mut absent: Vec<_> = iter::zip(&fields, &columns)
        .filter_map(|(field, column)| column.is_none().then_some(field))
        .collect();
    if !absent.is_empty() {
        let required = first_required::<T>(&layout, head, header.body);
        absent
            .retain(|field| field.is_option || required.is_some_and(|n| field.names.contains(&n)));
    }
    if absent.is_empty() {
        return Ok((layout, header.body));
    }
    let spare = || {
        header
            .columns
            .iter()
            .filter(|name| names.fields(name).is_empty())
    };
    let missing = absent.iter().map(|field| match nearest(field, spare()) {
        Some(near) => format!("{} (is it {}?)", label(field), excerpt(near)),
        None => label(field),
    });
    Err(HeaderError::Missing {
        line: header.line,
        missing: missing.collect::<Vec<_>>().join(" and no column "),
        found: list(&header.columns),
    })
}

/// The first record that names most of the fields, or else the one that names the most.
fn find(
    head: Head<'_>,
    delimiter: Option<u8>,
    names: &Names<'_>,
) -> Result<Candidate, HeaderError> {
    let declared = declared_delimiter(head.text);
    let delimiters = match delimiter.or(declared) {
        Some(delimiter) => vec![delimiter],
        None => DELIMITERS.to_vec(),
    };
    let starts = iter::once(0).chain(line_starts(head.text));
    let lines = iter::zip(1.., starts).take(HEAD_LINES);

    let mut best: Option<Candidate> = None;
    for (line, start) in lines.skip(declared.is_some().into()) {
        let readings = delimiters
            .iter()
            .map(|&d| candidate(head, line, start, d, names));
        let reading = readings
            .flatten()
            .min_by_key(|reading| Reverse((reading.named, reading.columns.len())));
        let Some(reading) = reading else { continue };
        if reading.named * 2 > names.fields.len() {
            return Ok(reading);
        }
        if best.as_ref().is_none_or(|best| reading.named > best.named) {
            best = Some(reading);
        }
    }
    match best {
        Some(best) if best.named > 0 => Ok(best),
        _ if head.text.contains(&0) => Err(HeaderError::Binary),
        Some(first) => Err(HeaderError::NotFound {
            wanted: label(&names.fields[0]),
            line: first.line,
            found: list(&first.columns),
        }),
        None if head.text.trim_ascii().is_empty() => Err(HeaderError::Empty),
        None => Err(HeaderError::Endless),
    }
}

/// The delimiter in a first line such as `sep=;`, which spreadsheets understand.
fn declared_delimiter(text: &[u8]) -> Option<u8> {
    let line = text.split(|byte| b"\r\n".contains(byte)).next()?;
    match line
        .strip_prefix(b"\"")
        .unwrap_or(line)
        .split_at_checked(4)?
    {
        (key, [delimiter] | [delimiter, b'"']) if key.eq_ignore_ascii_case(b"sep=") => {
            Some(*delimiter).filter(|&delimiter| can_delimit(delimiter))
        }
        _ => None,
    }
}

fn candidate(
    head: Head<'_>,
    line: u64,
    start: usize,
    delimiter: u8,
    names: &Names<'_>,
) -> Option<Candidate> {
    let (text, mut ends) = (&head.text[start..], Vec::new());
    let extent = split(text, delimiter, head.ended, &mut ends).ok()?;
    if is_blank(text, &ends) {
        return None;
    }
    let columns: Vec<String> = (0..ends.len())
        .map(|column| escape_invalid(&text[span(&ends, column)]))
        .map(|cell| unquote(&cell).as_deref().unwrap_or(&cell).to_owned())
        .collect();
    let mut named: Vec<_> = columns.iter().flat_map(|name| names.fields(name)).collect();
    named.sort_unstable();
    named.dedup();
    Some(Candidate {
        line,
        delimiter,
        text: text[..extent.len].to_vec(),
        named: named.len(),
        columns,
        body: Body {
            offset: (start + extent.next) as u64,
            line: line + extent.lines,
        },
    })
}

/// Each field's column, if it has one.
fn assign(columns: &[String], names: &Names<'_>) -> Result<Vec<Option<usize>>, HeaderError> {
    let column = |index: usize| format!("{} ({})", index + 1, excerpt(&columns[index]));
    let field = |index: usize| label(&names.fields[index]);
    let mut assigned = vec![None; names.fields.len()];
    for (index, name) in columns.iter().enumerate() {
        match *names.fields(name) {
            [] => {}
            [only] => {
                if let Some(earlier) = assigned[only].replace(index) {
                    return Err(HeaderError::TwoColumns(
                        column(earlier),
                        column(index),
                        field(only),
                    ));
                }
            }
            [one, other, ..] => {
                return Err(HeaderError::TwoFields(
                    column(index),
                    field(one),
                    field(other),
                ));
            }
        }
    }
    Ok(assigned)
}

/// The first field that has neither a column nor a default.
///
/// serde tells only after it has accepted every other cell of a row. So this tries a row of ones,
/// which suits most types, and then the rows in `head`. If none of those parses either, nothing is
/// known, and a later row that gets that far is rejected for the missing column.
fn first_required<T: DeserializeOwned>(
    layout: &Layout,
    head: Head<'_>,
    body: Body,
) -> Option<&'static str> {
    let ones = vec![&b"1"[..]; layout.columns.len()].join(&layout.delimiter);
    let mut sample = RecordBuffer::default();
    let _ = sample.take(&ones, layout.delimiter, true, 0);
    let mut rest = &head.text[body.offset as usize..];
    while !rest.is_empty()
        && let Ok(extent) = sample.take(rest, layout.delimiter, head.ended, 0)
    {
        rest = &rest[extent.next..];
    }
    let sample = sample.finish();
    (0..sample.count()).find_map(|index| match sample.parse::<T>(index, layout) {
        Ok(_) => Some(None),
        Err(ParseError::Missing(name)) => Some(Some(name)),
        Err(ParseError::Invalid(_)) => None,
    })?
}

fn label(field: &Field) -> String {
    format!("`{}`", field.names.join("` or `"))
}

fn list(columns: &[String]) -> String {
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
