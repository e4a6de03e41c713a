//! One JSON array, whose elements are records.
//!
//! The opening bracket is the file's header. A record's ending is its comma or the closing bracket, with
//! the spacing after that, so a range may start at any element.

use std::borrow::Cow;

use memchr::{memchr2, memchr2_iter};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Deserializer;

use super::json::parse_json;
use super::whole::Whole;
use crate::source::files::{Extent, FileError, NoRecord, Text};

/// Consumes the opening bracket, if the text is one array of `T`s.
pub(super) fn open<T: DeserializeOwned>(
    text: &mut Text,
    max_record: usize,
) -> Result<bool, FileError> {
    let spacing = spacing(text.window());
    let start = &text.window()[spacing..];
    if start.starts_with(b"[")
        && is_array::<T>(start)
        && !(takes::<T>(first_line(start).0) && has_further_lines(text, spacing, max_record)?)
    {
        text.consume(spacing + 1, line_breaks(&text.window()[..spacing]));
        text.in_array = true;
    }
    Ok(text.in_array)
}

/// Whether the line at `start` is one whole value that other lines follow, however long a record it is.
fn has_further_lines(text: &mut Text, start: usize, max_record: usize) -> Result<bool, FileError> {
    loop {
        let (line, rest) = first_line(&text.window()[start..]);
        if !rest.trim_ascii().is_empty() {
            return Ok(serde_json::from_slice::<IgnoredAny>(line).is_ok());
        } else if text.ended() || text.window().len() > max_record + 2 {
            return Ok(false);
        }
        text.fill((2 * text.window().len()).min(max_record + 3))?;
    }
}

fn first_line(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(memchr2(b'\n', b'\r', text).unwrap_or(text.len()))
}

/// Whether `json` starts with a `T`. What the window cuts short may yet be one.
fn takes<T: DeserializeOwned>(json: &[u8]) -> bool {
    let taken = T::deserialize(Whole(&mut Deserializer::from_slice(json)));
    taken.map_or_else(|error| error.is_eof(), |_| true)
}

/// Whether a text that begins with a bracket is one array, and not lines of which the first has one.
fn is_array<T: DeserializeOwned>(start: &[u8]) -> bool {
    let (line, rest) = first_line(start);
    let (inside, is_only) = (line[1..].trim_ascii(), rest.trim_ascii().is_empty());
    if inside.is_empty() {
        return true;
    }
    let (has_objects, is_empty) = (inside.starts_with(b"{"), inside == b"]");
    let takes = takes::<T>;
    let is_cut = serde_json::from_slice::<IgnoredAny>(line).is_err_and(|error| error.is_eof());
    let takes_line = match is_cut {
        true if !rest.is_empty() => return true,
        true => takes(line),
        false => parse_json::<T>(&String::from_utf8_lossy(line)).is_ok(),
    };
    match takes_line {
        true if is_empty => is_only && takes(b"{}"),
        true => is_only && has_objects && takes(inside),
        false => has_objects || (is_only && (is_empty || takes(inside))),
    }
}

/// The element at the start of `text`, which must not end before the array does.
pub(super) fn element_of_file(text: &[u8], ended: bool) -> Result<Extent, NoRecord> {
    match element(text, ended)? {
        (extent, false) if extent.next == text.len() => Err(NoRecord::OpenArray),
        (extent, _) => Ok(extent),
    }
}

/// The element at the start of `text`, which may end between two.
pub(super) fn element_of_range(text: &[u8], ended: bool) -> Result<Extent, NoRecord> {
    element(text, ended).map(|(extent, _)| extent)
}

/// The record at the start of `text`, and whether it closes the array. Before the first element it is
/// empty.
fn element(text: &[u8], ended: bool) -> Result<(Extent, bool), NoRecord> {
    let cut = if ended {
        NoRecord::OpenArray
    } else {
        NoRecord::Partial
    };
    let broken = |at: usize| NoRecord::BrokenArray(line_breaks(&text[..at]));
    let len = match text.first() {
        Some(&byte) if byte == b']' || byte.is_ascii_whitespace() => 0,
        _ => {
            // Half a number would be a fault, and not an early end.
            let half = text
                .iter()
                .rev()
                .take(2)
                .take_while(|byte| b".eE+-".contains(byte));
            let whole = &text[..text.len() - half.count()];
            let mut values = Deserializer::from_slice(whole).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Ok(_)) if values.byte_offset() < whole.len() => values.byte_offset(),
                Some(Err(error)) if !error.is_eof() => {
                    // A line break that is itself the fault counts as column 0 of the next line.
                    let before = 1 + usize::from(error.column() == 0);
                    return Err(NoRecord::BrokenArray(
                        error.line().saturating_sub(before) as u64
                    ));
                }
                _ => return Err(cut),
            }
        }
    };
    let at = len + spacing(&text[len..]);
    let after = || at + 1 + spacing(&text[at + 1..]);
    let (next, is_last) = match text.get(at) {
        Some(b']') => (after(), true),
        _ if len == 0 => (at, false),
        Some(b',') => (after(), false),
        Some(_) => return Err(broken(at)),
        None => return Err(cut),
    };
    if next == text.len() && !ended {
        return Err(NoRecord::Partial);
    } else if next < text.len() && is_last {
        return Err(broken(next));
    }
    // A record's line is part of its identity, so no two may share one.
    let lines = line_breaks(&text[..next]).max((len > 0).into());
    Ok((Extent { len, next, lines }, is_last))
}

/// An element without its line breaks, which are never within a string. So rejects can be exported and
/// mended as lines.
pub(super) fn on_one_line(element: &[u8]) -> Cow<'_, [u8]> {
    if memchr2(b'\n', b'\r', element).is_none() {
        return Cow::Borrowed(element);
    }
    let lines = element.split(|&byte| byte == b'\n' || byte == b'\r');
    let lines = lines
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    Cow::Owned(Vec::from_iter(lines).join(&b' '))
}

fn spacing(text: &[u8]) -> usize {
    text.len() - text.trim_ascii_start().len()
}

fn line_breaks(text: &[u8]) -> u64 {
    let breaks = memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n"));
    breaks.count() as u64
}
