//! What a user says of a file source: its path or pattern, and how to read that.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::FileError;
use crate::BoxError;
use crate::storage::{FileSet, Folder, Location, Metadata};

/// The settings that every format has.
#[derive(Clone, Debug)]
pub(in crate::source) struct Settings {
    pub(in crate::source) input: FileSet,
    pub(in crate::source) watch: bool,
    pub(in crate::source) max_record_bytes: usize,
    pub(in crate::source) decoding: Decoding,
}

impl Settings {
    /// The file that has this name.
    pub(super) fn path(&self, name: &str) -> FilePath {
        FilePath {
            location: self.input.location(name),
            listed: None,
            decoding: self.decoding.clone(),
        }
    }

    /// The file of a folder that has this index.
    pub(super) fn path_in(&self, folder: &Folder, index: usize) -> FilePath {
        let file = &folder.files[index];
        FilePath {
            listed: file.state.as_ref().ok().cloned(),
            ..self.path(&file.name)
        }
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
    pub(super) location: Location,
    /// The version that an object was listed with, which spares a look-up.
    pub(super) listed: Option<Metadata>,
    pub(super) decoding: Decoding,
}

impl FilePath {
    /// Whether it is in a storage, where a file appears whole and never changes in place.
    pub(super) fn is_object(&self) -> bool {
        self.location.local().is_none()
    }

    /// Puts the path before the cause. An outage stays one.
    pub(super) fn explain(&self, error: &FileError) -> BoxError {
        match error {
            FileError::Io(error) if self.is_object() => self.location.explain(error),
            _ => error.at(self).into(),
        }
    }
}

impl Deref for FilePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.location.as_path()
    }
}
