//! The sink that makes a folder of parts in a format of the user's.

use std::ops::Range;
use std::sync::Arc;

use super::folder::{Folder, PartItems};
use crate::pipeline::write::{Items, Sink, SinkContext, Slice};
use crate::storage::Location;
use crate::{BoxError, Transaction};

/// How items of type `T` become one file of [`PartFiles`].
pub trait PartFormat<T>: Send + Sync + 'static {
    /// Some items, made ready to go into a file any number of times.
    type Prepared: Send + Sync + 'static;

    /// What the names of the files end in, after the dot.
    const EXTENSION: &'static str;

    /// Makes at least one item ready, and [refuses](Items::refuse) those that the format cannot hold.
    /// This runs on the stages' threads, for several chunks at once.
    fn prepare(&self, items: &Items<T>) -> Result<Self::Prepared, BoxError>;

    /// What all files of a folder must have in common to be read together, such as their header.
    fn schema<'a>(&'a self, prepared: &'a Self::Prepared) -> &'a [u8] {
        let _ = prepared;
        &[]
    }

    /// Makes one whole file of these ranges of items, in their order. It may block.
    fn encode(&self, items: &[(&Self::Prepared, Range<usize>)]) -> Result<Vec<u8>, BoxError>;
}

/// A folder of files that hold each item once, on the local disk or in a
/// [`Storage`](crate::storage::Storage).
///
/// Each commit makes one *part* with all its items. That is up to 64 chunks while the source is ahead,
/// so raise [`chunk_size`](crate::Pipeline::chunk_size) for larger parts. Behind a durable edge, a commit
/// takes only what has come through by then, so a part may be as small as one chunk there. A part appears
/// whole, and only after its commit. An input without records makes none.
///
/// ```
/// use std::ops::Range;
///
/// use braidway::pipeline::{Items, PartFiles, PartFormat};
/// use braidway::storage::Location;
/// use braidway::{BoxError, Pipeline, testing};
///
/// struct Words;
///
/// impl PartFormat<String> for Words {
///     type Prepared = Items<String>;
///     const EXTENSION: &'static str = "txt";
///
///     fn prepare(&self, items: &Items<String>) -> Result<Items<String>, BoxError> {
///         Ok(items.clone())
///     }
///
///     fn encode(&self, items: &[(&Items<String>, Range<usize>)]) -> Result<Vec<u8>, BoxError> {
///         let words = items.iter().flat_map(|(words, range)| &words[range.clone()]);
///         Ok(String::from_iter(words.flat_map(|word| [word.as_str(), " "])).into())
///     }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), BoxError> {
/// # let folder = tempfile::tempdir()?;
/// # std::env::set_current_dir(&folder)?;
/// let engine = testing::engine().await?;
/// Pipeline::read("words", testing::source(vec!["one".to_owned(), "two".to_owned()]))
///     .write("out", PartFiles::new(Location::new("words"), Words))
///     .run(&engine)
///     .await?;
/// assert_eq!(std::fs::read_dir("words")?.count(), 1);
/// # Ok(())
/// # }
/// ```
///
/// # The folder
///
/// A part's name begins with `part-`, the time at which its run began, and a number that rises. So the
/// names sort by run, and then in the order of the items. The rest makes the name unique, so any runs,
/// pipelines and databases can share a folder. No other file there is touched.
///
/// A run stops if the folder has a part of this extension with another [schema](PartFormat::schema). It
/// looks before its first part, and again when its schema changes or it goes on after it has finished.
/// It knows a schema by a part's name, so it sees neither the files of other programs nor the parts that
/// another run adds later. An unfinished run also stops if its path has come to name another folder, as
/// a relative one does from another directory.
///
/// A reader may remove the parts that it has read. In an object store, a part is published by a copy
/// and a deletion, so one that is removed between those two can appear again, under the same name.
///
/// # Staging
///
/// Until its commit, a part waits in `FOLDER/.braidway-ID/`, with no extension. So match on the extension
/// when you read, as in `*.parquet` or `**/*.parquet`. pyarrow, Spark and Braidway's own globs skip names
/// that begin with a dot, but DuckDB's bare `**` does not.
///
/// The sink needs the rights to put, get, delete and list, and uses nothing outside its folder, which may
/// be the root of a bucket or a mount point. All processes of a run must see the same folder.
///
/// A part that never commits is removed when its items are staged again, and otherwise with the first
/// part after 15 minutes. The staging folder goes when the run finishes. That of a run which is
/// cancelled or deleted stays.
#[derive(Debug)]
pub struct PartFiles<F> {
    folder: Folder,
    format: Arc<F>,
}

impl<F> PartFiles<F> {
    /// Writes to this folder, which is made if it is missing.
    pub fn new(folder: Location, format: F) -> Self {
        Self {
            folder: Folder(folder),
            format: Arc::new(format),
        }
    }
}

impl<F> Clone for PartFiles<F> {
    fn clone(&self) -> Self {
        Self {
            folder: self.folder.clone(),
            format: self.format.clone(),
        }
    }
}

impl<T: 'static, F: PartFormat<T>> Sink<T> for PartFiles<F> {
    type Prepared = PartItems<F::Prepared>;

    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<Self::Prepared, BoxError> {
        let prepared = self.format.prepare(items)?;
        let schema = self.format.schema(&prepared).to_vec();
        Ok(PartItems::new(context, items, prepared, &schema))
    }

    async fn stage(
        &self,
        context: &SinkContext,
        slices: &[Slice<'_, Self::Prepared>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        let format = self.format.clone();
        let encode = move |items: &[(&F::Prepared, Range<usize>)]| format.encode(items);
        let token = self.folder.stage(context, slices, F::EXTENSION, encode);
        token.await.map(Some)
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Self::Prepared>],
    ) -> Result<(), BoxError> {
        self.folder.commit(context, tx, slices[0].prepared).await
    }

    async fn publish(&self, context: &SinkContext, token: &[u8]) -> Result<(), BoxError> {
        self.folder.publish(context, token).await
    }

    async fn finish(&self, context: &SinkContext, tx: &mut Transaction) -> Result<(), BoxError> {
        self.folder.finish(context, tx).await
    }
}
