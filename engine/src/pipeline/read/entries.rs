//! A batch's records, as the input of a chunk.

use std::borrow::Cow;

use crate::pipeline::process::Entries;
use crate::source::{Contents, RawRecords, Records};

/// Records that parse themselves.
pub(super) struct Parsing<T>(pub(super) Box<dyn Records<Item = T>>);

/// Gives the entries, and about how many bytes they take.
pub(super) fn entries<T: 'static>(contents: Contents<T>) -> (Box<dyn Entries>, usize) {
    match contents {
        Contents::Raw(records) => {
            let size = records.size();
            (Box::new(records), size)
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

impl Entries for RawRecords {
    fn count(&self) -> usize {
        RawRecords::count(self)
    }

    fn line(&self, index: usize) -> u64 {
        RawRecords::line(self, index)
    }

    fn record(&self, index: usize) -> Option<Cow<'_, [u8]>> {
        Some(Cow::Borrowed(self.bytes(index)))
    }

    fn header(&self) -> &[u8] {
        &[]
    }
}
