//! Finding a file's header and delimiter: they are the ones that spell the struct's fields.

use std::cmp::Reverse;
use std::iter;

use serde::de::DeserializeOwned;

use super::assign::{assign, check_all_known};
use super::cell::{ParseError, excerpt};
use super::error::{HEAD_LINES, HeaderError, label, list};
use super::fields::fields_of;
use super::layout::{Dialect, Layout, row_of};
use super::names::{Names, nearest};
use super::records::RecordBuffer;
use super::schema::{RowShape, fields_for};
use super::split::{Syntax, can_delimit, cell_texts, is_blank, line_starts, split};
use super::titles::first_record;

/// The delimiters that are tried, unless one is set or declared.
pub(super) const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header must end within this many bytes of text.
pub(super) const HEAD_BYTES: usize = 1 << 20;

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
    /// Where it starts.
    offset: usize,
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
pub(super) fn layout<T: DeserializeOwned + 'static>(
    head: Head<'_>,
    dialect: &Dialect,
) -> Result<(Layout, Body), HeaderError> {
    let fields = match &dialect.schema {
        Some(schema) => Some(fields_for(schema)).filter(|fields| !fields.is_empty()),
        None => fields_of::<T>(),
    };
    let fields = fields.ok_or(HeaderError::NotAStruct(std::any::type_name::<T>()))?;
    let names = Names::new(&fields);
    let top = top(head, dialect)?;
    let delimiters = match dialect.delimiter.or(declared_delimiter(head.text)) {
        Some(delimiter) => vec![delimiter],
        None => DELIMITERS.to_vec(),
    };
    let syntaxes = Vec::from_iter(delimiters.into_iter().map(|it| dialect.syntax(it)));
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
        &bound,
    );
    if let Some(schema) = &dialect.schema {
        let unnamed = check_all_known(&header.columns, &names, &dialect.ignored)?;
        layout.shape = Some(RowShape::new(schema, &columns, unnamed));
    }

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

/// What follows the lines that are to be skipped, and any that declares the delimiter.
fn top(head: Head<'_>, dialect: &Dialect) -> Result<Body, HeaderError> {
    let is_declared = declared_delimiter(head.text).is_some();
    let skipped = dialect.skip_lines.max(is_declared.into());
    let offset = match iter::once(0).chain(line_starts(head.text)).nth(skipped) {
        Some(offset) => offset,
        None if dialect.skip_lines == 0 => head.text.len(),
        None => return Err(HeaderError::Skipped),
    };
    Ok(Body {
        offset: offset as u64,
        line: skipped as u64 + 1,
    })
}

/// The number and the offset of each of the first lines from `top` on.
fn first_lines(head: Head<'_>, top: Body) -> impl Iterator<Item = (u64, usize)> {
    let offset = top.offset as usize;
    let starts = iter::once(0).chain(line_starts(&head.text[offset..]));
    iter::zip(top.line.., starts.map(move |start| offset + start)).take(HEAD_LINES)
}

/// A header for a file that has none, with the delimiter that gives the most lines these columns.
///
/// Another that does as well, or that reads over half as many lines in another way, leaves it open.
fn stand_in(
    head: Head<'_>,
    top: Body,
    syntaxes: &[Syntax],
    columns: &[String],
) -> Result<Candidate, HeaderError> {
    let fitting = |&syntax: &Syntax| {
        let row = |(line, start): (u64, usize)| {
            let mut cells = cell_texts(&head.text[start..], syntax);
            if cells.len() == columns.len() + 1 {
                cells.pop_if(|last| last.is_empty());
            }
            (cells.len() == columns.len()).then_some((line, cells))
        };
        let lines = first_lines(head, top).filter(|&(_, start)| start < head.text.len());
        (syntax.delimiter, Vec::from_iter(lines.filter_map(row)))
    };
    let mut fitted = Vec::from_iter(syntaxes.iter().map(fitting));
    fitted.sort_by_key(|(_, rows)| Reverse(rows.len()));
    let (delimiter, rows) = fitted.remove(0);
    let is_empty = head.text[top.offset as usize..].trim_ascii().is_empty();
    if columns.is_empty() || (rows.is_empty() && !is_empty) {
        return Err(match head.text.contains(&0) {
            true => HeaderError::Binary,
            false => HeaderError::Width {
                columns: columns.len(),
            },
        });
    }
    for (rival, others) in fitted {
        let differing = others.iter().filter(|it| !rows.contains(it)).count();
        if 2 * differing > rows.len() || (differing > 0 && others.len() == rows.len()) {
            return Err(HeaderError::Tie(delimiter.into(), rival.into()));
        }
    }
    Ok(Candidate {
        line: top.line,
        offset: top.offset as usize,
        delimiter,
        text: row_of(columns, delimiter),
        columns: columns.to_vec(),
        named: 0,
        body: top,
    })
}

/// The first record that names most of the fields, or else the one that names the most.
fn find(
    head: Head<'_>,
    top: Body,
    syntaxes: &[Syntax],
    names: &Names<'_>,
) -> Result<Candidate, HeaderError> {
    let mut best: Option<Candidate> = None;
    for (line, start) in first_lines(head, top) {
        let readings = syntaxes
            .iter()
            .map(|&syntax| candidate(head, line, start, syntax, names));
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
    syntax: Syntax,
    names: &Names<'_>,
) -> Option<Candidate> {
    let (text, mut ends) = (&head.text[start..], Vec::new());
    let extent = split(text, syntax, head.ended, &mut ends).ok()?;
    if is_blank(text, &ends) {
        return None;
    }
    let columns = cell_texts(text, syntax);
    let mut named: Vec<_> = columns.iter().flat_map(|name| names.fields(name)).collect();
    named.sort_unstable();
    named.dedup();
    Some(Candidate {
        line,
        offset: start,
        delimiter: syntax.delimiter,
        text: text[..extent.len].to_vec(),
        named: named.len(),
        columns,
        body: Body {
            offset: (start + extent.next) as u64,
            line: line + extent.lines,
        },
    })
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
