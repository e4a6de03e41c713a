//! The grammar of CSV: where a record and its cells end, and what a cell's text is.
//!
//! It is RFC 4180 with any line ending, padding around cells, and literal quotes inside unquoted
//! cells. The `csv` crate does not serve here because it accepts any quoting: one stray quote would
//! join rows, up to the next quote or the end of the file, with no sign that it had.

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memchr3};

use crate::source::escape::escape_invalid;
use crate::source::files::{Extent, NoRecord};

/// What differs between the grammars of two files.
#[derive(Clone, Copy, Debug)]
pub(super) struct Syntax {
    pub(super) delimiter: u8,
    /// Whether a backslash makes text of a quote, a delimiter, a line ending or a backslash after it.
    pub(super) backslash: bool,
}

pub(super) fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !matches!(byte, b'"' | b'\r' | b'\n')
}

/// Finds the record at the start of `text`, and appends the end of each of its cells to `ends`.
///
/// `ended` says that no text follows. After an error, `ends` may hold some of the record's cells.
pub(super) fn split(
    text: &[u8],
    syntax: Syntax,
    ended: bool,
    ends: &mut Vec<u32>,
) -> Result<Extent, NoRecord> {
    let Syntax {
        delimiter,
        backslash,
    } = syntax;
    let mut at = match backslash {
        true => 0,
        false => split_plain(text, delimiter, ends),
    };
    let (mut cell, mut breaks) = (at, 0);
    let ending = loop {
        match text.get(at) {
            Some(&byte) if byte == delimiter => {
                ends.push(at as u32);
                cell = at + 1;
            }
            Some(b'\\') if backslash => match text[at + 1..] {
                [] | [b'\r'] if !ended => return Err(NoRecord::Partial),
                [] => {}
                [b'\r', b'\n', ..] => (at, breaks) = (at + 2, breaks + 1),
                [b'\r' | b'\n', ..] => (at, breaks) = (at + 1, breaks + 1),
                _ => at += 1,
            },
            Some(&byte) if byte > b'"' => {}
            Some(b'"') if text[cell..at].trim_ascii_end().is_empty() => {
                let close = match closing_quote(text, at, backslash) {
                    Some(close) => close,
                    None if ended => return Err(NoRecord::Unclosed(breaks)),
                    None => return Err(NoRecord::Partial),
                };
                let inner = line_breaks(&text[at..close]);
                if inner > 0 && !ends_cell(&text[close + 1..], delimiter) {
                    return Err(NoRecord::Unclosed(breaks));
                }
                breaks += inner;
                at = close;
            }
            Some(b'\n') => break 1,
            Some(b'\r') => match text.get(at + 1) {
                Some(b'\n') => break 2,
                None if !ended => return Err(NoRecord::Partial),
                _ => break 1,
            },
            Some(_) => {}
            None if ended => break 0,
            None => return Err(NoRecord::Partial),
        }
        at += 1;
    };
    ends.push(at as u32);
    Ok(Extent {
        len: at,
        next: at + ending,
        lines: breaks + 1,
    })
}

/// Finds the record at the start of `text`, but not its cells. `ends` is only room to work in.
#[inline]
pub(super) fn measure(
    text: &[u8],
    syntax: Syntax,
    ended: bool,
    ends: &mut Vec<u32>,
) -> Result<Extent, NoRecord> {
    unquoted_line(text, syntax).map_or_else(
        || {
            ends.clear();
            split(text, syntax, ended, ends)
        },
        Ok,
    )
}

/// The record at the start of `text`, if it can have no quote or escape, and ends in LF or CRLF.
#[inline]
pub(super) fn unquoted_line(text: &[u8], syntax: Syntax) -> Option<Extent> {
    let len = memchr3(b'"', b'\n', b'\r', text).filter(|_| !syntax.backslash)?;
    let next = match text[len..] {
        [b'\n', ..] => len + 1,
        [b'\r', b'\n', ..] => len + 2,
        _ => return None,
    };
    Some(Extent {
        len,
        next,
        lines: 1,
    })
}

/// Appends the end of each cell of an [`unquoted_line`].
#[inline]
pub(super) fn split_unquoted(record: &[u8], delimiter: u8, ends: &mut Vec<u32>) {
    let (words, rest) = record.as_chunks();
    find_delimiters(words, delimiter, ends);
    let rest = rest.iter().zip(8 * words.len() as u32..);
    ends.extend(rest.filter_map(|(&byte, at)| (byte == delimiter).then_some(at)));
    ends.push(record.len() as u32);
}

/// Takes the cells that end before the first quote or line ending, and returns where the next one
/// starts.
#[inline]
fn split_plain(text: &[u8], delimiter: u8, ends: &mut Vec<u32>) -> usize {
    let plain = memchr3(b'"', b'\n', b'\r', text).unwrap_or(text.len());
    let first = ends.len();
    find_delimiters(text[..plain].as_chunks().0, delimiter, ends);
    ends[first..].last().map_or(0, |&end| end as usize + 1)
}

/// Cells are of every length, so a branch on each byte would often be mispredicted.
#[inline]
fn find_delimiters(words: &[[u8; 8]], delimiter: u8, ends: &mut Vec<u32>) {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    for (word, start) in words.iter().zip((0_u32..).step_by(8)) {
        let differs = u64::from_le_bytes(*word) ^ u64::from_le_bytes([delimiter; 8]);
        // The high bit of each byte that does not differ.
        let mut found = !(((differs & LOW_BITS) + LOW_BITS) | differs | LOW_BITS);
        while found != 0 {
            ends.push(start + found.trailing_zeros() / 8);
            found &= found - 1;
        }
    }
}

