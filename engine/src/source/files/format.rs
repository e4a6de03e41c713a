//! What a format says of a file's text: where its records end, and what they mean.

use memchr::memchr2;

use super::{FileError, FilePosition, Mark, Text};
use crate::source::{Batch, ChunkLimits};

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
pub(in crate::source) enum Unsplit {
    /// The record may go on in text that is still to come.
    Partial,
    /// A quote, opened this many lines into the record, runs past its line and never closes a cell.
    Unclosed(u64),
}

/// The line at the start of `text`. `ended` says that no text follows.
#[inline]
pub(in crate::source) fn line(text: &[u8], ended: bool) -> Result<Extent, Unsplit> {
    let len = memchr2(b'\n', b'\r', text).unwrap_or(text.len());
    let next = match text[len..] {
        // The text may end in half of a CRLF.
        [] | [b'\r'] if !ended => return Err(Unsplit::Partial),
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

/// A format, with its settings.
pub(in crate::source) trait Format: Clone + Send + Sync + 'static {
    type Item;

    /// Looks at the start of a file, and consumes whatever comes before its records.
    fn begin(&self, text: &mut Text) -> Result<Box<dyn Parser<Self::Item>>, FileError>;
}

/// What a listing needs to know of one file's records.
pub(in crate::source) trait Grammar: Send + Sync {
    /// Finds the record at the start of `text`. `ended` says that no text follows.
    fn measure(&mut self, text: &[u8], ended: bool) -> Result<Extent, Unsplit>;

    /// Whether it is only spacing between records, which a reader skips.
    fn is_blank(&mut self, record: &[u8]) -> bool;

    /// A hash of a record that does not depend on how its file was saved. It is 0 for one that
    /// unrelated files may well share, such as an empty line.
    fn identify(&mut self, record: &[u8]) -> u64;
}

/// What a reader needs to know of them.
pub(in crate::source) trait Parser<T>: Grammar {
    /// Consumes the next records.
    fn batch(
        &self,
        text: &mut Text,
        limits: ChunkLimits,
        position: &dyn Fn(Mark) -> FilePosition,
    ) -> Result<Batch<T, FilePosition>, FileError>;
}
