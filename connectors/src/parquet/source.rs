//! The source.

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use braidway::BoxError;
use braidway::source::{Batch, ChunkLimits, Column, Record, Row, Schema, Source, Splits, Tabular};
use braidway::storage::{FileSet, Storage};
use serde::de::DeserializeOwned;

use super::decode::Limits;
use super::infer;
use super::input::{Input, used_columns};
use super::item::Target;
use super::listing::{self, LastListing};
use super::position::Position;
use super::reader::{Reader, Recent};

#[doc = include_str!("source.md")]
pub struct Parquet<T> {
    input: Input,
    recent: Recent,
    last_listing: LastListing,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + 'static> Parquet<T> {
    /// Names the file, by its path or its address. Nothing is read until the pipeline runs.
    pub fn open(path: impl Into<PathBuf>) -> Self {
        Self::of_files(FileSet::open(path))
    }

    /// Names the files that match a [pattern](braidway::source#globs).
    pub fn glob(pattern: impl Into<String>) -> Self {
        Self::of_files(FileSet::glob(pattern))
    }

    fn of_files(files: FileSet) -> Self {
        Self::of(Input {
            files,
            watch: false,
            limits: Limits {
                max_record_bytes: 16 << 20,
                max_page_bytes: 512 << 20,
            },
            target: Arc::new(Target::of::<T>()),
            used_columns: used_columns::<T>,
        })
    }
}

impl<T> Parquet<T> {
    fn of(input: Input) -> Self {
        Self {
            input,
            recent: Recent::default(),
            last_listing: LastListing::default(),
            item: PhantomData,
        }
    }

    /// Gives the storage for an address such as `s3://lake/trips/*.parquet`.
    #[must_use]
    pub fn storage(mut self, storage: impl Storage) -> Self {
        self.input.files = self.input.files.storage(storage);
        self
    }

    /// Keeps reading as files appear, until the call is stopped.
    #[must_use]
    pub fn watch(mut self) -> Self {
        self.input.watch = true;
        self
    }

    /// Sets the size of the largest row: 16 MiB by default, and never more than 1 GiB. Each value
    /// counts for 8 bytes and the length of its string. A file stops loading at a larger row.
    #[must_use]
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.input.limits.max_record_bytes = bytes.min(1 << 30);
        self
    }

    /// Sets how large the pages may be that a reader needs at once, which are a dictionary and one page
    /// of each column that is used: 512 MiB by default, as they are once inflated. A file that needs
    /// more stops loading before that memory is taken.
    #[must_use]
    pub fn max_page_bytes(mut self, bytes: usize) -> Self {
        self.input.limits.max_page_bytes = bytes;
        self
    }
}

impl<T> Clone for Parquet<T> {
    fn clone(&self) -> Self {
        Self::of(self.input.clone())
    }
}

impl<T> fmt::Debug for Parquet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parquet")
            .field("files", &self.input.files)
            .field("watch", &self.input.watch)
            .finish_non_exhaustive()
    }
}

impl<T: DeserializeOwned + Send + 'static> Source for Parquet<T> {
    type Item = T;
    type Position = Position;
    type Reader = Reader;

    fn name(&self) -> String {
        self.input.files.name()
    }

    async fn splits(&self, splits: &mut Splits<Position>) -> Result<(), BoxError> {
        listing::list(&self.input, &self.last_listing, splits).await
    }

    async fn open(&self, _: &str, position: Position) -> Result<Reader, BoxError> {
        Reader::open::<T>(&self.input, &self.recent, position).await
    }

    async fn read(
        &self,
        reader: &mut Reader,
        limits: ChunkLimits,
    ) -> Result<Batch<T, Position>, BoxError> {
        reader.read(limits).await
    }

    fn parse(&self, record: Record<'_>) -> Result<T, BoxError> {
        self.input.target.parse(record.bytes)
    }
}

impl Tabular for Parquet<Row> {
    /// Reads only the footers, and passes over a file whose footer cannot be read unless all are such.
    async fn infer(&self) -> Result<Vec<Column>, BoxError> {
        infer::infer(&self.input).await
    }

    fn schema(mut self, schema: Schema) -> Self {
        self.input.target = Arc::new(Target::Rows(Some(schema)));
        Self::of(self.input)
    }

    async fn dialect(&self) -> Result<Vec<String>, BoxError> {
        infer::dialect(&self.input).await
    }
}
