//! Gets the bytes of a row group's columns in few reads, and holds few of them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::parquet::error::FileError;

/// About how much a reader fetches ahead, over all its columns.
const AHEAD: u64 = 16 << 20;
/// A gap that costs less to read than to leave out. No column fetches less at once.
const SMALL: u64 = 64 << 10;

/// One version of a file.
pub(in crate::parquet) trait ReadAt: Send + Sync {
    fn size(&self) -> u64;

    /// Gives exactly these bytes, or fails if the file is no longer that version. It blocks.
    fn read(&self, range: Range<u64>) -> Result<Bytes, FileError>;
}

/// A stretch of the file, which is either fetched whole or read from front to back.
pub(super) struct Span {
    file: Arc<dyn ReadAt>,
    range: Range<u64>,
    ahead: u64,
    /// What has been fetched last, after its offset.
    held: Mutex<(u64, Bytes)>,
}

/// A span for each of these ranges. If they are small, neighbours share one.
pub(super) fn spans(file: &Arc<dyn ReadAt>, ranges: &[Range<u64>]) -> Vec<Arc<Span>> {
    let span = |range: &Range<u64>, ahead| {
        Arc::new(Span {
            file: file.clone(),
            range: range.clone(),
            ahead,
            held: Mutex::new((range.start, Bytes::new())),
        })
    };
    let length = |range: &Range<u64>| range.end - range.start;
    let mut joined = ranges.to_vec();
    joined.sort_unstable_by_key(|range| range.start);
    joined.dedup_by(|next, last| {
        let is_near = next.start <= last.end + SMALL;
        if is_near {
            last.end = last.end.max(next.end);
        }
        is_near
    });
    let total: u64 = joined.iter().map(length).sum();
    if total <= AHEAD {
        let shared = Vec::from_iter(joined.iter().map(|range| span(range, AHEAD)));
        let around = |range: &Range<u64>| joined.partition_point(|it| it.start <= range.start) - 1;
        return Vec::from_iter(ranges.iter().map(|it| shared[around(it)].clone()));
    }
    // Each column gets its share, so that all need about as many reads.
    let share = |range| (length(range) / total.div_ceil(AHEAD)).max(SMALL);
    Vec::from_iter(ranges.iter().map(|range| span(range, share(range))))
}

impl Span {
    /// Gives the bytes of a range within it.
    pub(super) fn get(&self, wanted: Range<u64>) -> Result<Bytes, FileError> {
        let (start, bytes) = &mut *self.held.lock();
        let end = *start + bytes.len() as u64;
        if wanted.start < *start || wanted.end > end {
            let is_whole = self.range.end - self.range.start <= self.ahead;
            let from = if is_whole {
                self.range.start
            } else {
                wanted.start
            };
            let kept = match (*start..end).contains(&from) {
                true => bytes.slice((from - *start) as usize..),
                false => Bytes::new(),
            };
            let next = from + kept.len() as u64;
            // The header of the next page then comes with a large one.
            let to = (next + self.ahead).max(wanted.end + SMALL);
            let read = self.file.read(next..to.min(self.range.end))?;
            *bytes = match kept.is_empty() {
                true => read,
                false => [kept, read].concat().into(),
            };
            *start = from;
        }
        Ok(bytes.slice((wanted.start - *start) as usize..(wanted.end - *start) as usize))
    }
}
