//! Reading a source's files one after another, from a position.

use std::fmt;

use super::file::{Mark, Text, TextFile};
use super::files::{FilePosition, Files, Format, Split, chain};
use super::{ChunkLimits, Input, Reader, Records, SourceError};

impl Files {
    pub(super) fn open<R>(
        &self,
        format: Box<dyn Format<R>>,
        input: &Input,
        position: Option<FilePosition>,
    ) -> Result<FileReader<R>, SourceError> {
        let files = self.list()?;
        unchanged(&self.input(&files)?, input)?;
        let (index, earlier, mark) =
            position.map_or((0, 0, None), |at| (at.index, at.earlier, Some(at.mark)));
        let missing = || format!("{}: the file to resume in is missing", input.name);
        let pass = Pass::open(&*format, files.get(index).ok_or_else(missing)?, mark)?;
        Ok(FileReader {
            set: self.clone(),
            input: input.clone(),
            format,
            behind: files[..index].iter().map(|file| file.size).sum(),
            files,
            index,
            earlier,
            pass,
            failure: None,
        })
    }
}

fn unchanged(now: &Input, then: &Input) -> Result<(), SourceError> {
    if now.stamp == then.stamp {
        return Ok(());
    }
    let what = if now.grows { "files" } else { "file" };
    Err(format!(
        "{}: the {what} changed while being read; run again once nothing is writing there",
        then.name
    )
    .into())
}

/// One pass over one file.
pub(super) struct Pass<R> {
    text: Text,
    split: Split<R>,
    /// Moves only when a read succeeds.
    mark: Mark,
}

impl<R> Pass<R> {
    fn open(
        format: &dyn Format<R>,
        file: &TextFile,
        at: Option<Mark>,
    ) -> Result<Self, SourceError> {
        file.vouch(|| {
            let (split, body) = format.begin(file)?;
            let mark = at.unwrap_or(body);
            let text = file.open(mark)?;
            Ok(Self { text, split, mark })
        })
    }

    /// Whether a file is sure to have no record. Its faults are left to the pass that loads it.
    pub(super) fn is_empty(format: &dyn Format<R>, file: &TextFile) -> bool {
        let one = ChunkLimits {
            records: 1,
            bytes: 1,
        };
        let first = Self::open(format, file, None).and_then(|mut pass| pass.read(file, one));
        matches!(first, Ok(None))
    }

    fn read(&mut self, file: &TextFile, limits: ChunkLimits) -> Result<Option<R>, SourceError> {
        let mut mark = self.mark;
        let records = file.vouch(|| (self.split)(&mut self.text, &mut mark, limits))?;
        mark.checksum = self.text.checksum();
        self.mark = mark;
        Ok(records)
    }
}

/// One pass over a source's files. Once a read has failed, every later one fails in the same way.
pub struct FileReader<R> {
    set: Files,
    input: Input,
    format: Box<dyn Format<R>>,
    files: Vec<TextFile>,
    /// The file that `pass` reads.
    index: usize,
    /// The [`chain`] of the files before it.
    earlier: u64,
    /// Their size.
    behind: u64,
    pass: Pass<R>,
    failure: Option<String>,
}

impl<R> FileReader<R> {
    fn next_records(&mut self, limits: ChunkLimits) -> Result<Option<R>, SourceError> {
        loop {
            let file = &self.files[self.index];
            // A skipped file is passed through, so that positions vouch for it like any other.
            let skipped = self.input.skip.binary_search(&self.index).is_ok();
            while let Some(records) = self.pass.read(file, limits)? {
                if !skipped {
                    return Ok(Some(records));
                }
            }
            let Some(next) = self.files.get(self.index + 1) else {
                // A run must not finish without a file that has appeared meanwhile.
                return unchanged(&self.set.describe()?, &self.input).map(|()| None);
            };
            let end = self.pass.mark;
            self.pass = Pass::open(&*self.format, next, None)?;
            self.earlier = chain(self.earlier, (end.offset, end.checksum));
            self.behind += file.size;
            self.index += 1;
        }
    }
}

impl<R: Records> Reader for FileReader<R> {
    type Item = R::Item;
    type Records = R;
    type Position = FilePosition;

    fn read(&mut self, limits: ChunkLimits) -> Result<Option<R>, SourceError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone().into());
        }
        let records = self.next_records(limits);
        records.inspect_err(|error| self.failure = Some(error.to_string()))
    }

    fn position(&self) -> FilePosition {
        FilePosition {
            file: self.files[self.index].name.to_string(),
            index: self.index,
            earlier: self.earlier,
            mark: self.pass.mark,
        }
    }

    fn progress(&self) -> u64 {
        self.behind + self.pass.text.progress()
    }
}

impl<R> fmt::Debug for FileReader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileReader")
            .field("file", &self.files[self.index].name)
            .field("line", &self.pass.mark.line)
            .finish_non_exhaustive()
    }
}
