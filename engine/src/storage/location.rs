//! One file or folder, wherever it is kept.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use super::address::{self, as_address};
use super::backend::{Depth, Storage};
use super::content::Content;
use super::disk;
use super::error::{Fault, is_outage};
use super::metadata::Metadata;
use crate::BoxError;
use crate::error::Outage;

/// Where a file or a folder is: at a path on the local disk, or at an address in a [`Storage`].
///
/// Its methods that can fail all block, so call them within [`blocking`](crate::source::blocking).
/// Pass their errors to [`error`](Self::error).
///
/// An address that has credentials keeps only its scheme, and every use of it fails.
#[derive(Clone)]
pub struct Location {
    /// The path or the address.
    path: PathBuf,
    is_address: bool,
    storage: Option<Arc<dyn Storage>>,
}

impl Location {
    /// Names a path, or an address such as `s3://lake/orders.csv`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let redacted = as_address(&path).map(address::redacted);
        Self {
            is_address: redacted.is_some(),
            path: redacted.flatten().map_or(path, PathBuf::from),
            storage: None,
        }
    }

    /// Gives the storage that an address is in. A path stays on the local disk.
    #[must_use]
    pub fn storage(mut self, storage: impl Storage) -> Self {
        self.storage = Some(Arc::new(storage));
        self
    }

    /// What has this name within this folder.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        self.with_path(match self.address() {
            Some(folder) => format!("{}/{name}", folder.strip_suffix('/').unwrap_or(folder)).into(),
            None => self.path.join(name),
        })
    }

    /// Its path, unless it is an address.
    pub fn local(&self) -> Option<&Path> {
        (!self.is_address).then_some(&self.path)
    }

    /// Its address, or its full path without links, which stays the same once the file exists.
    pub fn full_name(&self) -> String {
        match self.address() {
            Some(address) => address.to_owned(),
            None => disk::real_path(&self.path).display().to_string(),
        }
    }

    /// Looks up the file's current version. The error's kind is `NotFound` if there is none.
    pub fn find(&self) -> io::Result<Metadata> {
        match self.address() {
            Some(address) => self.storage_of_file(address)?.find(address),
            None => disk::find(&self.path),
        }
    }

    /// Opens one version of the file. A storage is asked nothing until the first read.
    pub fn open(&self, version: &Metadata) -> io::Result<Content> {
        let Some(address) = self.address() else {
            return Content::local(&self.path, version);
        };
        let storage = self.storage_of_file(address)?.clone();
        Ok(Content::stored(storage, address, version))
    }

    /// The files right in this folder whose names begin with `start`, in any order. A missing folder
    /// has none.
    pub fn list(&self, start: &str) -> io::Result<Vec<(String, Metadata)>> {
        if !self.is_address {
            return disk::list(&self.path, start);
        }
        let (folder, mut files) = (self.join("").full_name(), Vec::new());
        let prefix = format!("{folder}{start}");
        for page in self.given_storage()?.list(&prefix, Depth::Folder)? {
            files.extend(page?.into_iter().filter_map(|(address, metadata)| {
                let name = address.strip_prefix(&folder)?;
                let is_wanted = name.starts_with(start) && !name.is_empty() && !name.contains('/');
                is_wanted.then(|| (name.to_owned(), metadata))
            }));
        }
        Ok(files)
    }

    /// Makes or replaces the file, durably, with any folders that it needs. Nobody sees a part of it.
    ///
    /// On the local disk, a crash may leave `.NAME.RANDOM.tmp` beside it.
    pub fn put(&self, bytes: Vec<u8>) -> io::Result<()> {
        match self.address() {
            Some(address) => self.storage_of_file(address)?.put(address, bytes),
            None => disk::put(&self.path, &bytes),
        }
    }

    /// Moves the file within its disk or bucket, durably, over any other. Nobody sees a part of it.
    ///
    /// In a storage, a crash may leave it in both places.
    pub fn rename(&self, to: &Self) -> io::Result<()> {
        match (self.address(), to.address()) {
            (None, None) => disk::rename(&self.path, &to.path),
            (Some(from), Some(to)) if address::split(from).0 == address::split(to).0 => {
                self.storage_of_file(from)?.rename(from, to)
            }
            _ => Err(ErrorKind::CrossesDevices.into()),
        }
    }

    /// Removes the file, if it is there.
    pub fn delete(&self) -> io::Result<()> {
        let deleted = match self.address() {
            Some(address) => self.storage_of_file(address)?.delete(address),
            None => fs::remove_file(&self.path),
        };
        match deleted {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    /// Puts this location before the cause of a failure. The result is an
    /// [`Outage`](crate::pipeline::Outage) if that may pass by itself, so that a pipeline waits.
    pub fn error(&self, error: io::Error) -> BoxError {
        self.explain(&error)
    }

    pub(crate) fn explain(&self, error: &io::Error) -> BoxError {
        let message = match error.kind() {
            ErrorKind::NotFound => format!("{self}: there is no such file; check the path"),
            _ => format!("{self}: {error}"),
        };
        match is_outage(error) {
            true => Outage::new(message).into(),
            false => message.into(),
        }
    }

    /// Its path or its address, as it was given.
    pub(crate) fn as_path(&self) -> &Path {
        &self.path
    }

    pub(super) fn address(&self) -> Option<&str> {
        self.path.to_str().filter(|_| self.is_address)
    }

    /// Another location of the same kind, in the same storage.
    pub(super) fn with_path(&self, path: PathBuf) -> Self {
        Self {
            path,
            is_address: self.is_address,
            storage: self.storage.clone(),
        }
    }

    /// The storage of an address.
    pub(super) fn given_storage(&self) -> io::Result<&Arc<dyn Storage>> {
        if self.address().is_some_and(address::is_redacted) {
            return Err(io::Error::other(
                "the address has credentials in it, which would be shown and stored with it; leave \
                 them out, and give them in the environment or in the storage's settings",
            ));
        }
        self.storage.as_ref().ok_or_else(|| {
            io::Error::other(
                "this is an address, and no storage was given for it; add the crate \
                 `braidway-connectors` with its feature `object_store`, and call \
                 `.storage(Objects::from_env())`",
            )
        })
    }

    fn storage_of_file(&self, address: &str) -> io::Result<&Arc<dyn Storage>> {
        let storage = self.given_storage()?;
        match address::split(address).1.is_empty() || address.ends_with('/') {
            true => Err(Fault::Directory.into()),
            false => Ok(storage),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
