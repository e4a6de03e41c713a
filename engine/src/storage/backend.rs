//! What a place that keeps files must do.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use super::metadata::Metadata;

/// The files of a listing with their addresses, a page at a time, in any order.
pub type Pages = Box<dyn Iterator<Item = io::Result<Vec<(String, Metadata)>>> + Send>;

/// How far down a listing must go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only the files with no `/` after the prefix are wanted.
    Folder,
    /// All are.
    Tree,
}

/// A place that keeps files under addresses such as `s3://lake/orders.csv`.
///
/// A file appears whole, and changes only by being replaced. An address is a scheme, a bucket and a
/// key, in which nothing is escaped. One that has credentials never gets here.
///
/// Every method blocks, for a bounded time. It may be called on any thread, even one of a tokio runtime.
///
/// # Errors
///
/// | Cause | Error |
/// | --- | --- |
/// | There is no such file | Any of the kind [`NotFound`](io::ErrorKind::NotFound) |
/// | It may pass by itself | `io::Error::other` of an [`Outage`](crate::pipeline::Outage), which a pipeline waits out |
/// | The file has another version | `io::Error::other` of [`Changed`](super::Changed) |
/// | Any other, such as a missing bucket | One that names the cause and the remedy. The caller adds the address |
///
/// No error, and no `Debug` output, may show a secret.
pub trait Storage: fmt::Debug + Send + Sync + 'static {
    /// Lists the files whose addresses begin with `prefix`, which may end within a name. It may give
    /// others too.
    fn list(&self, prefix: &str, depth: Depth) -> io::Result<Pages>;

    /// Looks up a file's current version.
    fn find(&self, address: &str) -> io::Result<Metadata>;

    /// Begins to download a range of one version. The range is within the file, and not empty.
    ///
    /// If the download breaks off after some bytes, the caller asks for the rest.
    fn read(
        &self,
        address: &str,
        version: &Metadata,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send + Sync>>;

    /// Makes or replaces a file, durably. A crash leaves all of it or nothing.
    fn put(&self, address: &str, bytes: Vec<u8>) -> io::Result<()>;

    /// Moves a file within its bucket, over any other. A crash may leave it at both addresses.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn delete(&self, address: &str) -> io::Result<()>;
}

impl<S: Storage + ?Sized> Storage for Arc<S> {
    fn list(&self, prefix: &str, depth: Depth) -> io::Result<Pages> {
        (**self).list(prefix, depth)
    }

    fn find(&self, address: &str) -> io::Result<Metadata> {
        (**self).find(address)
    }

    fn read(
        &self,
        address: &str,
        version: &Metadata,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send + Sync>> {
        (**self).read(address, version, range)
    }

    fn put(&self, address: &str, bytes: Vec<u8>) -> io::Result<()> {
        (**self).put(address, bytes)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        (**self).rename(from, to)
    }

    fn delete(&self, address: &str) -> io::Result<()> {
        (**self).delete(address)
    }
}
