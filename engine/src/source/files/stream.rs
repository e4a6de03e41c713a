//! A file's bytes as its text.
//!
//! A file's *text* is what remains after inflating it, dropping a byte-order mark and turning the
//! encoding of that mark, or else of the settings, into UTF-8. Any other bytes pass through unchanged,
//! and what is malformed stays so, so the text need not be valid UTF-8. The text of a
//! [workbook](super::workbook) is one of its sheets.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};

use super::FileError;
use super::compression::{Bytes, Compression, Contents};
use super::input::Decoding;
use super::transcode::Transcoded;

/// The least that is read at a time.
pub(super) const BLOCK: usize = 64 << 10;

/// The text that has yet to be read.
pub(super) enum Stream {
    /// The bytes, and how many of them come before the text.
    Plain(Box<dyn Bytes>, u64),
    Decoded(Box<dyn Read + Send + Sync>),
    /// The rest of the text, in blocks that are freed as they are read.
    InMemory(VecDeque<Vec<u8>>),
    /// Nothing is kept open once the window reaches the end.
    Ended,
}

impl Stream {
    /// Appends `wanted` bytes, or fewer at the end. A block in memory comes whole.
    pub(super) fn read(&mut self, wanted: u64, into: &mut Vec<u8>) -> io::Result<usize> {
        match self {
            Self::Plain(bytes, _) => bytes.take(wanted).read_to_end(into),
            Self::Decoded(text) => text.take(wanted).read_to_end(into),
            Self::InMemory(blocks) => {
                let before = into.len();
                while ((into.len() - before) as u64) < wanted
                    && let Some(block) = blocks.pop_front()
                {
                    into.extend_from_slice(&block);
                }
                Ok(into.len() - before)
            }
            Self::Ended => Ok(0),
        }
    }
}

/// What the first block of a file shows.
pub(super) struct Start {
    /// The text that has been read already.
    pub(super) buffer: Vec<u8>,
    pub(super) stream: Stream,
    /// The length of the text, or `u64::MAX` if only decoding it can tell.
    pub(super) end: u64,
    pub(super) is_plain: bool,
    pub(super) is_compressed: bool,
    pub(super) is_sheet: bool,
    /// The encoding, if a mark or the settings give one.
    pub(super) encoding: Option<&'static Encoding>,
}

impl Start {
    /// Begins the text of the first `size` of these bytes.
    pub(super) fn read(
        mut bytes: impl Bytes,
        size: u64,
        decoding: &Decoding,
    ) -> Result<Self, FileError> {
        let (first, set) = (size.min(BLOCK as u64), decoding.encoding()?);
        let mut buffer = Vec::with_capacity(first as usize);
        bytes.by_ref().take(first).read_to_end(&mut buffer)?;

        if let Some(compression) = Compression::of(&buffer) {
            let max_inflation = decoding.max_inflation;
            let start = match compression.inflate(bytes, size, max_inflation)? {
                Contents::Data(inflated) => Self::decode(inflated, set)?,
                Contents::Workbook(bytes) => {
                    let sheet = decoding.workbooks.text(bytes, size, max_inflation)?;
                    Self {
                        is_sheet: true,
                        ..Self::decode(sheet, Some(UTF_8))?
                    }
                }
            };
            return Ok(Self {
                is_compressed: true,
                ..start
            });
        }
        let (encoding, before) = declared(&buffer, set);
        if encoding.is_some_and(|encoding| encoding != UTF_8) {
            return Self::decode(Cursor::new(buffer).chain(bytes.take(size - first)), set);
        }
        buffer.drain(..before);
        let stream = match size > first {
            true => Stream::Plain(Box::new(bytes), before as u64),
            false => Stream::Ended,
        };
        Ok(Self {
            buffer,
            stream,
            end: size - before as u64,
            is_plain: true,
            is_compressed: false,
            is_sheet: false,
            encoding,
        })
    }

    fn decode(
        mut bytes: impl Read + Send + Sync + 'static,
        set: Option<&'static Encoding>,
    ) -> Result<Self, FileError> {
        let mut start = Vec::new();
        bytes.by_ref().take(3).read_to_end(&mut start)?;
        let (encoding, bom) = declared(&start, set);
        let bytes = Cursor::new(start.split_off(bom)).chain(bytes);
        let stream = Stream::Decoded(match encoding.filter(|&encoding| encoding != UTF_8) {
            Some(encoding) => Box::new(Transcoded::new(encoding, bytes)),
            None => Box::new(bytes),
        });
        Ok(Self {
            buffer: Vec::new(),
            stream,
            end: u64::MAX,
            is_plain: false,
            is_compressed: false,
            is_sheet: false,
            encoding,
        })
    }
}

/// The encoding of a text's byte-order mark or else the one that is `set`, and the length of the mark.
fn declared(start: &[u8], set: Option<&'static Encoding>) -> (Option<&'static Encoding>, usize) {
    Encoding::for_bom(start).map_or((set, 0), |(encoding, bom)| (Some(encoding), bom))
}
