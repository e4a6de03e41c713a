//! Object stores as a [`Storage`].

// Each of these uses only those above it.
mod runtime;
mod settings;

mod client;
mod failure;

mod bucket;
mod download;
mod pages;

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use braidway::storage::{Depth, Metadata, Pages, Storage};
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;

use self::bucket::Bucket;
use self::client::Client;
use self::download::Download;
use self::settings::Settings;

/// Object storage for file sources and sinks: S3 and what is compatible with it, Google Cloud Storage,
/// Azure Blob Storage, or any [`ObjectStore`].
///
/// ```
/// use braidway::Lines;
/// use braidway_connectors::Objects;
///
/// let logs = Lines::glob("s3://lake/logs/*.gz").storage(Objects::from_env());
/// ```
///
/// | Address | Usual settings |
/// | --- | --- |
/// | `s3://BUCKET/KEY` | `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY`, `AWS_SESSION_TOKEN`, `AWS_REGION`, `AWS_ENDPOINT_URL` |
/// | `gs://BUCKET/KEY` | `GOOGLE_APPLICATION_CREDENTIALS` |
/// | `az://CONTAINER/KEY` | `AZURE_STORAGE_ACCOUNT_NAME`, with `AZURE_STORAGE_ACCOUNT_KEY` or `AZURE_STORAGE_SAS_TOKEN` |
///
/// [`object_store`] documents the others, as [`AmazonS3ConfigKey`](object_store::aws::AmazonS3ConfigKey),
/// [`GoogleConfigKey`](object_store::gcp::GoogleConfigKey) and
/// [`AzureConfigKey`](object_store::azure::AzureConfigKey). An endpoint may be `http://`. With no
/// credentials, the client asks the cloud machine that it runs on for some; for a public bucket, set
/// `AWS_SKIP_SIGNATURE` to `true`. AWS profiles are not read.
///
/// A key is written as it is, with nothing escaped. It cannot have a control character, or a part that
/// is empty, `.` or `..`, and a listing that meets such a key fails. The client drops a `/` that begins or
/// ends a key, so such an object is listed and cannot be read: a source refuses it. If another object
/// has the key without that `/`, only that one is read.
///
/// # Failures
///
/// A store that is busy or failing is an [`Outage`](braidway::pipeline::Outage), which a pipeline
/// waits out. So is one that cannot be reached, once the bucket has answered this value or a clone of
/// it. Before that it is an error, since the endpoint may be wrong. No error shows a secret.
///
/// # Threads and TLS
///
/// Nothing is done until the first request. Requests run on up to four threads of their own, so the
/// program may have any kind of runtime. The first makes `ring` the process's default provider for
/// `rustls`, unless it has one. Certificates are checked against the system's roots, or on Linux those in
/// the file that `SSL_CERT_FILE` names.
#[derive(Clone)]
pub struct Objects {
    settings: Settings,
    /// The stores that were given, by their scheme and bucket.
    stores: HashMap<String, Arc<dyn ObjectStore>>,
    timeout: Duration,
    /// Those that have been used. Clones share them, until a setting is changed.
    buckets: Arc<Mutex<HashMap<String, Arc<Bucket>>>>,
}

impl Objects {
    /// Has no settings yet.
    pub fn new() -> Self {
        Self {
            settings: Settings::default(),
            stores: HashMap::new(),
            timeout: Duration::from_secs(30),
            buckets: Arc::default(),
        }
    }

    /// Has the settings that are in the environment now.
    pub fn from_env() -> Self {
        Self {
            settings: Settings::of_environment(env::vars_os()),
            ..Self::new()
        }
    }

