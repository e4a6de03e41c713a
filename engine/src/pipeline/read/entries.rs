//! A batch's records, as the input of a chunk.

use std::borrow::Cow;

use crate::pipeline::process::Entries;
use crate::source::{Contents, Records};

/// Records that parse themselves.
pub(super) struct Parsing<T>(pub(super) Box<dyn Records<Item = T>>);

/// Records' bytes, and each one's line and end in those.
struct Plain(Vec<u8>, Vec<(u64, usize)>);

/// Gives the entries, and about how many bytes they take.
pub(super) fn entries<T: 'static>(contents: Contents<T>) -> (Box<dyn Entries>, usize) {
    match contents {
        Contents::Bytes(bytes, ends) => {
            let size = bytes.len();
            (Box::new(Plain(bytes, ends)), size)
        }
        Contents::Records(records) => {
            let size = records.size();
            (Box::new(Parsing(records)), size)
        }
    }
}

impl<T: 'static> Entries for Parsing<T> {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn line(&self, index: usize) -> u64 {
        self.0.line(index)
    }

    fn record(&self, index: usize) -> Option<Cow<'_, [u8]>> {
        Some(self.0.bytes(index))
    }

    fn header(&self) -> &[u8] {
        self.0.header()
    }
}

impl Entries for Plain {
    fn count(&self) -> usize {
        self.1.len()
    }

    fn line(&self, index: usize) -> u64 {
        self.1[index].0
    }

    fn record(&self, index: usize) -> Option<Cow<'_, [u8]>> {
        let start = index.checked_sub(1).map_or(0, |before| self.1[before].1);
        Some(Cow::Borrowed(&self.0[start..self.1[index].1]))
    }

    fn header(&self) -> &[u8] {
        &[]
    }
}
