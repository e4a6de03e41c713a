//! One file as it was seen: its stamp and its text.
//!
//! A local file changes in place, so its stamp is taken again after a read. An object is read by its
//! version, so a read that succeeds needs no second look.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::time::Duration;

use super::input::FilePath;
use super::{FileError, Text};
use crate::storage::{Changed, Fault, Metadata, is_outage};

/// What the first request for an object's text asks for. Most objects end before this.
const FIRST_BYTES: Range<u64> = 0..4 << 20;

/// A file, as it was when it was found.
#[derive(Clone, Debug)]
pub(super) struct SeenFile {
    pub(super) path: FilePath,
    /// The stamp under which its text is trusted.
    pub(super) stamp: u64,
    metadata: Metadata,
}

impl SeenFile {
    fn new(path: FilePath, metadata: Metadata) -> Self {
        Self {
            path,
            stamp: metadata.stamp,
            metadata,
        }
    }

    /// The file as it is now.
    pub(super) fn find(path: FilePath) -> Result<Self, FileError> {
        let metadata = path.location.find().map_err(FileError::of_storage)?;
        Ok(Self::new(path, metadata))
    }

    /// The file and its text. An object is looked up only if it has lost the version that it was
    /// listed with.
    pub(super) fn open(path: FilePath, max_record: usize) -> Result<(Self, Text), FileError> {
        Self::open_for(path, max_record, FIRST_BYTES)
    }

    /// [`Self::open`], for one who is going to read these bytes.
    pub(super) fn open_for(
        mut path: FilePath,
        max_record: usize,
        bytes: Range<u64>,
    ) -> Result<(Self, Text), FileError> {
        let open = |file: Self| {
            file.text_for(max_record, bytes.clone())
                .map(|text| (file, text))
        };
        if let Some(listed) = path.listed.take().filter(|_| path.is_object()) {
            match open(Self::new(path.clone(), listed)) {
                Err(error) if error.is_superseded() => {}
                opened => return opened,
            }
        }
        open(Self::find(path)?)
    }

    /// The text of the bytes that it had then.
    pub(super) fn text(&self, max_record: usize) -> Result<Text, FileError> {
        self.text_for(max_record, FIRST_BYTES)
    }

    fn text_for(&self, max_record: usize, bytes: Range<u64>) -> Result<Text, FileError> {
        let (size, decoding) = (self.metadata.size, &self.path.decoding);
        if let Some(path) = self.path.location.local() {
            return Text::decode(File::open(path)?, size, max_record, decoding);
        }
        let mut content = self.path.location.open(&self.metadata)?;
        content.will_read(bytes);
        Text::decode(content, size, max_record, decoding)
    }

    /// The file that a text which is already open now reads from.
    pub(super) fn under_reader(self) -> Result<Self, FileError> {
        match self.path.is_object() {
            true => Ok(Self::new(self.path, self.metadata)),
            false => Self::find(self.path),
        }
    }

    /// Whether what is read from it has its stamp. Asking after a read verifies the bytes that were read.
    pub(super) fn is_unchanged(&self) -> bool {
        match self.path.is_object() {
            true => self.metadata.stamp == self.stamp,
            false => (self.path.location.find()).is_ok_and(|now| now.stamp == self.stamp),
        }
    }

    /// Its version, if it is an object.
    pub(super) fn object(&self) -> Option<Metadata> {
        self.path.is_object().then(|| self.metadata.clone())
    }

    pub(super) fn size(&self) -> u64 {
        self.metadata.size
    }

    /// When it was last written, from 1970.
    pub(super) fn modified(&self) -> Duration {
        self.metadata.modified
    }

    pub(super) fn age(&self) -> Duration {
        self.metadata.age()
    }
}

impl FileError {
    pub(super) fn of_storage(error: io::Error) -> Self {
        match error.downcast::<Fault>() {
            Ok(fault) => Self::Format(fault.into()),
            Err(error) => error.into(),
        }
    }

    /// Whether an object has been replaced since it was opened.
    pub(super) fn is_superseded(&self) -> bool {
        matches!(self, Self::Io(error) if Changed::is(error))
    }

    /// Whether the file's storage is out of reach for now. Nothing may be concluded from that.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Io(error) if is_outage(error))
    }
}

/// Nothing in place of a file's own fault, which is reported when that file is listed. Only an outage
/// stays an error.
pub(super) fn unless_faulty<T>(outcome: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match outcome {
        Err(error) if error.is_outage() => Err(error),
        other => Ok(other.ok()),
    }
}
