//! One bucket's requests, each of which blocks for a bounded time.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use braidway::pipeline::Outage;
use braidway::storage::Metadata;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::client::Client;
use super::failure::Failure;
use super::runtime::wait;
use super::settings::Settings;

/// The bytes in a second of the slowest upload that is waited for.
const SLOWEST_UPLOAD: u64 = 64 << 10;
/// A store is silent while it copies an object, for up to this many timeouts.
const COPY_TIMEOUTS: u32 = 10;

pub(super) struct Bucket {
    /// Its scheme and name.
    pub(super) root: String,
    pub(super) client: Client,
    settings: Settings,
    pub(super) timeout: Duration,
    /// Whether the store has ever answered. Neither flag orders anything.
    has_answered: AtomicBool,
    /// Whether an answer has shown that the bucket exists.
    exists: AtomicBool,
}

impl Bucket {
    pub(super) fn new(root: String, client: Client, settings: Settings, timeout: Duration) -> Self {
        Self {
            root,
            client,
            settings,
            timeout,
            has_answered: AtomicBool::new(false),
            exists: AtomicBool::new(false),
        }
    }

    pub(super) fn store(&self) -> Arc<dyn ObjectStore> {
        self.client.store.clone()
    }

    /// Waits for a request, or for the next part of its answer.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        limit: Duration,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T, Failure> {
        let outcome = match wait(limit, request) {
            Ok(Some(outcome)) => outcome.map_err(|error| Failure::of(&error, &self.settings)),
            Ok(None) => Err(Failure::silence(limit)),
            Err(error) => return Err(Failure::Refused(error.to_string())),
        };
        let has_answered = !matches!(outcome, Err(Failure::Unreachable(_)));
        self.has_answered.fetch_or(has_answered, Relaxed);
        let exists = matches!(outcome, Ok(_) | Err(Failure::NotFound { is_sure: true }));
        self.exists.fetch_or(exists, Relaxed);
        outcome
    }

    /// The error that a [`Storage`](braidway::storage::Storage) gives for a failure.
    pub(super) fn error(&self, failure: Failure) -> io::Error {
        match failure {
            Failure::NotFound { .. } => ErrorKind::NotFound.into(),
            Failure::Unreachable(cause) if !self.has_answered.load(Relaxed) => {
                io::Error::other(format!("{cause}; check the endpoint and the network"))
            }
            Failure::Unreachable(cause) | Failure::Busy(cause) => {
                io::Error::other(Outage::new(cause))
            }
            Failure::Refused(cause) => io::Error::other(cause),
        }
    }

    /// [`Self::error`], for a request that needs nothing to exist but the bucket.
    pub(super) fn bucket_error(&self, failure: Failure) -> io::Error {
        self.error(match failure {
            Failure::NotFound { .. } => Failure::no_bucket(),
            other => other,
        })
    }

    pub(super) fn find(&self, key: &Path) -> io::Result<Metadata> {
        let (store, own) = (self.store(), key.clone());
        let failure = match self.ask(self.timeout, async move { store.head(&own).await }) {
            Ok(object) => return Ok(describe(&object)),
            Err(failure) => failure,
        };
        let is_unexplained = match failure {
            Failure::NotFound { .. } => !self.exists.load(Relaxed),
            Failure::Refused(_) => true,
            Failure::Unreachable(_) | Failure::Busy(_) => false,
        };
        if !is_unexplained {
            return Err(self.error(failure));
        }
        // The answer to a HEAD has no body to name its cause. That to a GET has.
        let (store, own) = (self.store(), key.clone());
        let got = self.ask(
            self.timeout,
            async move { store.get_range(&own, 0..1).await },
        );
        Err(self.error(got.err().unwrap_or(failure)))
    }

    /// One request, and never a multipart upload, which a crash would leave unfinished.
    pub(super) fn put(&self, key: Path, bytes: Vec<u8>) -> io::Result<()> {
        let sending = Duration::from_secs(bytes.len() as u64 / SLOWEST_UPLOAD);
        let store = self.store();
        let put = async move { store.put(&key, bytes.into()).await.map(drop) };
        let put = self.ask(self.timeout.saturating_add(sending), put);
        put.map_err(|failure| self.bucket_error(failure))
    }

    pub(super) fn rename(&self, from: Path, to: Path) -> io::Result<()> {
        // A copy onto itself would be deleted.
        if from == to {
            return self.find(&from).map(drop);
        }
        let (store, limit) = (self.store(), self.timeout.saturating_mul(COPY_TIMEOUTS));
        let renamed = self.ask(limit, async move { store.rename(&from, &to).await });
        renamed.map_err(|failure| self.error(failure))
    }

    pub(super) fn delete(&self, key: Path) -> io::Result<()> {
        let store = self.store();
        let deleted = self.ask(self.timeout, async move { store.delete(&key).await });
        deleted.map_err(|failure| self.error(failure))
    }
}

pub(super) fn describe(object: &ObjectMeta) -> Metadata {
    let micros = object.last_modified.timestamp_micros();
    let version = match &object.e_tag {
        // Azure quotes an ETag in a header, and not in a listing.
        Some(tag) => tag.trim_start_matches("W/").trim_matches('"').to_owned(),
        None => micros.to_string(),
    };
    let modified = Duration::from_micros(micros.try_into().unwrap_or_default());
    Metadata::new(object.size, &version, SystemTime::UNIX_EPOCH + modified)
}
