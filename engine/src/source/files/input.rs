//! What a user says of a file source: its path or pattern, and how to read that.

use std::ops::Deref;
use std::path::{self, Component, Path, PathBuf};
use std::sync::Arc;

use encoding_rs::Encoding;

use super::FileError;

/// The settings that every format has.
#[derive(Clone, Debug)]
pub(in crate::source) struct Settings {
    pub(in crate::source) input: Input,
    pub(in crate::source) watch: bool,
    pub(in crate::source) max_record_bytes: usize,
    pub(in crate::source) decoding: Decoding,
}

impl Settings {
    /// The file that has this name.
    pub(super) fn path(&self, name: &str) -> FilePath {
        let path = match &self.input {
            Input::Path(path) => path.clone(),
            Input::Glob(pattern) => split_pattern(pattern).0.join(name),
        };
        let decoding = self.decoding.clone();
        FilePath { path, decoding }
    }
}

/// How a file's bytes become its text.
#[derive(Clone, Debug)]
pub(in crate::source) struct Decoding {
    /// Names the encoding of a text that has no byte-order mark.
    pub(in crate::source) label: Option<Arc<str>>,
    pub(in crate::source) max_inflation: u32,
}

impl Default for Decoding {
    fn default() -> Self {
        Self {
            label: None,
            max_inflation: 1000,
        }
    }
}

impl Decoding {
    pub(super) fn encoding(&self) -> Result<Option<&'static Encoding>, FileError> {
        let find = |label: &str| {
            Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or_else(|| FileError::Label(label.to_owned()))
        };
        self.label.as_deref().map(find).transpose()
    }
}

/// Where a file is, and how to decode it, so that every pass over it sees the same text.
#[derive(Clone, Debug)]
pub(super) struct FilePath {
    path: PathBuf,
    pub(super) decoding: Decoding,
}

impl Deref for FilePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

/// The files that a source reads.
#[derive(Clone, Debug)]
pub(in crate::source) enum Input {
    Path(PathBuf),
    Glob(String),
}

impl Input {
    /// The full path or pattern, without links.
    pub(in crate::source) fn name(&self) -> String {
        let path = match self {
            Self::Path(path) => real_path(path),
            Self::Glob(pattern) => {
                let (folder, rest) = split_pattern(pattern);
                real_path(&folder).join(rest)
            }
        };
        path.display().to_string()
    }

    pub(super) fn is_glob(&self) -> bool {
        matches!(self, Self::Glob(_))
    }

    /// Why it cannot be read, when it has no file.
    pub(super) fn nothing_there(&self) -> String {
        match self {
            Self::Path(path) => FileError::NotFound.at(path),
            Self::Glob(pattern) => format!("{pattern}: no file matches; check the pattern"),
        }
    }
}

/// A full path without links, which stays the same when what it names comes to exist.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let path = path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned());
    let resolve = |part: &Path| {
        let mut real = part.canonicalize().ok()?;
        real.extend(path.strip_prefix(part).ok()?);
        Some(real)
    };
    path.ancestors()
        .find_map(resolve)
        .unwrap_or_else(|| path.clone())
}

/// The folder that holds all of a pattern's files, and the pattern within it.
pub(super) fn split_pattern(pattern: &str) -> (PathBuf, PathBuf) {
    let parts = Path::new(pattern).components();
    let parts = Vec::from_iter(parts.filter(|&part| part != Component::CurDir));
    let is_wild = |part: &Component<'_>| {
        let part = part.as_os_str().to_string_lossy();
        part.contains(['*', '?', '['])
    };
    let fixed = parts.iter().position(is_wild);
    let (folder, rest) = parts.split_at(fixed.unwrap_or(parts.len().saturating_sub(1)));
    (folder.iter().collect(), rest.iter().collect())
}
