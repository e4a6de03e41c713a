//! A window that slides over a file's [text](super::stream), and sums what it has passed.
//!
//! Offsets count bytes of that text, whatever the file's encoding.

use std::collections::VecDeque;
use std::io::{Seek, SeekFrom};

use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::compression::Bytes;
use super::input::Decoding;
use super::stream::{BLOCK, Start, Stream};
use super::{Extent, FileError, NoRecord, transcode, workbook};

/// The most text that one blocking call passes over.
pub(super) const STEP: u64 = 16 << 20;

/// The XXH3 of a whole text, in 64 bits and in 128.
pub(super) type Hashes = (u64, u128);

/// A position between two records of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::source) struct Mark {
    /// The bytes of text that come before it.
    pub(super) offset: u64,
    /// The line that starts here.
    pub(super) line: u64,
    /// The CRC-32 of the text before it. Unlike a stronger hash, it can be continued from its value.
    pub(super) checksum: u32,
    /// Whether it is in a JSON array, whose records need no line endings.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) in_array: bool,
}

pub(in crate::source) struct Text {
    stream: Stream,
    /// Whether a byte of text is a byte of the file, so that any part can be read by itself.
    pub(super) is_plain: bool,
    /// Whether it is compressed, and so has a trailer to prove it complete.
    pub(super) is_compressed: bool,
    /// Whether a byte-order mark or the settings give its encoding.
    pub(super) is_declared: bool,
    is_transcoded: bool,
    /// Whether it is a workbook's sheet, whose rows count as its lines.
    pub(in crate::source) is_sheet: bool,
    /// See [`Mark::in_array`].
    pub(in crate::source) in_array: bool,
    /// The least by which the window widens.
    pub(super) block: usize,
    /// The size of the longest record.
    max_record: usize,
    buffer: Vec<u8>,
    /// The offset of the start of `buffer`.
    base: u64,
    /// The offset beyond which nothing is read.
    end: u64,
    /// Where the window starts in `buffer`.
    consumed: usize,
    /// How much of `buffer` is in `checksum` and `hash`.
    summed: usize,
    line: u64,
    checksum: crc32fast::Hasher,
    /// None once text has been skipped.
    hash: Option<Box<Xxh3Default>>,
}

impl Text {
    /// The text of the first `size` of these bytes, under the default settings.
    pub(in crate::source) fn new(
        bytes: impl Bytes,
        size: u64,
        max_record: usize,
    ) -> Result<Self, FileError> {
        Self::decode(bytes, size, max_record, &Decoding::default())
    }

    pub(super) fn decode(
        bytes: impl Bytes,
        size: u64,
        max_record: usize,
        decoding: &Decoding,
    ) -> Result<Self, FileError> {
        let Start {
            buffer,
            stream,
            end,
            is_plain,
            is_compressed,
            is_sheet,
            encoding,
        } = Start::read(bytes, size, decoding)?;
        Ok(Self {
            stream,
            is_plain,
            is_compressed,
            is_declared: encoding.is_some(),
            is_transcoded: encoding.is_some_and(|encoding| encoding != UTF_8),
            is_sheet,
            in_array: false,
            block: BLOCK,
            max_record,
            buffer,
            base: 0,
            end,
            consumed: 0,
            summed: 0,
            line: 1,
            checksum: crc32fast::Hasher::new(),
            hash: Some(Box::default()),
        })
    }

