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
