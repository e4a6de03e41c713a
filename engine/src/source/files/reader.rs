//! Reading one range of a file, in any process that has the file.
//!
//! A reader gives only text that has the checksums which the listing saw, so it never mixes two
//! contents, and does not mind what is added after its range. A range of the usual size is read
//! whole and checked. A longer one, as of a compressed file, is trusted while the file keeps its stamp.

use std::fmt;

use super::format::{Format, Parser};
use super::input::{FilePath, Settings};
use super::position::{Entry, Part, Row, TextRange};
use super::prefix::Prefixes;
use super::scan::RANGE;
use super::seen::SeenFile;
use super::stream::BLOCK;
use super::{FileError, FilePosition, Mark, Text};
use crate::BoxError;
use crate::error::Outage;
use crate::source::{Batch, ChunkLimits, blocking};
use crate::storage::in_steps;

/// The most text that is read whole.
pub(super) const MAX_IN_MEMORY: u64 = 2 * RANGE;
/// Splitting this much text takes less time than a change of thread.
const MAX_INLINE: u64 = 16 << 10;
/// How much of a long range is read between two checks of all its text, while its file grows.
const GROWING_BLOCK: usize = 32 << 20;

/// Reads a file, or a range of one.
pub struct FileReader<T> {
    path: FilePath,
    /// None after a read that failed or was dropped.
    open: Option<Box<OpenRange<T>>>,
}

struct OpenRange<T> {
    position: FilePosition,
    range: TextRange,
    text: Text,
    parser: Box<dyn Parser<T>>,
    /// The file as it was when it was last known to have the range, unless that is in memory.
    verified: Option<SeenFile>,
}

impl FilePosition {
    fn range(&mut self) -> Option<&mut TextRange> {
        match &mut self.0 {
            Row::Entry(Entry { range, .. }) | Row::Part(Part { range, .. }) => Some(range),
            _ => None,
        }
    }
}

impl<T: 'static> FileReader<T> {
    pub(in crate::source) async fn open(
        settings: &Settings,
        format: impl Format<Item = T>,
        mut position: FilePosition,
    ) -> Result<Self, BoxError> {
        let range = position.range().map(|range| range.clone());
        let range =
            range.ok_or("the split has not been listed yet; run the pipeline with its input")?;
        let (path, max_record) = (settings.path(&range.name), settings.max_record_bytes);
        let own_path = FilePath {
            listed: range.object.clone(),
            ..path.clone()
        };
        let opening = async {
            let begin = move || {
                let mut open = OpenRange::begin(own_path, max_record, &format, position, range)?;
                Ok::<_, FileError>((open.approach()?, open))
            };
            let (is_there, mut open) = blocking(begin).await?;
            if !is_there {
                open = in_steps(open, |open| open.approach()).await?;
            }
            Ok::<_, FileError>(open)
        };
        let open = Some(opening.await.map_err(|error| failure(&path, &error))?);
        Ok(Self { path, open })
    }

    pub(in crate::source) async fn read(
        &mut self,
        limits: ChunkLimits,
    ) -> Result<Batch<T, FilePosition>, BoxError> {
        let Some(mut open) = self.open.take() else {
            let path = self.path.display();
            return Err(format!("{path}: an earlier read failed; open the file again").into());
        };
        let (batch, is_verified);
        if open.verified.is_none() && open.range.end.offset - open.text.offset() <= MAX_INLINE {
            (batch, is_verified) = open.read(limits);
        } else {
            ((batch, is_verified), open) = blocking(move || (open.read(limits), open)).await;
        }
        if let Some(file) = open.verified.take_if(|_| !is_verified) {
            open.text.block = GROWING_BLOCK;
            let checked = check(file, open.range.end).await;
            open.verified = Some(checked.map_err(|error| failure(&self.path, &error))?);
        }
        let batch = batch.map_err(|error| failure(&self.path, &error))?;
        self.open = Some(open);
        Ok(batch)
    }
}

/// An object that was replaced in mid-read may only have grown. As after an outage, the split is then
/// opened again, which compares the new version with the range's checksums.
fn failure(path: &FilePath, error: &FileError) -> BoxError {
    match error.is_superseded() {
        true => Outage::new(path.explain(error)).into(),
        false => path.explain(error),
    }
}

/// The file as it is now, if it has the text that it had before `end`.
async fn check(file: SeenFile, end: Mark) -> Result<SeenFile, FileError> {
    let file = blocking(move || file.under_reader()).await?;
    match Prefixes::read(&file, [end.offset]).await {
        Ok(prefixes) => prefixes.verify(end)?,
        Err(error) if error.is_transient() => return Err(error),
        // The listing decoded this text, so the file is being written again.
        Err(_) => return Err(FileError::Changed),
    }
    Ok(file)
}

impl<T> OpenRange<T> {
    fn begin(
        path: FilePath,
        max_record: usize,
        format: &impl Format<Item = T>,
        position: FilePosition,
        range: TextRange,
    ) -> Result<Box<Self>, FileError> {
        // The first block is always read, and a byte-order mark may come before the text.
        let start = if range.at.offset <= BLOCK as u64 {
            0
        } else {
            range.at.offset
        };
        let bytes = start..(range.end.offset + 3).max(BLOCK as u64);
        let (mut file, mut text) = SeenFile::open_for(path, max_record, bytes)?;
        let header = range.body.offset.min(MAX_IN_MEMORY) as usize;
        text.fill(header)?;
        if text.checksum_ahead(header) != Some(range.body.checksum) {
            return Err(FileError::Changed);
        }
        let mut parser = text.with_end_at(header as u64, |text| format.begin(text))?;
        parser.recall(&range.findings)?;
        text.end_at(range.end.offset);
        file.stamp = range.stamp;
        Ok(Box::new(Self {
            position,
            range,
            text,
            parser,
            verified: Some(file),
        }))
    }

    /// Takes a step towards the start of the range, and says whether it is ready to read.
    fn approach(&mut self) -> Result<bool, FileError> {
        let TextRange { at, end, .. } = self.range;
        if !self.text.skip(at)? {
            return Ok(false);
        }
        if self.range.left() <= MAX_IN_MEMORY {
            self.text.end_at(end.offset);
            if self.text.read_into_memory()? != (end.offset, end.checksum) {
                return Err(FileError::Changed);
            }
            self.verified = None;
        }
        Ok(true)
    }

    /// The next batch, and whether the file is known to have kept its text meanwhile.
    fn read(&mut self, limits: ChunkLimits) -> (Result<Batch<T, FilePosition>, FileError>, bool) {
        let before = self.text.fetched();
        let is_first = self.text.offset() == self.range.at.offset;
        let position = |at| {
            let mut position = self.position.clone();
            if let Some(range) = position.range() {
                range.at = at;
            }
            position
        };
        let batch = self.parser.batch(&mut self.text, limits, &position);
        let batch = batch.and_then(|batch| {
            let (at, end, is_last) = (self.text.mark(), self.range.end, self.text.is_spent());
            if is_last && (at.offset, at.checksum) != (end.offset, end.checksum) {
                return Err(FileError::Changed);
            }
            Ok(batch
                .remaining(end.offset.saturating_sub(at.offset))
                .last(is_last))
        });
        let has_read = is_first || batch.is_err() || self.text.fetched() != before;
        let file = self.verified.as_ref().filter(|_| has_read);
        (batch, file.is_none_or(SeenFile::is_unchanged))
    }
}

impl<T> fmt::Debug for FileReader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileReader").field(&&*self.path).finish()
    }
}
