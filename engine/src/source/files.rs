//! One file, or all that match a glob, read in order whatever their format.
//!
//! A position vouches for all the text before it, in its own file and in the earlier ones.

use std::collections::HashSet;
use std::fmt;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::file::{Mark, Text, TextFile, error_in};
use super::file_reader::Pass;
use super::{ChunkLimits, Identity, Input, InputFile, SourceError};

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
                Ok(self.identify()?.fingerprint)
            }

            fn identify(&self) -> Result<super::Identity, SourceError> {
                self.files.identify::<$records>(self)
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
    pub(super) file: String,
    /// How many files come before it.
    pub(super) index: usize,
    /// The [`chain`] of those files.
    pub(super) earlier: u64,
    #[serde(flatten)]
    pub(super) mark: Mark,
}

/// Adds the length and checksum of a file's text to the hash of those before it.
pub(super) fn chain(earlier: u64, (length, checksum): (u64, u32)) -> u64 {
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
    pub(super) fn list(&self) -> Result<Vec<TextFile>, SourceError> {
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

    pub(super) fn input(&self, files: &[TextFile]) -> Result<Input, SourceError> {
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
            skip: Vec::new(),
        })
    }

    pub(super) fn identify<R>(&self, format: &dyn Format<R>) -> Result<Identity, SourceError> {
        let (mut hashes, mut files) = (String::new(), Vec::new());
        for (index, file) in self.list()?.iter().enumerate() {
            let hash = file.fingerprint()?;
            hashes.push_str(&hash);
            // Unrelated inputs may each have a file that is only a header.
            if !Pass::is_empty(format, file) {
                let name = file.name.to_string();
                files.push(InputFile { index, name, hash });
            }
        }
        let fingerprint = match self {
            Self::Path(_) => hashes,
            Self::Glob(_) => digest(&hashes),
        };
        Ok(Identity { fingerprint, files })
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
