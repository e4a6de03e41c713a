//! Reading one version of a file, in few requests and with few bytes to spare.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::backend::Storage;
use super::disk::describe;
use super::error::{Changed, is_outage};
use super::metadata::Metadata;
use crate::error::Outage;

/// The least that a download asks for.
const FIRST_DOWNLOAD: u64 = 64 << 10;
/// How many times longer a download is than the one that it follows on from.
const GROWTH: u64 = 8;

/// The bytes of one version of a file. Each read blocks.
///
/// It gives no byte of any other version: such a read fails with [`Changed`]. A download that is cut
/// goes on from where it was. Pass its errors to [`Location::error`](super::Location::error).
pub struct Content(Kind);

enum Kind {
    /// The file, and the stamp that it must keep.
    Local(File, u64),
    Stored(Box<Stored>),
}

struct Stored {
    storage: Arc<dyn Storage>,
    address: String,
    version: Metadata,
    position: u64,
    /// See [`Content::will_read`].
    expected: Range<u64>,
    /// The range of the latest download, unless there has been a seek since.
    requested: Range<u64>,
    /// The rest of that range, from `position` on.
    download: Option<Box<dyn Read + Send + Sync>>,
}

impl Content {
    pub(super) fn local(path: &Path, version: &Metadata) -> io::Result<Self> {
        Ok(Self(Kind::Local(File::open(path)?, version.stamp)))
    }

    pub(super) fn stored(storage: Arc<dyn Storage>, address: &str, version: &Metadata) -> Self {
        Self(Kind::Stored(Box::new(Stored {
            storage,
            address: address.to_owned(),
            version: version.clone(),
            position: 0,
            expected: 0..0,
            requested: 0..0,
            download: None,
        })))
    }

    /// Says that this range is going to be read, so that one request fetches it and nothing after it.
    ///
    /// Elsewhere, a request is for 64 KiB or the buffer's size, and for eight times as much as the last
    /// while the reads follow on from each other.
    pub fn will_read(&mut self, range: Range<u64>) {
        if let Kind::Stored(stored) = &mut self.0 {
            stored.expected = range;
        }
    }
}

impl Read for Content {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Kind::Local(file, stamp) => {
                let read = file.read(into)?;
                match describe(&file.metadata()?)?.stamp == *stamp {
                    true => Ok(read),
                    false => Err(io::Error::other(Changed)),
                }
            }
            Kind::Stored(stored) => stored.read(into),
        }
    }
}

impl Seek for Content {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match &mut self.0 {
            Kind::Local(file, _) => file.seek(to),
            Kind::Stored(stored) => stored.seek(to),
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Content").finish_non_exhaustive()
    }
}

impl Stored {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if into.is_empty() || self.position >= self.version.size {
            return Ok(0);
        }
        loop {
            let mut download = match self.download.take() {
                Some(download) => download,
                None => {
                    self.requested = self.position..self.next_end(into.len() as u64);
                    let range = self.requested.clone();
                    self.storage.read(&self.address, &self.version, range)?
                }
            };
            let wanted = (self.requested.end - self.position).min(into.len() as u64);
            let error = match download.read(&mut into[..wanted as usize]) {
                Ok(0) => io::Error::other(Outage::new("the download ended early")),
                Ok(read) => {
                    self.position += read as u64;
                    self.download = Some(download).filter(|_| self.position < self.requested.end);
                    return Ok(read);
                }
                Err(error) => error,
            };
            // Each further try has brought some bytes, so the tries end.
            if !is_outage(&error) || self.position == self.requested.start {
                return Err(error);
            }
        }
    }

    /// Where a download from the position should end.
    fn next_end(&self, wanted: u64) -> u64 {
        let Range { start, end } = self.requested;
        let end = if self.expected.contains(&self.position) {
            self.expected.end
        } else if self.position < end {
            end
        } else {
            let length = (end - start).saturating_mul(GROWTH);
            let length = length.max(wanted).max(FIRST_DOWNLOAD);
            self.position.saturating_add(length)
        };
        end.min(self.version.size)
    }

    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.version.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        let position = position.ok_or(ErrorKind::InvalidInput)?;
        if position != self.position {
            (self.position, self.requested, self.download) = (position, 0..0, None);
        }
        Ok(position)
    }
}
