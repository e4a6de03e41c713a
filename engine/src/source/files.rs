//! One file, or all that match a glob, read in order whatever their format.
//!
//! A position vouches for all the text before it, in its own file and in the earlier ones.

use std::collections::HashSet;
use std::fmt;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::file::{Mark, Text, TextFile, error_in};
use super::{ChunkLimits, Input, Reader, Records, SourceError};

/// The default size of the longest record.
pub(super) const MAX_RECORD_BYTES: usize = 16 << 20;

/// How the text of a file becomes batches of records.
pub(super) trait Format<R>: Send {
    /// Looks at the start of a file. Gives the way to split it, and the place of its first record.
    fn begin(&self, file: &TextFile) -> Result<(Split<R>, Mark), SourceError>;
}

/// Takes the next records off a text, and moves the mark's offset and line past them. `None` is
/// the end of the text.
pub(super) type Split<R> =
    Box<dyn Fn(&mut Text, &mut Mark, ChunkLimits) -> Result<Option<R>, SourceError> + Send>;

/// Makes a [`Source`](super::Source) of a [`Format`] that has `files` and `parse_again`.
macro_rules! file_source {
    ($format:ident $(<$parameter:ident>)?, $item:ty, $records:ty) => {
        impl $(<$parameter: serde::de::DeserializeOwned + Send + 'static>)? super::Source
            for $format $(<$parameter>)?
        {
            type Item = $item;
            type Reader = super::FileReader<$records>;

            fn describe(&self) -> Result<super::Input, SourceError> {
                self.files.describe()
            }

            fn fingerprint(&self) -> Result<String, SourceError> {
                self.files.fingerprint()
            }

            fn leads_to(&self, position: super::FilePosition) -> Result<bool, SourceError> {
                self.files.leads_to(&position)
            }

            fn reparse(&self, file: Option<&str>, content: &str) -> Result<$item, String> {
                self.parse_again(file, content)
            }

            fn open(
                &self,
                input: &super::Input,
                position: Option<super::FilePosition>,
            ) -> Result<Self::Reader, SourceError> {
                self.files.open(Box::new(self.clone()), input, position)
            }
        }
    };
}
pub(super) use file_source;

/// A place between two records of a file, or of a glob's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePosition {
    /// For people. A file that is renamed or compressed is still the same input.
    file: String,
    /// How many files come before it.
    index: usize,
    /// The [`chain`] of those files.
    earlier: u64,
    #[serde(flatten)]
    mark: Mark,
}

/// Adds the length and checksum of a file's text to the hash of those before it.
fn chain(earlier: u64, (length, checksum): (u64, u32)) -> u64 {
    let file = u128::from(length) << 32 | u128::from(checksum);
    xxh3_64_with_seed(&file.to_le_bytes(), earlier)
}

#[derive(Clone, Debug)]
pub(super) enum Files {
    Path(PathBuf),
    Glob(String),
}

impl Files {
    /// The files as they are now, in order. There is at least one.
    fn list(&self) -> Result<Vec<TextFile>, SourceError> {
        match self {
            Self::Path(path) => Ok(vec![find(path, path.parent().unwrap_or(path))?]),
            Self::Glob(pattern) => matching(pattern),
        }
    }

    /// The file that a reject calls `name`.
    pub(super) fn named(&self, name: &str) -> Result<TextFile, SourceError> {
        match self {
            Self::Path(_) => Ok(self.list()?.swap_remove(0)),
            Self::Glob(pattern) => {
                let (folder, _) = split_pattern(pattern);
                find(&folder.join(name), &folder)
            }
        }
    }

    pub(super) fn describe(&self) -> Result<Input, SourceError> {
        self.input(&self.list()?)
    }

    fn input(&self, files: &[TextFile]) -> Result<Input, SourceError> {
        let (name, stamp) = match self {
            Self::Path(_) => (files[0].real_path.clone(), files[0].stamp.clone()),
            Self::Glob(pattern) => {
                let (folder, rest) = split_pattern(pattern);
                let stamps = Vec::from_iter(files.iter().map(|file| &*file.stamp));
                let folder = Path::new(".").join(folder).canonicalize()?;
                (folder.join(rest), digest(&stamps.join("\0")))
            }
        };
        Ok(Input {
            name: name.display().to_string(),
            stamp,
            size: Some(files.iter().map(|file| file.size).sum()),
            grows: matches!(self, Self::Glob(_)),
        })
    }

    pub(super) fn fingerprint(&self) -> Result<String, SourceError> {
        let files = self.list()?;
        let hashes = files.iter().map(TextFile::fingerprint);
        let hashes = hashes.collect::<Result<String, _>>()?;
        Ok(match self {
            Self::Path(_) => hashes,
            Self::Glob(_) => digest(&hashes),
        })
    }

    pub(super) fn leads_to(&self, position: &FilePosition) -> Result<bool, SourceError> {
        let files = self.list()?;
        let Some((before, [file, ..])) = files.split_at_checked(position.index) else {
            return Ok(false);
        };
        let mut earlier = 0;
        for file in before {
            earlier = chain(earlier, file.measure()?);
        }
        Ok(earlier == position.earlier && file.leads_to(position.mark)?)
    }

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

fn digest(text: &str) -> String {
    format!("{:032x}", xxh3_128(text.as_bytes()))
}

/// A file, named by its path within `folder`, which is the same wherever that is mounted.
fn find(path: &Path, folder: &Path) -> Result<TextFile, SourceError> {
    let name = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
    TextFile::find(path, name.into()).map_err(|cause| error_in(path, cause))
}

/// The folder that holds all of a pattern's files, and the pattern within it.
fn split_pattern(pattern: &str) -> (PathBuf, PathBuf) {
    let parts = Path::new(pattern).components();
    let parts = Vec::from_iter(parts.filter(|&part| part != path::Component::CurDir));
    let is_wild = |part: &path::Component<'_>| {
        let part = part.as_os_str().to_string_lossy();
        part.contains(['*', '?', '['])
    };
    let fixed = parts.iter().position(is_wild);
    let (folder, rest) = parts.split_at(fixed.unwrap_or(parts.len().saturating_sub(1)));
    (folder.iter().collect(), rest.iter().collect())
}

fn matching(pattern: &str) -> Result<Vec<TextFile>, SourceError> {
    let failed = |cause: &dyn fmt::Display| error_in(Path::new(pattern), cause);
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let paths = glob::glob_with(pattern, options).map_err(|cause| failed(&cause))?;
    let paths = paths.collect::<Result<Vec<_>, _>>();
    let mut paths = paths.map_err(|cause| failed(&cause))?;
    paths.sort_unstable();

    let (folder, _) = split_pattern(pattern);
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths.iter().filter(|path| !path.is_dir()) {
        let file = find(path.strip_prefix(".").unwrap_or(path), &folder)?;
        if seen.insert(file.real_path.clone()) {
            files.push(file);
        }
    }
    if files.is_empty() {
        return Err(failed(&"no file matches; check the pattern"));
    }
    Ok(files)
}

/// One pass over one file.
struct Pass<R> {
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
            if let Some(records) = self.pass.read(file, limits)? {
                return Ok(Some(records));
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
