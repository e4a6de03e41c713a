//! Why a file cannot be loaded.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use braidway::BoxError;
use braidway::pipeline::RunId;
use braidway::storage::Location;
use parquet::errors::ParquetError;

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("{0}")]
    Storage(#[from] io::Error),
    #[error("this is not a Parquet file; leave it out, or read it in its own format")]
    NotParquet,
    #[error("the file ends before its footer; check that it was written or copied in full")]
    Truncated,
    #[error("the file is encrypted, which cannot be read; write it again without encryption")]
    Encrypted,
    #[error("the file is damaged ({0}); copy it again")]
    Damaged(String),
    #[error("the file has {0}, which cannot be read; write it again without that")]
    Unsupported(String),
    #[error(
        "the pages that are needed at once take over {0} bytes; write the file with smaller pages \
         or row groups, or raise `max_page_bytes`"
    )]
    LargePages(usize),
    #[error("a row takes over {0} bytes; raise `max_record_bytes`")]
    LargeRow(usize),
    /// Its columns are not those that the items need.
    #[error("{0}")]
    Columns(String),
    #[error(
        "the file has changed, and row {0} is a record that was loaded from it before, so loading \
         it would repeat records; restore the file, or put only its new records in a file of \
         another name, or write with `upsert` or `replace`"
    )]
    Overlaps(u64),
    #[error(
        "the file has changed, and lacks a column that was loaded from it before, so there is no \
         telling whether it would repeat records; put only its new records in a file of another \
         name, or write with `upsert` or `replace`"
    )]
    OtherColumns,
    #[error(
        "run {0} has the same rows among its files and has not finished them, so they could load \
         twice; finish that run first, or remove what was loaded and delete that run"
    )]
    InUnfinishedRun(RunId),
    #[error(
        "run {0} was cancelled after it had begun to load the same rows, so they could load twice; \
         leave the file out, or remove what was loaded and delete that run"
    )]
    InCancelledRun(RunId),
    #[error(
        "the file was removed or replaced before it had been loaded from row {0} on; to load the \
         rest, restore it under any name that this input covers; later files do not wait for it"
    )]
    Vanished(u64),
}

impl FileError {
    pub(super) fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }

    /// Names the file. It stays an outage if it is one.
    pub(super) fn at(self, location: &Location) -> BoxError {
        match self {
            Self::Storage(error) => location.error(error),
            other => format!("{location}: {other}").into(),
        }
    }

    /// Says where the damage is, if it is that.
    pub(super) fn in_column(self, column: &str) -> Self {
        match self {
            Self::Damaged(what) => Self::Damaged(format!("in column {column:?}: {what}")),
            other => other,
        }
    }
}

impl From<ParquetError> for FileError {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => match cause.downcast() {
                Ok(own) => *own,
                Err(cause) => Self::Damaged(cause.to_string()),
            },
            ParquetError::NYI(what) => Self::Unsupported(format!("a rare feature ({what})")),
            ParquetError::General(what) | ParquetError::EOF(what) => Self::Damaged(what),
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<FileError> for ParquetError {
    fn from(error: FileError) -> Self {
        Self::External(Box::new(error))
    }
}

/// Calls the decoder, which panics on some damage. What it worked on must not be used after an error.
pub(super) fn guarded<T>(decode: impl FnOnce() -> Result<T, FileError>) -> Result<T, FileError> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(FileError::damaged(text.unwrap_or("it cannot be decoded")))
    })
}
