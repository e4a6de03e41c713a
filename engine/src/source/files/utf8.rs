//! Telling a file that is not UTF-8 from one with a damaged record. Which encoding it has is never asked.
//!
//! Only records with more than ASCII count. A file is UTF-8 as soon as most of those so far are valid,
//! which is usually at the first. Until then nothing from the first invalid one on may be stored: under
//! another encoding it would be another text, and the file could not go on.

use encoding_rs::Encoding;

use super::{Extent, FileError, Text, line};

/// With this many more invalid records than valid ones, the rest of the file need not be seen.
const CLEAR_LEAD: u64 = 8;

#[derive(Default)]
pub(super) struct Utf8Check {
    /// No record that ends by this offset needs a look.
    clear_to: u64,
    /// The offset and line of the first invalid record, unless the file has proved to be UTF-8.
    doubt: Option<(u64, u64)>,
    /// How many more records are invalid than valid.
    lead: u64,
}

impl Utf8Check {
    /// Begins with the header that `look` consumes. If it finds none, the encoding may be why.
    pub(super) fn around<T>(
        text: &mut Text,
        look: impl FnOnce(&mut Text) -> Result<T, FileError>,
    ) -> Result<(T, Self), FileError> {
        let mut check = Self::default();
        if text.is_declared {
            check.clear_to = u64::MAX;
        }
        let has_more = !text.is_declared && !text.window().is_ascii();
        let mut head = if has_more {
            text.window().to_vec()
        } else {
            Vec::new()
        };
        let (is_all, seen) = (text.ended(), look(text));
        // Binary data has NULs, and an error of its own.
        let is_suspect = matches!(seen, Err(FileError::Format(_))) && !head.contains(&0);
        let end = if is_suspect { u64::MAX } else { text.offset() };
        let is_whole = end <= head.len() as u64 || is_all;
        head.truncate(end.min(head.len() as u64) as usize);
        let (mut offset, mut number) = (0, 1);
        while offset < head.len()
            && let Ok(extent) = line(&head[offset..], is_whole)
        {
            check.count(&head[offset..][..extent.len], offset as u64, number);
            (offset, number) = (offset + extent.next, number + 1);
        }
        if is_suspect {
            // One is enough if it is where the header should be.
            check.check(0, check.doubt.map(|(_, line)| line))?;
        }
        Ok((seen?, check))
    }

    /// Counts the record at the start of the window.
    #[inline]
    pub(super) fn add(&mut self, text: &Text, record: Extent) {
        if text.offset() + record.len as u64 > self.clear_to {
            let ascii = Encoding::ascii_valid_up_to(text.window());
            self.clear_to = text.offset() + ascii as u64;
            self.count(&text.window()[..record.len], text.offset(), text.line());
        }
    }

    fn count(&mut self, record: &[u8], offset: u64, line: u64) {
        if record.is_ascii() || self.clear_to == u64::MAX {
            return;
        }
        if str::from_utf8(record).is_err() {
            self.doubt.get_or_insert((offset, line));
            self.lead += 1;
        } else if self.lead > 0 {
            self.lead -= 1;
        } else {
            (self.doubt, self.clear_to) = (None, u64::MAX);
        }
    }

    /// Whether the file may yet be refused for text that has been passed.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Fails if the file is plainly not UTF-8. `records` is their number, once all have been passed.
    ///
    /// A file whose first invalid record is before `listed` was taken for UTF-8 then, and stays so.
    pub(super) fn check(&self, listed: u64, records: Option<u64>) -> Result<(), FileError> {
        let is_clear = match records {
            Some(records) => self.lead > 1 || (self.lead == 1 && records <= 2),
            None => self.lead >= CLEAR_LEAD,
        };
        match self.doubt {
            Some((offset, line)) if is_clear && offset >= listed => Err(FileError::NotUtf8(line)),
            _ => Ok(()),
        }
    }
}
