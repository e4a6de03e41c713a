//! Finding a file's header by a schema, of whose columns it may have only a few.
//!
//! A reader looks for the header again in a text that ends with it. So the choice of line never rests on
//! what is below it, and without rows there are no more errors than with them.

use std::sync::Arc;

use super::assign::numbered;
use super::error::{HeaderError, label, list};
use super::head::{Body, Candidate, Head, candidates, not_found, records, stand_in, syntaxes, top};
use super::layout::{Dialect, Layout};
use super::names::given_names;
use super::schema::{RowShape, field_for};
use super::sniff::{FIRST_ROWS, is_record};
use super::split::Syntax;
use crate::source::notation::excerpt;
use crate::source::row::{Schema, SchemaError};

/// Works out how to read rows of this schema from a file, and where its first record is.
pub(super) fn layout(
    head: Head<'_>,
    dialect: &Dialect,
    schema: &Schema,
) -> Result<(Layout, Body), HeaderError> {
    let (top, syntaxes) = (top(head, dialect)?, syntaxes(head, dialect));
    let mut header = match &dialect.columns {
        Some(columns) => stand_in(head, top, &syntaxes, columns)?,
        None => find(head, top, &syntaxes, schema)?,
    };
    let lone = (header.columns.len() == 1 && dialect.columns.is_none())
        .then(|| lone_delimiter(head, &header, &syntaxes))
        .flatten();
    header.delimiter = lone.unwrap_or(header.delimiter);
    let syntax = dialect.syntax(header.delimiter);
    let rows = || {
        let rows = records(head, header.body, syntax).take(FIRST_ROWS);
        Vec::from_iter(rows.filter(|row| header.heads(row)))
    };

    let names = given_names(&header.columns);
    let (assigned, unnamed) = assign(&header.columns, &names, schema)?;
    check_required(&header, &assigned, dialect, schema)?;
    if header.offset > top.offset as usize || !unnamed.is_empty() {
        let rows = rows();
        let mut above = records(head, top, syntax).take_while(|it| it.offset < header.offset);
        if let Some(record) = above.find(|it| is_record(it, &header, &rows)) {
            let (line, header) = (record.line, header.line);
            return Err(HeaderError::RecordAbove { line, header });
        }
        let is_in_use = |&&column: &&usize| {
            let cells = rows.iter().filter_map(|row| row.columns.get(column));
            2 * cells.filter(|cell| !cell.is_empty()).count() > rows.len()
        };
        if let Some(&column) = unnamed.iter().find(is_in_use) {
            return Err(HeaderError::Unknown(numbered(&names, column)));
        }
    }

    let present = schema.columns().iter().zip(assigned);
    let present = Vec::from_iter(present.filter_map(|(it, column)| Some((it, column?))));
    let fields = Vec::from_iter(present.iter().map(|(it, _)| field_for(it)));
    let bound = Vec::from_iter(fields.iter().zip(present.iter().map(|(_, column)| *column)));
    let (text, columns) = (&header.text, &header.columns);
    let mut layout = Layout::new(dialect, header.delimiter, text, columns, names, &bound);
    layout.header_line = dialect.columns.is_none().then_some(header.line);

    layout.takes_any_text |= present.iter().all(|(it, _)| it.takes_any_text());
    layout.shape = Some(RowShape {
        names: Arc::from_iter(present.iter().map(|(it, _)| it.name().to_owned())),
        columns: Vec::from_iter(present.iter().map(|&(it, _)| it.clone())),
        unnamed,
        is_lone: lone.is_some(),
    });
    Ok((layout, header.body))
}