/// The first quote after the one at `open` that is neither doubled nor escaped.
fn closing_quote(text: &[u8], open: usize, backslash: bool) -> Option<usize> {
    let mut from = open + 1;
    loop {
        let found = from
            + match backslash {
                true => memchr2(b'"', b'\\', text.get(from..)?)?,
                false => memchr(b'"', &text[from..])?,
            };
        if text[found] == b'"' && text.get(found + 1) != Some(&b'"') {
            return Some(found);
        }
        from = found + 2;
    }
}

/// Whether `rest` has only padding before the end of the cell.
fn ends_cell(rest: &[u8], delimiter: u8) -> bool {
    let is_end = |byte| byte == delimiter || byte == b'\n' || byte == b'\r';
    rest.iter()
        .find(|&&byte| is_end(byte) || !byte.is_ascii_whitespace())
        .is_none_or(|&byte| is_end(byte))
}

fn line_breaks(text: &[u8]) -> u64 {
    line_starts(text).count() as u64
}

/// Where each line of `text` after the first starts. LF, CRLF and CR each end a line.
pub(super) fn line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    memchr2_iter(b'\n', b'\r', text)
        .filter(|&at| !text[at..].starts_with(b"\r\n"))
        .map(|at| at + 1)
}

/// Where each line starts, from the first. The lines of a sheet are its rows, whose cells may have breaks.
pub(super) fn lines(text: &[u8], is_sheet: bool) -> impl Iterator<Item = usize> {
    let (mut counted, mut quotes) = (0, 0);
    let later = line_starts(text).filter(move |&start| {
        quotes += memchr_iter(b'"', &text[counted..start]).count();
        counted = start;
        !is_sheet || quotes % 2 == 0
    });
    iter::once(0).chain(later)
}

/// Where a cell lies in its record, quotes and padding included.
#[inline]
pub(super) fn span(ends: &[u32], column: usize) -> Range<usize> {
    let start = column.checked_sub(1).map_or(0, |left| ends[left] + 1);
    start as usize..ends[column] as usize
}

/// A cell without its padding. It is empty if only the header has it, behind a trailing delimiter.
#[inline]
pub(super) fn cell_at<'a>(record: &'a [u8], ends: &[u32], column: usize) -> &'a [u8] {
    match column < ends.len() {
        true => record[span(ends, column)].trim_ascii(),
        false => &[],
    }
}

/// Whether a record that has this byte is surely not blank.
#[inline]
pub(super) fn is_content(byte: u8, delimiter: u8) -> bool {
    byte > b'"' && byte != delimiter
}

/// Whether a record has nothing in any cell.
///
/// A lone `""` is not blank: it is how a table of one column writes an empty cell.
pub(super) fn is_blank(record: &[u8], ends: &[u32]) -> bool {
    (0..ends.len()).all(|column| match record[span(ends, column)].trim_ascii() {
        b"" => true,
        b"\"\"" => ends.len() > 1,
        _ => false,
    })
}

/// A cell's text without its padding and quoting, or `None` if more follows its closing quote.
#[inline]
pub(super) fn unquote(cell: &str, syntax: Syntax) -> Option<Cow<'_, str>> {
    if syntax.backslash {
        return unescape(cell, syntax.delimiter).map(Cow::Owned);
    }
    let cell = cell.trim_ascii();
    if cell.starts_with('"') {
        strip_quotes(cell)
    } else {
        Some(Cow::Borrowed(cell))
    }
}

fn strip_quotes(cell: &str) -> Option<Cow<'_, str>> {
    let inner = between_quotes(cell, false)?;
    Some(if inner.contains('"') {
        Cow::Owned(inner.replace("\"\"", "\""))
    } else {
        Cow::Borrowed(inner)
    })
}

fn between_quotes(cell: &str, backslash: bool) -> Option<&str> {
    let close = closing_quote(cell.as_bytes(), 0, backslash)?;
    (close + 1 == cell.len()).then(|| &cell[1..close])
}

fn unescape(cell: &str, delimiter: u8) -> Option<String> {
    let cell = cell.trim_ascii_start();
    let is_quoted = cell.starts_with('"');
    let inner = match is_quoted {
        true => between_quotes(cell.trim_ascii_end(), true)?,
        false => cell,
    };
    let escaped = ['"', '\\', '\r', '\n', char::from(delimiter)];
    let (mut text, mut kept, mut rest) = (String::new(), 0, inner.chars().peekable());
    while let Some(character) = rest.next() {
        let literal = match character {
            '\\' => rest.next_if(|next| escaped.contains(next)),
            '"' if is_quoted => rest.next(),
            _ => None,
        };
        text.push(literal.unwrap_or(character));
        if is_quoted || !character.is_ascii_whitespace() {
            kept = text.len();
        }
    }
    text.truncate(kept);
    Some(text)
}

/// The text of each cell of the record at the start of `text`. There are none if it has no end.
pub(super) fn cell_texts(text: &[u8], syntax: Syntax) -> Vec<String> {
    let mut ends = Vec::new();
    match split(text, syntax, true, &mut ends) {
        Ok(_) => (0..ends.len())
            .map(|column| escape_invalid(&text[span(&ends, column)]))
            .map(|cell| {
                unquote(&cell, syntax)
                    .as_deref()
                    .unwrap_or(&cell)
                    .to_owned()
            })
            .collect(),
        Err(_) => Vec::new(),
    }
}
