//! The first records of a file, among which its header is sought.

use std::cmp::Reverse;
use std::iter;

use super::error::{HEAD_LINES, HeaderError, list};
use super::layout::{Dialect, row_of};
use super::split::{Syntax, can_delimit, cell_texts, is_blank, line_starts, lines, split};
use crate::source::files::{Extent, NoRecord};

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
    pub(super) is_sheet: bool,
}

impl Head<'_> {
    /// The lines that a record takes. In a sheet it is one row.
    fn lines_of(self, extent: Extent) -> u64 {
        if self.is_sheet { 1 } else { extent.lines }
    }
}

/// A record that may be the header.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) line: u64,
    /// Where it starts.
    pub(super) offset: usize,
    pub(super) delimiter: u8,
    pub(super) text: Vec<u8>,
    pub(super) columns: Vec<String>,
    /// How many fields its columns name.
    pub(super) named: usize,
    /// What follows it.
    pub(super) body: Body,
}

impl Candidate {
    /// The record that starts here, unless it is blank or has no end.
    pub(super) fn read(head: Head<'_>, line: u64, start: usize, syntax: Syntax) -> Option<Self> {
        let (text, mut ends) = (&head.text[start..], Vec::new());
        let extent = split(text, syntax, head.ended, &mut ends).ok()?;
        (!is_blank(text, &ends)).then(|| Self {
            line,
            offset: start,
            delimiter: syntax.delimiter,
            text: text[..extent.len].to_vec(),
            columns: cell_texts(text, syntax),
            named: 0,
            body: Body {
                offset: (start + extent.next) as u64,
                line: line + head.lines_of(extent),
            },
        })
    }

    /// How many of its cells have text.
    pub(super) fn filled(&self) -> usize {
        self.columns.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether a row has its cells, give or take a trailing delimiter.
    pub(super) fn heads(&self, row: &Self) -> bool {
        let is_trailed = |longer: &[String], shorter: &[String]| {
            longer.len() == shorter.len() + 1 && longer[shorter.len()].is_empty()
        };
        let (own, other) = (&self.columns, &row.columns);
        own.len() == other.len() || is_trailed(own, other) || is_trailed(other, own)
    }
}

/// Where a file's records begin.
#[derive(Clone, Copy)]
pub(super) struct Body {
    pub(super) offset: u64,
    pub(super) line: u64,
}

/// What follows the lines that are to be skipped, and any that declares the delimiter.
pub(super) fn top(head: Head<'_>, dialect: &Dialect) -> Result<Body, HeaderError> {
    let is_declared = declared_delimiter(head.text).is_some();
    let skipped = dialect.skip_lines.max(is_declared.into());
    let offset = match lines(head.text, head.is_sheet).nth(skipped) {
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
    let starts = lines(&head.text[offset..], head.is_sheet);
    iter::zip(top.line.., starts.map(move |start| offset + start)).take(HEAD_LINES)
}

/// A header for a file that has none, with the delimiter that gives the most lines these columns.
///
/// Another that does as well, or that reads over half as many lines in another way, leaves it open.
pub(super) fn stand_in(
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

/// The grammars that a file may have.
pub(super) fn syntaxes(head: Head<'_>, dialect: &Dialect) -> Vec<Syntax> {
    match dialect.delimiter.or(declared_delimiter(head.text)) {
        Some(delimiter) => vec![dialect.syntax(delimiter)],
        None => DELIMITERS.map(|it| dialect.syntax(it)).to_vec(),
    }
}

/// The records from `next` on, without those that are blank or have a quote that never closes.
pub(super) fn records(
    head: Head<'_>,
    mut next: Body,
    syntax: Syntax,
) -> impl Iterator<Item = Candidate> {
    let read = move || {
        let (start, line) = (next.offset as usize, next.line);
        let text = Some(&head.text[start..]).filter(|text| !text.is_empty())?;
        let (bytes, lines) = match split(text, syntax, head.ended, &mut Vec::new()) {
            Ok(extent) => (extent.next, head.lines_of(extent)),
            Err(NoRecord::Partial) => return None,
            Err(_) => (line_starts(text).next()?, 1),
        };
        (next.offset, next.line) = ((start + bytes) as u64, line + lines);
        Some(Candidate::read(head, line, start, syntax))
    };
    iter::from_fn(read).take(4 * HEAD_LINES).flatten()
}

/// The best reading of each of the first lines, by how many columns it is `naming`.
pub(super) fn candidates(
    head: Head<'_>,
    top: Body,
    syntaxes: &[Syntax],
    naming: impl Fn(&[String]) -> usize,
) -> impl Iterator<Item = Candidate> {
    first_lines(head, top).filter_map(move |(line, start)| {
        let read = |&syntax: &Syntax| {
            let mut reading = Candidate::read(head, line, start, syntax)?;
            reading.named = naming(&reading.columns);
            Some(reading)
        };
        let readings = syntaxes.iter().filter_map(read);
        readings.min_by_key(|reading| Reverse((reading.named, reading.columns.len())))
    })
}

/// Why no header was found, given the first record and a column that it might have had.
pub(super) fn not_found(head: Head<'_>, first: Option<Candidate>, wanted: String) -> HeaderError {
    match first {
        _ if head.text.contains(&0) => HeaderError::Binary,
        Some(first) => HeaderError::NotFound {
            wanted,
            line: first.line,
            found: list(&first.columns),
        },
        None if head.text.trim_ascii().is_empty() => HeaderError::Empty,
        None => HeaderError::Endless,
    }
}