/// The first record most of whose names, and at least two, are the schema's. Failing that it is the first
/// with one name that is, or else the likeliest, for its error.
fn find(
    head: Head<'_>,
    top: Body,
    syntaxes: &[Syntax],
    schema: &Schema,
) -> Result<Candidate, HeaderError> {
    let naming = |columns: &[String]| {
        let is_known = |name: &&String| {
            !name.is_empty() && !matches!(schema.find(name), Err(SchemaError::Unknown(_)))
        };
        let mut named = Vec::from_iter(columns.iter().filter(is_known));
        named.sort_unstable();
        named.dedup();
        named.len()
    };
    // The best of the others, the first with only one cell, and the line that follows that.
    let (mut best, mut lone, mut after) = (None::<Candidate>, None::<Candidate>, None);
    for reading in candidates(head, top, syntaxes, naming) {
        if reading.named >= 2 && reading.named * 2 > reading.filled() {
            // One name may be a title, but not if it has rows of its own.
            return match after {
                Some(line) => Err(HeaderError::RecordAbove {
                    line,
                    header: reading.line,
                }),
                None => Ok(unless_below(best, reading)),
            };
        } else if lone.is_some() {
            after.get_or_insert(reading.line);
        } else if (reading.named, reading.filled()) == (1, 1) {
            lone = Some(reading);
        } else if best.as_ref().is_none_or(|best| reading.named > best.named) {
            best = Some(reading);
        }
    }
    match (best, lone) {
        (best, Some(lone)) => Ok(unless_below(best, lone)),
        (Some(best), None) if best.named > 0 => Ok(best),
        (first, None) => Err(not_found(head, first, excerpt(schema.columns()[0].name()))),
    }
}

/// Names of the schema are values if they are below a header that has one of them, and others.
fn unless_below(earlier: Option<Candidate>, reading: Candidate) -> Candidate {
    let is_header = |it: &Candidate| it.named > 0 && it.filled() >= reading.filled();
    earlier.filter(is_header).unwrap_or(reading)
}

/// Another delimiter than the comma, if most values of a file's only column have one, as `7,25` does.
fn lone_delimiter(head: Head<'_>, header: &Candidate, syntaxes: &[Syntax]) -> Option<u8> {
    let split_rows = |syntax| {
        let rows = records(head, header.body, syntax).take(FIRST_ROWS);
        rows.fold((0, 0), |(split, all), row| {
            (split + usize::from(!header.heads(&row)), all + 1)
        })
    };
    let (&comma, others) = syntaxes.split_first()?;
    let (split, all) = split_rows(comma);
    let mut others = others.iter().filter(|_| 2 * split > all);
    Some(others.find(|&&it| split_rows(it).0 == 0)?.delimiter)
}

/// The file's column for each of the schema's, and those that have neither a name nor a place.
fn assign(
    written: &[String],
    names: &[String],
    schema: &Schema,
) -> Result<(Vec<Option<usize>>, Vec<usize>), HeaderError> {
    let (mut assigned, mut unnamed) = (vec![None; schema.columns().len()], Vec::new());
    for (column, name) in names.iter().enumerate() {
        let is_unnamed = written[column].is_empty();
        match schema.find(name) {
            _ if is_unnamed && schema.ignores("") => {}
            Ok(None) => {}
            Ok(Some(index)) => {
                if let Some(earlier) = assigned[index].replace(column) {
                    let own = schema.columns()[index].name().to_owned();
                    let twice = SchemaError::Twice(names[earlier].clone(), name.clone(), own);
                    return Err(HeaderError::Schema(twice));
                }
            }
            Err(SchemaError::Unknown(_)) if is_unnamed => unnamed.push(column),
            Err(SchemaError::Unknown(_)) => {
                let unknown = numbered(names, column);
                return Err(HeaderError::Unknown(unknown));
            }
            Err(error) => return Err(HeaderError::Schema(error)),
        }
    }
    Ok((assigned, unnamed))
}

fn check_required(
    header: &Candidate,
    assigned: &[Option<usize>],
    dialect: &Dialect,
    schema: &Schema,
) -> Result<(), HeaderError> {
    let columns = schema.columns().iter().zip(assigned);
    let absent = columns.filter(|(it, column)| it.is_required && column.is_none());
    let absent = Vec::from_iter(absent.map(|(it, _)| label(&field_for(it))));
    match &absent[..] {
        [] => Ok(()),
        [first, ..] if dialect.columns.is_some() => {
            Err(HeaderError::RequiredUnnamed(first.clone()))
        }
        _ => Err(HeaderError::Required {
            line: header.line,
            missing: absent.join(" and no column "),
            found: list(&header.columns),
        }),
    }
}
