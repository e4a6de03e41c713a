//! A text file as a resumable input, whatever its format.
//!
//! A file's *text* is what remains after inflating gzip, dropping a byte-order mark and turning
//! UTF-16 into UTF-8. Offsets count bytes of that text. Any other bytes pass through unchanged, so
//! the text need not be valid UTF-8.

use std::fmt::Display;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::SourceError;

/// The least that is read at a time.
const BLOCK: usize = 64 << 10;

/// A place between two records of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// The bytes of text that come before it.
    pub(super) offset: u64,
    /// The line that starts here.
    pub(super) line: u64,
    /// The CRC-32 of the text before it. Unlike a stronger hash, it can be continued from its value.
    pub(super) checksum: u32,
}

impl Mark {
    pub(super) const START: Self = Self {
        offset: 0,
        line: 1,
        checksum: 0,
    };
}

/// Why a file cannot be read, whatever its format.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("there is no such file; check the path")]
    NotFound,
    #[error("this is a directory; name a file in it")]
    Directory,
    #[error("this is a pipe or a device, which cannot be resumed; save its content to a file")]
    NotRegular,
    #[error("the file changed while it was being read; run again once nothing is writing to it")]
    Changed,
    #[error("the text ends before byte {0}, where reading should resume; restore the file")]
    PastEnd(u64),
    #[error("the gzip data is truncated or corrupt ({0}); copy or compress the file again")]
    Gzip(io::Error),
    #[error("the file cannot be read ({0}); check its permissions and its disk")]
    Io(io::Error),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            // Only the gzip decoder raises errors that are not the operating system's.
            io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof
                if error.raw_os_error().is_none() =>
            {
                Self::Gzip(error)
            }
            _ => Self::Io(error),
        }
    }
}

/// An input file, as it was when it was found.
#[derive(Clone, Debug)]
pub(super) struct TextFile {
    path: PathBuf,
    /// What positions and rejects call it.
    pub(super) name: Arc<str>,
    /// Its path without links.
    pub(super) real_path: PathBuf,
    pub(super) size: u64,
    /// Changes whenever the content may have.
    pub(super) stamp: String,
}

/// Puts a file's path before `cause`.
pub(super) fn error_in(path: &Path, cause: impl Display) -> SourceError {
    format!("{}: {cause}", path.display()).into()
}

impl TextFile {
    pub(super) fn find(path: &Path, name: Arc<str>) -> Result<Self, FileError> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Err(FileError::Directory);
        } else if !metadata.is_file() {
            return Err(FileError::NotRegular);
        }
        let real_path = fs::canonicalize(path)?;
        Ok(Self {
            path: path.to_owned(),
            name,
            size: metadata.len(),
            stamp: stamp(&real_path, &metadata),
            real_path,
        })
    }

    /// Calls `read`, and fails if the file has changed, which is then the cause of whatever else
    /// went wrong. Checking after a read vouches for the bytes that it returned.
    pub(super) fn vouch<T>(
        &self,
        read: impl FnOnce() -> Result<T, SourceError>,
    ) -> Result<T, SourceError> {
        let check = || match Self::find(&self.path, self.name.clone()) {
            Ok(now) if now.stamp == self.stamp => Ok(()),
            Err(error @ FileError::Io(_)) => Err(error.into()),
            _ => Err(FileError::Changed.into()),
        };
        // Opening a pipe would block, so the file is checked before as well.
        let outcome = check().and_then(|()| {
            let outcome = read();
            check().and(outcome)
        });
        outcome.map_err(|cause| error_in(&self.path, cause))
    }

    /// Hashes the text, so that a file is the same input whether or not it is compressed. Damaged
    /// gzip data shows here, before any of it has been loaded.
    pub(super) fn fingerprint(&self) -> Result<String, SourceError> {
        let mut hash = Xxh3::new();
        self.vouch(|| Ok(self.scan(u64::MAX, |text| hash.update(text))?))?;
        Ok(format!("{:032x}", hash.digest128()))
    }

    /// The length of the text, and its checksum.
    pub(super) fn measure(&self) -> Result<(u64, u32), SourceError> {
        let mut length = 0;
        let text = self.vouch(|| Ok(self.scan(u64::MAX, |text| length += text.len() as u64)?))?;
        Ok((length, text.checksum()))
    }

    /// Whether the text before `mark` is what it was, and its last record still ends there.
    pub(super) fn leads_to(&self, mark: Mark) -> Result<bool, SourceError> {
        self.vouch(|| {
            let (mut length, mut last) = (0, b'\n');
            let mut text = self.scan(mark.offset, |text| {
                length += text.len() as u64;
                last = text.last().copied().unwrap_or(last);
            })?;
            text.widen(1)?;
            let between_records = match (last, text.window().first()) {
                (b'\n', _) | (_, None) => true,
                (last, Some(&next)) => last == b'\r' && next != b'\n',
            };
            Ok(between_records && (length, text.checksum()) == (mark.offset, mark.checksum))
        })
    }

    /// Consumes up to `limit` bytes of the text, showing them to `visit`.
    fn scan(&self, mut limit: u64, mut visit: impl FnMut(&[u8])) -> Result<Text, FileError> {
        let mut text = self.open(Mark::START)?;
        while limit > 0 && !text.ended() {
            text.widen(BLOCK)?;
            let bytes = limit.min(text.window().len() as u64) as usize;
            visit(&text.window()[..bytes]);
            text.consume(bytes);
            limit -= bytes as u64;
        }
        Ok(text)
    }

    /// Opens the text at a position: by seeking if it is stored as it is, else by decoding up to it.
    pub(super) fn open(&self, at: Mark) -> Result<Text, FileError> {
        let Mark {
            offset, checksum, ..
        } = at;
        let mut file = Arc::new(File::open(&self.path)?);
        let mut magic = Vec::new();
        file.by_ref().take(3).read_to_end(&mut magic)?;
        file.rewind()?;

        let (stream, plain): (Box<dyn Read + Send>, _) = match magic[..] {
            [0x1f, 0x8b, ..] => (decode(MultiGzDecoder::new(file.clone()), offset)?, false),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => (decode(file.clone(), offset)?, false),
            _ => {
                let mark = if magic == "\u{feff}".as_bytes() { 3 } else { 0 };
                let start = offset.saturating_add(mark);
                if start > file.metadata()?.len() {
                    return Err(FileError::PastEnd(offset));
                }
                file.seek(SeekFrom::Start(start))?;
                (Box::new(file.clone()), true)
            }
        };
        Ok(Text {
            fetched: file.stream_position()?,
            file,
            stream,
            plain,
            buffer: Vec::new(),
            consumed: 0,
            checksum: crc32fast::Hasher::new_with_initial(checksum),
            ended: false,
        })
    }
}

