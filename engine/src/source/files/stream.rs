//! A file's bytes as its text.
//!
//! A file's *text* is what remains after inflating gzip, dropping a byte-order mark and turning
//! UTF-16 into UTF-8. Any other bytes pass through unchanged, and broken UTF-16 stays broken, so the
//! text need not be valid UTF-8.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Seek};

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;

use super::utf16::Utf16;

/// The least that is read at a time.
pub(super) const BLOCK: usize = 64 << 10;

pub(in crate::source) trait Bytes: Read + Seek + Send + Sync + 'static {}
impl<T: Read + Seek + Send + Sync + 'static> Bytes for T {}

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
    pub(super) is_gzip: bool,
    pub(super) is_utf16: bool,
}

impl Start {
    /// Begins the text of the first `size` of these bytes.
    pub(super) fn read(mut bytes: impl Bytes, size: u64) -> io::Result<Self> {
        let first = size.min(BLOCK as u64);
        let mut buffer = Vec::with_capacity(first as usize);
        bytes.by_ref().take(first).read_to_end(&mut buffer)?;

        let is_gzip = buffer.starts_with(&[0x1f, 0x8b]);
        let is_plain = !is_gzip && !matches!(buffer[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let ((stream, is_utf16), end) = if is_plain {
            let bom = "\u{feff}".as_bytes();
            let before = buffer.strip_prefix(bom).map_or(0, |_| bom.len());
            buffer.drain(..before);
            let stream = match size > first {
                true => Stream::Plain(Box::new(bytes), before as u64),
                false => Stream::Ended,
            };
            ((stream, false), size - before as u64)
        } else {
            let bytes = Cursor::new(std::mem::take(&mut buffer)).chain(bytes.take(size - first));
            match is_gzip {
                true => (decode(MultiGzDecoder::new(bytes))?, u64::MAX),
                false => (decode(bytes)?, u64::MAX),
            }
        };
        Ok(Self {
            buffer,
            stream,
            end,
            is_plain,
            is_gzip,
            is_utf16,
        })
    }
}

/// The text of `bytes`, and whether they are UTF-16.
fn decode(mut bytes: impl Read + Send + Sync + 'static) -> io::Result<(Stream, bool)> {
    let mut start = Vec::new();
    bytes.by_ref().take(3).read_to_end(&mut start)?;
    let (encoding, bom) = Encoding::for_bom(&start).unwrap_or((UTF_8, 0));
    let bytes = Cursor::new(start.split_off(bom)).chain(bytes);
    Ok(match encoding == UTF_8 {
        true => (Stream::Decoded(Box::new(bytes)), false),
        false => (Stream::Decoded(Box::new(Utf16::new(encoding, bytes))), true),
    })
}
