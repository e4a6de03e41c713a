//! Finding a file's header and delimiter: they are the ones that spell the struct's fields.

use std::iter;

use serde::de::DeserializeOwned;

use super::assign::assign;
use super::cell::ParseError;
use super::error::{HeaderError, label, list};
use super::fields::{accepts, fields_of};
use super::head::{Body, Candidate, Head, candidates, not_found, stand_in, syntaxes, top};
use super::layout::{Dialect, Layout, row_of};
use super::matching;
use super::names::{Names, nearest};
use super::records::RecordBuffer;
use super::split::Syntax;
use super::titles::first_record;
use crate::source::notation::excerpt;

/// Works out how to read `T` from a file, and where its first record is.
pub(super) fn layout<T: DeserializeOwned + 'static>(
    head: Head<'_>,
    dialect: &Dialect,
) -> Result<(Layout, Body), HeaderError> {
    if let Some(schema) = dialect
        .schema
        .as_ref()
        .filter(|it| !it.columns().is_empty())
    {
        return matching::layout(head, dialect, schema);
    }
    let fields = fields_of::<T>().ok_or(HeaderError::NotAStruct(std::any::type_name::<T>()))?;
    let names = Names::new(&fields);
    let (top, syntaxes) = (top(head, dialect)?, syntaxes(head, dialect));
    let header = match &dialect.columns {
        Some(columns) => stand_in(head, top, &syntaxes, columns)?,
        None => find(head, top, &syntaxes, &names)?,
    };
    let columns = assign(&header.columns, &names)?;
    let bound = iter::zip(&fields, &columns).filter_map(|(field, &column)| Some((field, column?)));
    let bound = Vec::from_iter(bound);
    let mut layout = Layout::new(
        dialect,
        header.delimiter,
        &header.text,
        &header.columns,
        header.columns.clone(),
        &bound,
    );
    layout.accepts = accepts::<T>;

    let mut absent: Vec<_> = iter::zip(&fields, &columns)
        .filter_map(|(field, column)| column.is_none().then_some(field))
        .collect();
    if !absent.is_empty() {
        let required = first_required::<T>(&layout, head, header.body);
        absent.retain(|field| {
            field.needs_column || required.is_some_and(|n| field.names.iter().any(|it| it == n))
        });
    }
    if absent.is_empty() {
        return match first_record::<T>(&head.text[top.offset as usize..header.offset], &layout) {
            Some(index) => Err(HeaderError::RecordAbove {
                line: top.line + index as u64,
                header: header.line,
            }),
            None => Ok((layout, header.body)),
        };
    } else if dialect.columns.is_some() {
        return Err(HeaderError::Unnamed(label(absent[0])));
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
    top: Body,
    syntaxes: &[Syntax],
    names: &Names<'_>,
) -> Result<Candidate, HeaderError> {
    let naming = |columns: &[String]| {
        let mut named = Vec::from_iter(columns.iter().flat_map(|name| names.fields(name)));
        named.sort_unstable();
        named.dedup();
        named.len()
    };
    let mut best: Option<Candidate> = None;
    for reading in candidates(head, top, syntaxes, naming) {
        if reading.named * 2 > names.fields.len() {
            return Ok(reading);
        }
        if best.as_ref().is_none_or(|best| reading.named > best.named) {
            best = Some(reading);
        }
    }
    match best {
        Some(best) if best.named > 0 => Ok(best),
        first => Err(not_found(head, first, label(&names.fields[0]))),
    }
}

/// The first field that has neither a column nor a default.
///
/// serde tells only after it has accepted every other cell of a row. So this tries a row of ones
/// and dates, which suits most types, and then the rows in `head`. If none of those parses either, nothing is
/// known, and a later row that gets that far is rejected for the missing column.
fn first_required<T: DeserializeOwned + 'static>(
    layout: &Layout,
    head: Head<'_>,
    body: Body,
) -> Option<&'static str> {
    let mut ones = vec!["1".to_owned(); layout.columns.len()];
    for field in &layout.fields {
        if field.kind.is_date() {
            ones[field.column] = "2001-01-01".to_owned();
        }
    }
    let mut sample = RecordBuffer::default();
    let _ = sample.take(
        &row_of(&ones, layout.syntax.delimiter),
        layout.syntax,
        true,
        0,
    );
    let mut rest = &head.text[body.offset as usize..];
    while !rest.is_empty()
        && let Ok(extent) = sample.take(rest, layout.syntax, head.ended, 0)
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
