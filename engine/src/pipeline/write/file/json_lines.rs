//! Items as the lines of a file of JSON.

use std::path::PathBuf;

use serde::Serialize;

use super::output::{FileText, as_json};
use super::text::{Text, TextOutput};
use crate::pipeline::write::{Items, Sink, SinkContext, Slice};
use crate::storage::Storage;
use crate::{BoxError, Transaction};

/// A file with each item on a line as JSON, once, however often the process is killed.
///
/// Lines are in the source's order. Until the run has finished, the file may end in lines that were
/// not committed; resuming removes them. An input without records makes no file. An item that JSON
/// cannot hold, such as one with a NaN, is rejected.
///
/// If a finished run goes on, because its input has grown or its rejects are retried, it continues
/// the file. If that has been moved away, it begins a new one.
///
/// A file is never overwritten. The run stops if the file has content that is not this run's, or
/// has lost what the run wrote. Several processes can share the run if all see the same file, which
/// across machines takes a shared file system with working locks. One that sees another stops the run.
///
/// All that is for a local file. In an [object store](Self::storage), it writes a folder of parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonLinesFile(TextOutput);

impl JsonLinesFile {
    /// A file that does not exist yet, is empty, or was begun by the run that is being resumed.
    /// An address, such as `s3://lake/orders`, names a folder of parts and needs a
    /// [`storage`](Self::storage).
    pub fn create(path: impl Into<PathBuf>) -> Self {
        Self(TextOutput::new(path.into()))
    }

    /// Gives the storage that an address is in. An object cannot be appended to, so there the sink
    /// writes a [folder of parts](super::PartFiles), `part-….jsonl`.
    #[must_use]
    pub fn storage(self, storage: impl Storage) -> Self {
        Self(self.0.storage(storage))
    }
}

impl<T: Serialize> Sink<T> for JsonLinesFile {
    type Prepared = Text;

    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<Text, BoxError> {
        let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
        for json in as_json(items) {
            // Only a `RawValue` can hold a line break, and there it is mere spacing.
            bytes.extend(json.bytes().filter(|byte| !b"\r\n".contains(byte)));
            bytes.push(b'\n');
            bounds.push(bytes.len());
        }
        let text = FileText { bytes, bounds };
        Ok(TextOutput::prepare(context, items, text))
    }

    async fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, Text>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        self.0.stage(context, slices, "jsonl").await
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Text>],
    ) -> Result<(), BoxError> {
        self.0.write(context, tx, slices).await
    }

    async fn publish(&self, context: &SinkContext, token: &[u8]) -> Result<(), BoxError> {
        self.0.publish(context, token).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        self.0.finish(context, tx).await
    }
}
