//! What a user says of a source, and how one of its files is opened.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use braidway::source::{ChunkLimits, blocking};
use braidway::storage::{Content, FileSet, Location, Metadata};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::decode::{Block, Footer, GroupReader, Limits, ReadAt};
use super::error::FileError;
use super::item::{Mapping, Target};

/// How many files are looked at side by side.
pub(super) const FILES_AT_ONCE: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Input {
    pub(super) files: FileSet,
    pub(super) watch: bool,
    pub(super) limits: Limits,
    pub(super) target: Arc<Target>,
    /// [`used_columns`] for the source's items.
    pub(super) used_columns: fn(&Self, &File) -> Result<Vec<usize>, FileError>,
}

/// One version of a file, whose footer has been read.
#[derive(Clone)]
pub(super) struct File {
    pub(super) location: Location,
    pub(super) version: Metadata,
    pub(super) footer: Arc<Footer>,
}

struct Opened {
    content: Mutex<Content>,
    size: u64,
}

impl Opened {
    fn at(location: &Location, version: &Metadata) -> Result<Arc<dyn ReadAt>, FileError> {
        Ok(Arc::new(Self {
            content: Mutex::new(location.open(version)?),
            size: version.size(),
        }))
    }
}

impl ReadAt for Opened {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes, FileError> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut content = self.content.lock();
        content.seek(SeekFrom::Start(range.start))?;
        content.will_read(range);
        content.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl File {
    pub(super) async fn open(location: Location, version: Metadata) -> Result<Self, FileError> {
        blocking(move || {
            Ok(Self {
                footer: Arc::new(Footer::read(&*Opened::at(&location, &version)?)?),
                location,
                version,
            })
        })
        .await
    }

    /// Reads these columns of a row group, from a row on. It blocks.
    pub(super) fn reader(
        &self,
        (group, columns): (usize, &[usize]),
        row: u64,
        limits: Limits,
    ) -> Result<GroupReader, FileError> {
        let opened = Opened::at(&self.location, &self.version)?;
        Ok(GroupReader::new(
            opened,
            self.footer.clone(),
            (group, columns),
            row,
            limits,
        ))
    }

    /// The row groups that have rows.
    pub(super) fn groups(&self) -> Vec<usize> {
        Vec::from_iter((0..self.footer.groups()).filter(|&group| self.footer.rows_in(group) > 0))
    }

    /// Shows `see` some rows of a row group, each block with its first row, while it asks for more. It
    /// decodes no later row, and blocks.
    pub(super) fn scan(
        &self,
        place: (usize, &[usize]),
        rows: Range<u64>,
        limits: Limits,
        mut see: impl FnMut(&Block, u64) -> bool,
    ) -> Result<(), FileError> {
        let mut reader = self.reader(place, rows.start, limits)?;
        while reader.row() < rows.end && reader.rows_left() > 0 {
            let first = reader.row();
            let step = ChunkLimits {
                records: (rows.end - first).min(8192) as usize,
                bytes: 2 << 20,
            };
            if !see(&reader.read(step)?, first) {
                break;
            }
        }
        Ok(())
    }
}

impl Input {
    /// Matches a file's columns with the items', and says whether every field is sure to have one.
    pub(super) fn mapping<T: DeserializeOwned + 'static>(
        &self,
        footer: &Footer,
    ) -> Result<(Mapping, bool), FileError> {
        let mapping = self
            .target
            .bind::<T>(&footer.names())
            .map_err(FileError::Columns)?;
        let is_complete = mapping.check::<T>(&footer.columns)?;
        Ok((mapping.for_file(&footer.columns), is_complete))
    }
}

/// The columns that items are made of, unless the file has rows and none can become one. It blocks.
pub(super) fn used_columns<T: DeserializeOwned + 'static>(
    input: &Input,
    file: &File,
) -> Result<Vec<usize>, FileError> {
    const FIRST_ROWS: ChunkLimits = ChunkLimits {
        records: 1000,
        bytes: 512 << 10,
    };
    let Some(&group) = file.groups().first() else {
        return Ok(Vec::new());
    };
    let (mapping, is_complete) = input.mapping::<T>(&file.footer)?;
    for group in file.groups() {
        file.footer.leaves((group, &mapping.inputs))?;
    }
    if !is_complete {
        let block = file
            .reader((group, &mapping.inputs), 0, input.limits)?
            .read(FIRST_ROWS)?;
        for row in 0..block.rows {
            if mapping.check_row::<T>(|column| block.datum(column, row))? {
                break;
            }
        }
    }
    Ok(mapping.inputs)
}
