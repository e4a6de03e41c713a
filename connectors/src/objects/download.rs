//! One request for a range of one version of an object.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use braidway::pipeline::Outage;
use braidway::storage::{Changed, Metadata};
use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use object_store::GetOptions;
use object_store::path::Path;
use parking_lot::Mutex;

use super::bucket::{Bucket, describe};
use super::failure::Failure;

pub(super) struct Download {
    bucket: Arc<Bucket>,
    /// What has come and has not been read.
    bytes: Bytes,
    /// None after a failure. The lock only makes it `Sync`.
    rest: Mutex<Option<BoxStream<'static, object_store::Result<Bytes>>>>,
}

impl Download {
    pub(super) fn begin(
        bucket: Arc<Bucket>,
        key: &Path,
        version: &Metadata,
        range: Range<u64>,
    ) -> io::Result<Self> {
        let is_other =
            |now: Metadata| (now.size(), now.version()) != (version.size(), version.version());
        let (store, own) = (bucket.store(), key.clone());
        // The answer's own ETag is compared, since not every store heeds `If-Match`.
        let get = async move {
            let options = GetOptions::new().with_range(Some(range));
            let answer = store.get_opts(&own, options).await?;
            Ok((describe(&answer.meta), answer.into_stream()))
        };
        let (found, rest) = match bucket.ask(bucket.timeout, get) {
            Ok(answer) => answer,
            // A shorter version may lack the range.
            Err(Failure::Refused(_)) if bucket.find(key).is_ok_and(is_other) => {
                return Err(io::Error::other(Changed));
            }
            Err(failure) => return Err(bucket.error(failure)),
        };
        if is_other(found) {
            return Err(io::Error::other(Changed));
        }
        Ok(Self {
            bucket,
            bytes: Bytes::new(),
            rest: Mutex::new(Some(rest)),
        })
    }
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.bytes.is_empty() {
            let rest = self.rest.get_mut().take();
            let mut rest =
                rest.ok_or_else(|| io::Error::other(Outage::new("the download was cut")))?;
            let next = async move { Ok((rest.try_next().await?, rest)) };
            let next = self.bucket.ask(self.bucket.timeout, next);
            let (bytes, rest) = next.map_err(|failure| match failure {
                // The client may have tried to go on, and met another version. A new request will tell.
                Failure::Refused(cause) => io::Error::other(Outage::new(cause)),
                other => self.bucket.error(other),
            })?;
            let Some(bytes) = bytes else {
                *self.rest.get_mut() = Some(Box::pin(futures_util::stream::empty()));
                return Ok(0);
            };
            (self.bytes, *self.rest.get_mut()) = (bytes, Some(rest));
        }
        let length = self.bytes.len().min(into.len());
        self.bytes.copy_to_slice(&mut into[..length]);
        Ok(length)
    }
}