fn stamp(path: &Path, metadata: &Metadata) -> String {
    let modified = metadata.modified().ok();
    let modified = modified.and_then(|time| jiff::Timestamp::try_from(time).ok());
    let modified = modified.unwrap_or_default();
    let stamp = format!("{} {} {modified}", path.display(), metadata.len());
    // Copying tools restore the modification time, but cannot restore these.
    #[cfg(unix)]
    let stamp = {
        use std::os::unix::fs::MetadataExt;
        let (seconds, nanoseconds) = (metadata.ctime(), metadata.ctime_nsec());
        format!("{stamp} {} {seconds}.{nanoseconds:09}", metadata.ino())
    };
    stamp
}

/// The text of `bytes` from `offset` on.
fn decode(
    bytes: impl Read + Send + 'static,
    offset: u64,
) -> Result<Box<dyn Read + Send>, FileError> {
    let mut text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    if io::copy(&mut text.by_ref().take(offset), &mut io::sink())? < offset {
        return Err(FileError::PastEnd(offset));
    }
    Ok(Box::new(text))
}

/// A window that slides over a file's text.
pub(super) struct Text {
    /// The handle under `stream`.
    file: Arc<File>,
    stream: Box<dyn Read + Send>,
    /// Whether a byte of text is a byte of the file.
    plain: bool,
    /// The bytes that `stream` has taken from the file.
    fetched: u64,
    buffer: Vec<u8>,
    /// Where the window starts in `buffer`.
    consumed: usize,
    /// Of all the text before `buffer`.
    checksum: crc32fast::Hasher,
    ended: bool,
}

impl Text {
    /// The text that has been read and not consumed.
    pub(super) fn window(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// Whether the window reaches the end of the text.
    pub(super) fn ended(&self) -> bool {
        self.ended
    }

    pub(super) fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }

    /// The checksum of all the text before the window.
    pub(super) fn checksum(&self) -> u32 {
        let mut checksum = self.checksum.clone();
        checksum.update(&self.buffer[..self.consumed]);
        checksum.finalize()
    }

    /// Widens the window by `bytes` or a block, whichever is more, or to the end of the text.
    pub(super) fn widen(&mut self, bytes: usize) -> Result<(), FileError> {
        let bytes = bytes.max(BLOCK);
        self.checksum.update(&self.buffer[..self.consumed]);
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        self.buffer.reserve(bytes);
        let mut more = self.stream.by_ref().take(bytes as u64);
        self.ended = more.read_to_end(&mut self.buffer)? < bytes;
        self.fetched = self.file.stream_position()?;
        Ok(())
    }

    /// The bytes of the file that are behind us. For decoded text it includes the window's.
    pub(super) fn progress(&self) -> u64 {
        let ahead = if self.plain { self.window().len() } else { 0 };
        self.fetched - ahead as u64
    }
}
