//! The blocking work on a sink's file. Nothing here changes a file that is not proven the sink's.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use braidway_store::Extent;

/// How much of a file's committed end is checked before it is continued.
const TAIL_BYTES: u64 = 4096;

const FOREIGN: &str = "it has content that is not this run's; move it, or choose another path";

pub(super) fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > 0)
}

/// Makes the file if it is missing. Returns its full path and its identity, unless it has content.
pub(super) fn create(path: &Path) -> io::Result<Option<(String, String)>> {
    if has_content(path) {
        return Ok(None);
    }
    let file = File::options().append(true).create(true).open(path)?;
    let path = path.canonicalize()?;
    #[cfg(unix)]
    if let Some(folder) = path.parent() {
        File::open(folder)?.sync_all()?;
    }
    Ok(Some((path.display().to_string(), identity(&file)?)))
}

/// A file that no other writer has.
pub(super) struct Locked(File);

impl Locked {
    /// Gives `None` if another has it.
    pub(super) fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether it begins with what was committed.
    pub(super) fn holds(&self, committed: &Extent) -> io::Result<bool> {
        let (file, length) = (&self.0, self.0.metadata()?.len());
        Ok(match committed.length {
            0 => length == 0 || committed.proof == identity(file)?,
            end => length >= end && committed.proof == tail(file, end)?,
        })
    }

    fn check(&self, committed: &Extent) -> io::Result<()> {
        match (self.holds(committed)?, committed.length) {
            (true, _) => Ok(()),
            (false, 0) => Err(io::Error::other(FOREIGN)),
            (false, length) => Err(io::Error::other(format!(
                "it no longer begins with the {length} bytes that this run wrote; restore it, \
                 and let every process see the same file",
            ))),
        }
    }

    /// Removes whatever lies beyond what was committed.
    pub(super) fn cut(&self, committed: &Extent) -> io::Result<()> {
        self.check(committed)?;
        if self.0.metadata()?.len() > committed.length {
            self.0.set_len(committed.length)?;
            self.0.sync_data()?;
        }
        Ok(())
    }

    /// Puts `text`, which is not empty, right after what was committed.
    pub(super) fn extend(
        &self,
        committed: Option<&Extent>,
        header: &[u8],
        text: &[u8],
    ) -> io::Result<Extent> {
        let committed = committed.ok_or_else(|| io::Error::other(FOREIGN))?;
        self.check(committed)?;
        let mut file = &self.0;
        if committed.length > 0 && read(file, 0..header.len() as u64)? != header {
            return Err(io::Error::other(
                "its header differs from the items' fields; restore those until this input is finished",
            ));
        }
        file.set_len(committed.length)?;
        file.seek(SeekFrom::End(0))?;
        if committed.length == 0 {
            file.write_all(header)?;
        }
        file.write_all(text)?;
        file.sync_data()?;
        let length = file.stream_position()?;
        Ok(Extent {
            length,
            proof: tail(file, length)?,
            complete: false,
        })
    }
}

impl Drop for Locked {
    /// Closing would leave the lock with a child process that is being started.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn read(mut file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(range.start))?;
    file.take(range.end - range.start).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What a file is known by once it has committed content. It survives a move or a restore.
fn tail(file: &File, end: u64) -> io::Result<String> {
    let bytes = read(file, end.saturating_sub(TAIL_BYTES)..end)?;
    Ok(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes)))
}

/// What a file is known by until then.
fn identity(file: &File) -> io::Result<String> {
    let metadata = file.metadata()?;
    let created = metadata.created().ok();
    let created = created.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
    let identity = created.unwrap_or_default().as_nanos().to_string();
    #[cfg(unix)]
    let identity = format!(
        "{identity} {}",
        std::os::unix::fs::MetadataExt::ino(&metadata)
    );
    Ok(identity)
}
