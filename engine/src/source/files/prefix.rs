//! Whether a file still begins with the text that it had.

use std::collections::BTreeMap;

use super::seen::SeenFile;
use super::{FileError, Mark, Text};
use crate::storage::in_steps;

/// What a file has up to an offset, and just after.
#[derive(Clone, Copy, Debug)]
struct Prefix {
    checksum: u32,
    hash: u64,
    last: u8,
    /// The next two bytes, as far as there are any.
    next: [Option<u8>; 2],
}

/// A file's prefixes of some lengths, where it has that much text.
#[derive(Debug, Default)]
pub(super) struct Prefixes(BTreeMap<u64, Prefix>);

/// How a file's text relates to one that ended at a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    /// It begins with that text, and any further records start here.
    GoesOn(Mark),
    /// It begins with that text, whose last line had no ending and is now longer.
    Extended,
    Differs,
}

impl Prefixes {
    /// Reads a file up to the greatest of these offsets.
    pub(super) async fn read(
        file: &SeenFile,
        offsets: impl IntoIterator<Item = u64>,
    ) -> Result<Self, FileError> {
        let mut offsets = Vec::from_iter(offsets);
        offsets.sort_unstable_by(|a, b| b.cmp(a));
        offsets.dedup();
        let reader = PrefixReader {
            file: file.clone(),
            text: None,
            offsets,
            last: b'\n',
            prefixes: Self::default(),
        };
        Ok(in_steps(reader, PrefixReader::step).await?.prefixes)
    }

    pub(super) fn fit(&self, mark: Mark, hash: Option<u64>) -> Fit {
        let is_same = |prefix: &&Prefix| {
            prefix.checksum == mark.checksum && hash.is_none_or(|hash| hash == prefix.hash)
        };
        let Some(prefix) = self.0.get(&mark.offset).filter(is_same) else {
            return Fit::Differs;
        };
        // The mark has counted its last line, so an ending that has come since belongs before it.
        let ending: &[u8] = match (prefix.last, prefix.next) {
            _ if mark.in_array => b"",
            (b'\n', _) | (_, [None, _]) => b"",
            (_, [Some(b'\n'), _]) => b"\n",
            (b'\r', _) => b"",
            (_, [Some(b'\r'), Some(b'\n')]) => b"\r\n",
            (_, [Some(b'\r'), _]) => b"\r",
            _ => return Fit::Extended,
        };
        let mut checksum = crc32fast::Hasher::new_with_initial(mark.checksum);
        checksum.update(ending);
        Fit::GoesOn(Mark {
            offset: mark.offset + ending.len() as u64,
            checksum: checksum.finalize(),
            ..mark
        })
    }

    /// Fails unless the file has the text that it had before this mark.
    pub(super) fn verify(&self, mark: Mark) -> Result<(), FileError> {
        match self.fit(mark, None) {
            Fit::Differs => Err(FileError::Changed),
            _ => Ok(()),
        }
    }
}

struct PrefixReader {
    file: SeenFile,
    text: Option<Text>,
    /// Those still ahead, with the nearest last.
    offsets: Vec<u64>,
    last: u8,
    prefixes: Prefixes,
}

impl PrefixReader {
    fn step(&mut self) -> Result<bool, FileError> {
        let text = match &mut self.text {
            Some(text) => text,
            none => none.insert(self.file.text(0)?),
        };
        while let Some(&offset) = self.offsets.last() {
            if !text.pass(offset.saturating_sub(1))? {
                return Ok(false);
            }
            text.fill(3)?;
            if text.offset() < offset {
                let Some(&last) = text.window().first() else {
                    break;
                };
                self.last = last;
                text.consume(1, 0);
            }
            let prefix = Prefix {
                checksum: text.mark().checksum,
                hash: text.hash().map_or(0, |hash| hash.digest()),
                last: self.last,
                next: [0, 1].map(|index| text.window().get(index).copied()),
            };
            self.prefixes.0.insert(offset, prefix);
            self.offsets.pop();
        }
        self.text = None;
        Ok(true)
    }
}
