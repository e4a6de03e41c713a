//! What a format says of a file's text: where its records end, and what they mean.

use super::{Extent, FileError, FilePosition, Mark, NoRecord, Text};
use crate::source::{Batch, ChunkLimits};

/// A format, with its settings.
pub(in crate::source) trait Format: Clone + Send + Sync + 'static {
    type Item;

    /// Looks at the start of a file, and consumes whatever comes before its records.
    fn begin(&self, text: &mut Text) -> Result<Box<dyn Parser<Self::Item>>, FileError>;
}

/// What a listing needs to know of one file's records.
pub(in crate::source) trait Grammar: Send + Sync {
    /// Finds the record at the start of `text`. `ended` says that no text follows.
    fn measure(&mut self, text: &[u8], ended: bool) -> Result<Extent, NoRecord>;

    /// Whether it is only spacing between records, which a reader skips.
    fn is_blank(&mut self, record: &[u8]) -> bool;

    /// A hash of a record that does not depend on how its file was saved. It is 0 for one that
    /// unrelated files may well share, such as an empty line.
    fn identify(&mut self, record: &[u8]) -> u64;

    /// Sees each record that is not blank, in order from the first. An error ends the file before it.
    fn survey(&mut self, _record: &[u8], _line: u64) -> Result<(), FileError> {
        Ok(())
    }

    /// Whether a record that is still to come could change the meaning of those that it has seen.
    fn is_in_doubt(&self) -> bool {
        false
    }

    /// The *findings* by which the records that it has seen are to be read, which are stored with their
    /// ranges. They must agree with the `earlier` ones of the same file.
    fn conclude(&self, _earlier: &str) -> Result<String, FileError> {
        Ok(String::new())
    }
}

/// What a reader needs to know of them.
pub(in crate::source) trait Parser<T>: Grammar {
    /// Takes up what a listing has [concluded](Grammar::conclude).
    fn recall(&mut self, _findings: &str) -> Result<(), FileError> {
        Ok(())
    }

    /// Consumes the next records.
    fn batch(
        &self,
        text: &mut Text,
        limits: ChunkLimits,
        position: &dyn Fn(Mark) -> FilePosition,
    ) -> Result<Batch<T, FilePosition>, FileError>;
}
