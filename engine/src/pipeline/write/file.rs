//! Files that hold each item once.
//!
//! The database says how long the file is, and whatever lies beyond is from a commit that failed.
//! A commit that holds the run's lock cuts that off, appends, syncs, and stores the new length.
//!
//! The database can end the transaction of a frozen process, and with it that lock. So a commit also
//! locks the file, and reads the length only then: no late write can land on a later commit's.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use braidway_store::{Access, Extent, Session, Store};
use serde::Serialize;

use super::{Flaw, Sink};
use crate::BoxError;
use crate::error::Outage;
use crate::pipeline::RunId;
use crate::pipeline::batch::Action;

/// How much of a file's committed end is checked before it is continued.
const TAIL_BYTES: u64 = 4096;

/// A file with each item on a line as JSON, once, however often the process is killed.
///
/// Lines are in the order of their commits. Until the run has finished, the file may end in lines
/// that were not committed; resuming removes them. An input without records makes no file. An item
/// that JSON cannot hold, such as one with a NaN, is rejected.
///
/// A file is never overwritten. The run stops if the file has content that is not this run's, or
/// has lost what the run wrote. Several processes can share the run if all see the same file, which
/// across machines takes a shared file system with working locks. One that sees another stops the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonLinesFile {
    path: PathBuf,
}

impl JsonLinesFile {
    /// A file that does not exist yet, is empty, or was begun by the run that is being resumed.
    pub fn create(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }
}

impl<T: Serialize> From<JsonLinesFile> for Sink<T> {
    fn from(file: JsonLinesFile) -> Self {
        Self::new(move |offer| {
            let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
            offer.each(|item| {
                // Only a `RawValue` can hold a line break, and there it is mere spacing.
                bytes.extend(
                    to_json(item)?
                        .bytes()
                        .filter(|byte| !b"\r\n".contains(byte)),
                );
                bytes.push(b'\n');
                bounds.push(bytes.len());
                Ok(())
            })?;
            Ok(Action::Append(Lines {
                path: file.path.clone(),
                bytes,
                bounds,
            }))
        })
    }
}

pub(super) fn to_json(item: &impl Serialize) -> Result<String, Flaw> {
    crate::job::encode(item)
        .map_err(|error| Flaw::Value(format!("it cannot be written as JSON: {error}")))
}

/// A batch's items, as the text of a file.
pub(in crate::pipeline) struct Lines {
    pub(super) path: PathBuf,
    pub(super) bytes: Vec<u8>,
    /// Where the header ends, and then where each item does. Without items it may be empty.
    pub(super) bounds: Vec<usize>,
}

impl Lines {
    /// Makes the file this sink's if it is missing or empty. That is committed before the first byte
    /// is written, so that a crash cannot leave a file that the run does not know as its own.
    pub(in crate::pipeline) async fn claim(
        &self,
        store: &Store,
        run: RunId,
        sink: &str,
    ) -> Result<(), BoxError> {
        let empty = self.on_disk(|path| {
            if path.metadata().is_ok_and(|file| file.len() > 0) {
                return Ok(None);
            }
            let file = File::options().append(true).create(true).open(path)?;
            let path = path.canonicalize()?;
            #[cfg(unix)]
            path.parent()
                .map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
            Ok(Some((path.display().to_string(), identity(&file)?)))
        });
        if let Some((path, identity)) = empty.await? {
            let mut session = store.session(Access::Write).await?;
            if !session.claim_file(run, sink, &path, &identity).await? {
                return Err(format!(
                    "{path} belongs to another sink or unfinished run; choose another path"
                )
                .into());
            }
        }
        Ok(())
    }

    /// Appends these ranges of the items. The session's transaction must hold the run's lock.
    pub(in crate::pipeline) async fn append(
        &self,
        session: &mut Session<'_>,
        run: RunId,
        sink: &str,
        items: &[Range<usize>],
    ) -> Result<(), BoxError> {
        let locked = self.on_disk(|path| {
            let file = File::options().read(true).write(true).open(path)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(Locked(file))),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        });
        let busy =
            || Outage(format!("{} is locked by another process", self.path.display()).into());
        let mut file = locked.await?.ok_or_else(busy)?;
        let committed = session.file_extent(run, sink).await?;

        let header = self.bytes[..self.bounds.first().map_or(0, |&end| end)].to_vec();
        let text =
            |items: &Range<usize>| &self.bytes[self.bounds[items.start]..self.bounds[items.end]];
        let text = Vec::from_iter(items.iter().map(text)).concat();
        let extent = self.on_disk(move |_| file.extend(committed, &header, &text));
        let extent = extent.await?;
        Ok(session.extend_file(run, sink, &extent).await?)
    }

    /// Runs blocking `work` on the path, and names the file in its error.
    async fn on_disk<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<R> + Send + 'static,
    ) -> Result<R, BoxError> {
        let path = self.path.clone();
        let done = tokio::task::spawn_blocking(move || work(&path)).await?;
        done.map_err(|error| format!("cannot write {}: {error}", self.path.display()).into())
    }
}

struct Locked(File);

impl Locked {
    fn extend(
        &mut self,
        committed: Option<Extent>,
        header: &[u8],
        text: &[u8],
    ) -> io::Result<Extent> {
        let (file, length) = (&self.0, self.0.metadata()?.len());
        let foreign = || {
            io::Error::other(
                "it has content that is not this run's; move it, or choose another path",
            )
        };
        let mut extent = committed.ok_or_else(foreign)?;
        if extent.length == 0 && length > 0 && extent.proof != identity(file)? {
            return Err(foreign());
        }
        if extent.length > 0
            && (length < extent.length || extent.proof != tail(file, extent.length)?)
        {
            return Err(io::Error::other(format!(
                "it no longer begins with the {} bytes that this run wrote; restore it, and let every process see the same file",
                extent.length,
            )));
        }
        if extent.length > 0 && read(file, 0..header.len() as u64)? != header {
            return Err(io::Error::other(
                "its header differs from the items' fields; restore those until this input is finished",
            ));
        }

        let mut file = file;
        file.set_len(extent.length)?;
        file.seek(SeekFrom::End(0))?;
        if extent.length == 0 {
            file.write_all(header)?;
        }
        file.write_all(text)?;
        file.sync_data()?;
        extent.length = file.stream_position()?;
        if extent.length > 0 {
            extent.proof = tail(file, extent.length)?;
        }
        Ok(extent)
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