    /// The text that has been read and not consumed.
    #[inline]
    pub(in crate::source) fn window(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// Whether the window reaches the end of the text.
    #[inline]
    pub(in crate::source) fn ended(&self) -> bool {
        matches!(self.stream, Stream::Ended)
    }

    /// Whether all of the text has been consumed.
    pub(super) fn is_spent(&self) -> bool {
        self.ended() && self.window().is_empty()
    }

    /// The offset at which the window starts.
    #[inline]
    pub(super) fn offset(&self) -> u64 {
        self.base + self.consumed as u64
    }

    /// The offset at which it ends.
    pub(super) fn fetched(&self) -> u64 {
        self.base + self.buffer.len() as u64
    }

    /// The line at which it starts.
    #[inline]
    pub(in crate::source) fn line(&self) -> u64 {
        self.line
    }

    #[inline]
    pub(in crate::source) fn consume(&mut self, bytes: usize, mut lines: u64) {
        if lines > 1 && self.is_sheet {
            lines = workbook::rows_in(&self.window()[..bytes]);
        }
        self.consumed += bytes;
        self.line = self.line.saturating_add(lines);
    }

    /// The position at which the window starts.
    pub(in crate::source) fn mark(&mut self) -> Mark {
        self.sum();
        Mark {
            offset: self.offset(),
            line: self.line,
            checksum: self.checksum.clone().finalize(),
            in_array: self.in_array,
        }
    }

    /// The XXH3 of the text before the window, unless some was skipped.
    pub(super) fn hash(&mut self) -> Option<&Xxh3Default> {
        self.sum();
        self.hash.as_deref()
    }

    fn sum(&mut self) {
        let text = &self.buffer[self.summed..self.consumed];
        as_summed(text, self.is_transcoded, |text| {
            self.checksum.update(text);
            if let Some(hash) = &mut self.hash {
                hash.update(text);
            }
        });
        self.summed = self.consumed;
    }

    /// The CRC-32 of the window's first `bytes`, if it has that many.
    pub(super) fn checksum_ahead(&self, bytes: usize) -> Option<u32> {
        let (text, mut checksum) = (self.window().get(..bytes)?, crc32fast::Hasher::new());
        as_summed(text, self.is_transcoded, |text| checksum.update(text));
        Some(checksum.finalize())
    }

    /// Widens the window to at least `bytes`, or to the end of the text.
    pub(in crate::source) fn fill(&mut self, bytes: usize) -> Result<(), FileError> {
        match bytes.saturating_sub(self.window().len()) {
            0 => Ok(()),
            more => self.widen(more),
        }
    }

    /// Widens the window by `bytes` or a block, whichever is more, or to the end of the text.
    fn widen(&mut self, bytes: usize) -> Result<(), FileError> {
        if self.ended() {
            return Ok(());
        }
        self.sum();
        self.buffer.drain(..self.consumed);
        self.base += self.consumed as u64;
        (self.consumed, self.summed) = (0, 0);

        let wanted = (self.end - self.fetched()).min(bytes.max(self.block) as u64);
        // The length of decoded text is unknown, and most files are small.
        let likely = if self.end == u64::MAX { 0 } else { wanted };
        self.buffer.reserve(likely as usize);
        let read = self.stream.read(wanted, &mut self.buffer)?;
        if (read as u64) < wanted || self.fetched() == self.end {
            self.stream = Stream::Ended;
        }
        Ok(())
    }

    /// Reads all the rest into memory, and gives the offset and checksum at its end.
    pub(super) fn read_into_memory(&mut self) -> Result<(u64, u32), FileError> {
        self.sum();
        let (mut offset, mut checksum) = (self.fetched(), self.checksum.clone());
        as_summed(self.window(), self.is_transcoded, |text| {
            checksum.update(text)
        });
        let mut blocks = VecDeque::new();
        while offset < self.end {
            let wanted = (self.end - offset).min(BLOCK as u64);
            let mut block = Vec::with_capacity(wanted as usize);
            if self.stream.read(wanted, &mut block)? == 0 {
                break;
            }
            offset += block.len() as u64;
            as_summed(&block, self.is_transcoded, |text| checksum.update(text));
            blocks.push_back(block);
        }
        self.stream = match blocks.is_empty() {
            true => Stream::Ended,
            false => Stream::InMemory(blocks),
        };
        Ok((offset, checksum.finalize()))
    }

    /// Widens the window until `split` finds a record at its start. `None` is the end of the text.
    #[inline]
    pub(in crate::source) fn peek(
        &mut self,
        mut split: impl FnMut(&[u8], bool) -> Result<Extent, NoRecord>,
    ) -> Result<Option<Extent>, FileError> {
        let (line, limit) = (self.line, self.max_record);
        while !self.is_spent() {
            let width = self.window().len();
            // A record is too long whether or not the window happens to reach the end of the text.
            match split(self.window(), self.ended() && width <= limit + 1) {
                Ok(extent) if extent.len <= limit => return Ok(Some(extent)),
                // The window may end in half of a CRLF. Doubling it keeps the rescans linear.
                Err(NoRecord::Partial) if width <= limit + 1 => {
                    self.widen(width.min(limit + 1 - width))?;
                }
                Err(NoRecord::Unclosed(lines)) => return Err(FileError::Unclosed(line + lines)),
                Err(NoRecord::BrokenArray(lines)) => {
                    return Err(FileError::BrokenArray(line + lines));
                }
                Err(NoRecord::OpenArray) => return Err(FileError::OpenArray(line)),
                Ok(_) | Err(NoRecord::Partial) => return Err(FileError::Oversized { line, limit }),
            }
        }
        Ok(None)
    }

    /// Consumes up to a [`STEP`] of the text before `offset`, without counting lines. Says whether
    /// it has got there, or to the end.
    pub(super) fn pass(&mut self, offset: u64) -> Result<bool, FileError> {
        let stop = offset.min(self.offset() + STEP);
        while self.offset() < stop && !self.is_spent() {
            self.fill(1)?;
            let bytes = (stop - self.offset()).min(self.window().len() as u64);
            self.consume(bytes as usize, 0);
        }
        Ok(self.offset() >= offset || self.is_spent())
    }

    /// Takes a step towards a mark, whose checksum it trusts if it can seek. Says whether it has got there.
    pub(super) fn skip(&mut self, to: Mark) -> Result<bool, FileError> {
        self.hash = None;
        let is_ahead = (self.fetched() + 1..=self.end).contains(&to.offset);
        if let (Stream::Plain(bytes, before), true) = (&mut self.stream, is_ahead) {
            bytes.seek(SeekFrom::Start(to.offset + *before))?;
            self.buffer.clear();
            (self.base, self.consumed) = (to.offset, 0);
        } else if !self.pass(to.offset)? {
            return Ok(false);
        } else if (self.offset(), self.mark().checksum) != (to.offset, to.checksum) {
            return Err(FileError::Changed);
        }
        (self.summed, self.line) = (self.consumed, to.line);
        self.checksum = crc32fast::Hasher::new_with_initial(to.checksum);
        Ok(true)
    }

    /// Makes the text end at `offset`, if it does not before.
    pub(super) fn end_at(&mut self, offset: u64) {
        self.end = self.end.min(offset).max(self.offset());
        if self.fetched() >= self.end {
            self.buffer.truncate((self.end - self.base) as usize);
            self.stream = Stream::Ended;
        }
    }

    /// Calls `look` with a text that ends at `offset`, which is in the window.
    pub(super) fn with_end_at<T>(&mut self, offset: u64, look: impl FnOnce(&mut Self) -> T) -> T {
        let rest = self.buffer.split_off((offset - self.base) as usize);
        let stream = std::mem::replace(&mut self.stream, Stream::Ended);
        let seen = look(self);
        self.buffer.extend(rest);
        self.stream = stream;
        seen
    }
}

/// Gives `sum` the bytes that stand for `text` in checksums and hashes.
fn as_summed(text: &[u8], is_transcoded: bool, mut sum: impl FnMut(&[u8])) {
    match is_transcoded {
        true => transcode::lossily(text, sum),
        false => sum(text),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use xxhash_rust::xxh3::xxh3_128;

    use super::*;

    /// Stored positions have these.
    #[test]
    fn broken_utf16_has_the_offsets_and_checksums_of_its_lossy_decoding() {
        let mut random = fastrand::Rng::with_seed(16);
        for length in (0..200).chain([40_000]) {
            let some = [0x61, 0x0a, 0xe9, 0xfffd, 0xd83d, 0xde00];
            let units = Vec::from_iter((0..length).map(|_| random.choice(some).unwrap()));
            let marked = [0xfeff].iter().chain(&units);
            let mut bytes = Vec::from_iter(marked.flat_map(|&unit| u16::to_le_bytes(unit)));
            let mut lossy = String::from_utf16_lossy(&units);
            let is_cut = length % 5 == 4 && units.last() != Some(&0xd83d);
            bytes.extend(is_cut.then_some(b'a'));
            lossy.extend(is_cut.then_some('\u{fffd}'));
            let open = || Text::new(Cursor::new(bytes.clone()), bytes.len() as u64, 0).unwrap();
            let end = (lossy.len() as u64, crc32fast::hash(lossy.as_bytes()));

            let mut text = open();
            text.fill(lossy.len() + 1).unwrap();
            let is_sound = !is_cut && String::from_utf16(&units).is_ok();
            assert_eq!(str::from_utf8(text.window()).is_ok(), is_sound);
            assert_eq!(text.checksum_ahead(lossy.len()), Some(end.1));
            text.pass(u64::MAX).unwrap();
            assert_eq!((text.mark().offset, text.mark().checksum), end);
            assert_eq!(text.hash().unwrap().digest128(), xxh3_128(lossy.as_bytes()));
            assert_eq!(open().read_into_memory().unwrap(), end);
        }
    }
}