    /// Adds settings, by the names that they have in the environment. A later one wins, and an unknown
    /// name fails the first request.
    ///
    /// ```
    /// # let secret = "";
    /// let objects = braidway_connectors::Objects::new().settings([
    ///     ("AWS_ENDPOINT_URL", "http://localhost:9000"),
    ///     ("AWS_ACCESS_KEY_ID", "loader"),
    ///     ("AWS_SECRET_ACCESS_KEY", secret),
    /// ]);
    /// ```
    #[must_use]
    pub fn settings(
        mut self,
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
    ) -> Self {
        for (name, value) in settings {
            self.settings.add(name.as_ref(), value.into());
        }
        self.unshared()
    }

    /// Serves the addresses under a scheme and bucket, such as `hdfs://lake`, from a store of your own.
    /// The settings do not apply to it.
    ///
    /// ```
    /// use braidway_connectors::Objects;
    /// use braidway_connectors::object_store::memory::InMemory;
    ///
    /// let objects = Objects::new().store("memory://lake", InMemory::new());
    /// ```
    #[must_use]
    pub fn store(mut self, bucket: &str, store: impl ObjectStore) -> Self {
        let bucket = bucket.trim_end_matches('/').to_owned();
        self.stores.insert(bucket, Arc::new(store));
        self.unshared()
    }

    /// Sets how long a store may be silent before that counts as a failure: 30 s by default.
    ///
    /// A download may take any time while bytes keep coming. An upload has a second more for each
    /// 64 KiB, and a rename has ten times as long.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self.unshared()
    }

    fn unshared(mut self) -> Self {
        self.buckets = Arc::default();
        self
    }

    /// The bucket of an address, and the text of its key.
    fn bucket<'a>(&self, address: &'a str) -> io::Result<(Arc<Bucket>, &'a str)> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("", address));
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (root, mut buckets) = (format!("{scheme}://{name}"), self.buckets.lock());
        if let Some(bucket) = buckets.get(&root) {
            return Ok((bucket.clone(), key));
        }
        let client = match self.stores.get(&root) {
            Some(store) => Client::given(store.clone()),
            None => Client::build(scheme, name, &self.settings).map_err(io::Error::other)?,
        };
        let bucket = Bucket::new(root.clone(), client, self.settings.clone(), self.timeout);
        Ok((buckets.entry(root).or_insert(Arc::new(bucket)).clone(), key))
    }

    fn object(&self, address: &str) -> io::Result<(Arc<Bucket>, Path)> {
        let (bucket, key) = self.bucket(address)?;
        let path = Path::parse(key).ok().filter(|path| path.as_ref() == key);
        let path = path.ok_or_else(|| {
            io::Error::other(
                "a key cannot have a control character, or a part that is empty, `.` or `..`; \
                 check the address",
            )
        })?;
        Ok((bucket, path))
    }
}

impl Storage for Objects {
    fn list(&self, prefix: &str, depth: Depth) -> io::Result<Pages> {
        let (bucket, prefix) = self.bucket(prefix)?;
        Ok(pages::list(bucket, prefix, depth))
    }

    fn find(&self, address: &str) -> io::Result<Metadata> {
        let (bucket, key) = self.object(address)?;
        bucket.find(&key)
    }

    fn read(
        &self,
        address: &str,
        version: &Metadata,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send + Sync>> {
        let (bucket, key) = self.object(address)?;
        Ok(Box::new(Download::begin(bucket, &key, version, range)?))
    }

    fn put(&self, address: &str, bytes: Vec<u8>) -> io::Result<()> {
        let (bucket, key) = self.object(address)?;
        bucket.put(key, bytes)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let ((bucket, from), (other, to)) = (self.object(from)?, self.object(to)?);
        match Arc::ptr_eq(&bucket, &other) {
            true => bucket.rename(from, to),
            false => Err(io::ErrorKind::CrossesDevices.into()),
        }
    }

    fn delete(&self, address: &str) -> io::Result<()> {
        let (bucket, key) = self.object(address)?;
        bucket.delete(key)
    }
}

impl Default for Objects {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Objects")
            .field("settings", &self.settings)
            .field("stores", &self.stores.keys())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
