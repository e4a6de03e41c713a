//! One version of a file.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// How far a file server's clock may be ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// One version of a file, as it was when it was found.
///
/// Keep it in a position, and any process can [open](super::Location::open) that version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub(crate) size: u64,
    /// Changes whenever the content may have.
    pub(crate) stamp: u64,
    /// What its storage calls this version. A local file has only the stamp.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<Box<str>>,
    /// From 1970.
    pub(crate) modified: Duration,
}

impl Metadata {
    /// Describes a file of a [`Storage`](super::Storage). `version`, such as an ETag, differs between
    /// any two contents, and is the same in a listing as in a look-up.
    pub fn new(size: u64, version: &str, modified: SystemTime) -> Self {
        Self {
            size,
            stamp: xxh3_64_with_seed(version.as_bytes(), size),
            version: Some(version.into()),
            modified: since_epoch(modified),
        }
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// A text that changes whenever the content may have.
    ///
    /// A local file's stands for its size, times and inode, so a rename changes it too. An object that
    /// goes back to an earlier content may have its earlier version again.
    pub fn version(&self) -> String {
        match &self.version {
            Some(version) => version.to_string(),
            None => format!("{:016x}", self.stamp),
        }
    }

    /// When it was last written.
    pub fn modified(&self) -> SystemTime {
        let time = SystemTime::UNIX_EPOCH.checked_add(self.modified);
        time.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// How long ago it was last written. A time up to a minute ahead counts as now, and a later one as
    /// long ago.
    pub fn age(&self) -> Duration {
        let age = self.modified().elapsed();
        age.unwrap_or_else(|ahead| ahead.duration().saturating_sub(CLOCK_SKEW))
    }
}

pub(super) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}
