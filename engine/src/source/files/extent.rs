//! Where a record ends in some text.

use memchr::memchr2;

/// How far a record reaches.
#[derive(Clone, Copy, Debug)]
pub(in crate::source) struct Extent {
    /// Its bytes, without the line ending.
    pub(in crate::source) len: usize,
    /// Its bytes, with the line ending.
    pub(in crate::source) next: usize,
    /// The lines that it takes.
    pub(in crate::source) lines: u64,
}

/// Why some text does not start with a whole record.
#[derive(Clone, Copy, Debug)]
pub(in crate::source) enum NoRecord {
    /// The record may go on in text that is still to come.
    Partial,
    /// A quote, opened this many lines into the record, runs past its line and never closes a cell.
    Unclosed(u64),
    /// A JSON array has a fault of syntax this many lines into the record.
    BrokenArray(u64),
    /// The text ends within a JSON array.
    OpenArray,
}

/// The line at the start of `text`. `ended` says that no text follows.
#[inline]
pub(in crate::source) fn line(text: &[u8], ended: bool) -> Result<Extent, NoRecord> {
    let len = memchr2(b'\n', b'\r', text).unwrap_or(text.len());
    let next = match text[len..] {
        // The text may end in half of a CRLF.
        [] | [b'\r'] if !ended => return Err(NoRecord::Partial),
        [] => len,
        [b'\r', b'\n', ..] => len + 2,
        _ => len + 1,
    };
    Ok(Extent {
        len,
        next,
        lines: 1,
    })
}
