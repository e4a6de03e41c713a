//! One file on a local disk: its stamp, its text, and whether something is writing to it.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, SystemTimeError};

use xxhash_rust::xxh3::xxh3_64;

use super::input::FilePath;
use super::{FileError, Text};
use crate::source::blocking;

/// A file, as it was when it was found.
#[derive(Clone, Debug)]
pub(super) struct DiskFile {
    pub(super) path: FilePath,
    pub(super) size: u64,
    /// Changes whenever the content may have.
    pub(super) stamp: u64,
    modified: SystemTime,
}

impl DiskFile {
    pub(super) fn find(path: FilePath) -> Result<Self, FileError> {
        let metadata = fs::metadata(&*path)?;
        Ok(Self {
            stamp: stamp(&metadata)?,
            size: metadata.len(),
            modified: metadata.modified()?,
            path,
        })
    }

    /// The text of the bytes that it had then.
    pub(super) fn text(&self, max_record: usize) -> Result<Text, FileError> {
        let file = File::open(&*self.path)?;
        Text::decode(file, self.size, max_record, &self.path.decoding)
    }

    /// Whether it is as it was. Asking after a read verifies the bytes that were read.
    pub(super) fn is_unchanged(&self) -> bool {
        Self::find(self.path.clone()).is_ok_and(|now| now.stamp == self.stamp)
    }

    /// When it was last written, from 1970.
    pub(super) fn modified(&self) -> Duration {
        since_epoch(self.modified)
    }

    /// How long ago it was last written. A file server's clock may be up to a minute ahead.
    pub(super) fn age(&self) -> Duration {
        let ahead =
            |error: SystemTimeError| error.duration().saturating_sub(Duration::from_secs(60));
        self.modified.elapsed().unwrap_or_else(ahead)
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

/// The stamp of a regular file. Nothing else is opened, since opening a pipe would block.
pub(super) fn stamp(metadata: &Metadata) -> Result<u64, FileError> {
    if metadata.is_dir() {
        return Err(FileError::Directory);
    } else if !metadata.is_file() {
        return Err(FileError::NotRegular);
    }
    let modified = since_epoch(metadata.modified()?).as_nanos() as u64;
    // Copying tools restore the modification time, but cannot restore these.
    #[cfg(unix)]
    let [inode, seconds, nanoseconds] = {
        use std::os::unix::fs::MetadataExt;
        [
            metadata.ino(),
            metadata.ctime() as u64,
            metadata.ctime_nsec() as u64,
        ]
    };
    #[cfg(not(unix))]
    let [inode, seconds, nanoseconds] = [0; 3];
    let parts = [metadata.len(), modified, inode, seconds, nanoseconds];
    Ok(xxh3_64(parts.map(u64::to_le_bytes).as_flattened()))
}

/// The files that processes have open only to write, as far as this one may know.
///
/// Those open to read as well are left out: that is how a finished temporary file is kept.
pub(super) fn open_for_writing() -> HashSet<PathBuf> {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::MetadataExt;
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        entries("/proc".into())
            .filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit())
            .flat_map(|process| entries(process.path().join("fd")))
            // The link's own permissions are the mode in which its file was opened.
            .filter(|link| {
                link.metadata()
                    .is_ok_and(|link| link.mode() & 0o600 == 0o200)
            })
            .filter_map(|link| fs::read_link(link.path()).ok())
            .collect()
    }
    #[cfg(not(target_os = "linux"))]
    HashSet::new()
}

/// Calls `step` off tokio's workers until it says that it is done, so that long work can be stopped.
pub(super) async fn in_steps<S: Send + 'static, E: Send + 'static>(
    mut state: S,
    step: fn(&mut S) -> Result<bool, E>,
) -> Result<S, E> {
    loop {
        let done;
        (state, done) = blocking(move || step(&mut state).map(|done| (state, done))).await?;
        if done {
            return Ok(state);
        }
    }
}
