//! Where a workbook and its text are kept: in memory if they are small, or else in temporary files.

use std::fmt;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::SpooledTempFile;
use xxhash_rust::xxh3::Xxh3Default;

use crate::source::files::FileError;

/// The most that is kept in memory.
const SMALL: usize = 1 << 20;
const BUFFER: usize = 64 << 10;

/// A copy of the first `size` of these bytes, and their hash.
pub(super) fn copy(
    mut bytes: impl Read + Seek,
    size: u64,
) -> Result<(SpooledTempFile, u128), FileError> {
    bytes.rewind()?;
    let (mut bytes, mut block) = (bytes.take(size), Vec::with_capacity(BUFFER));
    let (mut copy, mut hash) = (SpooledTempFile::new(SMALL), Xxh3Default::new());
    while bytes.by_ref().take(BUFFER as u64).read_to_end(&mut block)? > 0 {
        hash.update(&block);
        copy.write_all(&block).map_err(unwritable)?;
        block.clear();
    }
    Ok((copy, hash.digest128()))
}

pub(super) fn unwritable(error: io::Error) -> FileError {
    let folder = tempfile::env::temp_dir();
    let cause = format!("it needs room in {}: {error}", folder.display());
    FileError::Io(io::Error::other(cause))
}

/// All that a text depends on: the hash of its workbook, the sheet that is set, and `max_inflation`.
type Key = (u128, Option<Arc<str>>, u32);

/// The text that was written last. A load passes over a file several times, and parsing it is slow.
#[derive(Clone, Default)]
pub(super) struct LastText(Arc<Mutex<Option<(Key, SharedText)>>>);

impl LastText {
    pub(super) fn get_or_write(
        &self,
        key: Key,
        write: impl FnOnce(&mut dyn Write) -> Result<(), FileError>,
    ) -> Result<SharedText, FileError> {
        if let Some((_, text)) = self.0.lock().as_ref().filter(|(last, _)| *last == key) {
            return Ok(text.clone());
        }
        let mut file = BufWriter::with_capacity(BUFFER, SpooledTempFile::new(SMALL));
        write(&mut file)?;
        let file = file.into_inner().map_err(|it| unwritable(it.into()))?;
        let text = SharedText {
            file: Arc::new(Mutex::new(file)),
            offset: 0,
        };
        *self.0.lock() = Some((key, text.clone()));
        Ok(text)
    }
}

impl fmt::Debug for LastText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LastText").finish_non_exhaustive()
    }
}

/// A text, of which each clone has a position of its own.
#[derive(Clone)]
pub(super) struct SharedText {
    file: Arc<Mutex<SpooledTempFile>>,
    offset: u64,
}

impl Read for SharedText {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        let read = file.read(into)?;
        self.offset += read as u64;
        Ok(read)
    }
}
