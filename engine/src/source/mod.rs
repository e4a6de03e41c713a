//! Where a pipeline's items come from.
//!
//! A source is resumable: opened at a [`Reader::position`] that it gave earlier, it yields exactly
//! the records that followed. Reading and parsing are separate steps, so that they can run on
//! separate threads, and so that a record's text is still at hand when a later stage rejects it.

mod csv;
mod file;

use std::error::Error;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::csv::{Csv, CsvReader, CsvRecords};
pub use self::file::FilePosition;

/// Why a source cannot be read. Its message names the input, the cause and the remedy on one line.
pub type SourceError = Box<dyn Error + Send + Sync>;

/// A finite input that a pipeline can read, and resume reading after a crash.
///
/// Its methods may block; they never run on tokio's workers.
pub trait Source: Send + Sync + 'static {
    /// What one record parses to.
    type Item: Send + 'static;
    /// An open pass over the input.
    type Reader: Reader<Item = Self::Item>;

    /// Describes the input as it is now, without reading all of it.
    fn describe(&self) -> Result<Input, SourceError>;

    /// Identifies the input by its content. One pipeline over one fingerprint is one run.
    ///
    /// This may be slow: it is skipped when [`Input::stamp`] matches that of a stored run.
    fn fingerprint(&self) -> Result<String, SourceError>;

    /// Whether `position`, taken from an earlier content of this input, is still good: all that
    /// came before it is unchanged. If so, a run goes on after its input has been repaired.
    fn leads_to(&self, position: <Self::Reader as Reader>::Position) -> Result<bool, SourceError> {
        let _ = position;
        Ok(false)
    }

    /// Parses a rejected record again, from its [`Records::file`] and [`Records::content`], so that
    /// it can be retried. An error is the reason for which it stays rejected.
    fn reparse(&self, file: Option<&str>, content: &str) -> Result<Self::Item, String> {
        let _ = (file, content);
        Err("this source cannot parse a stored record again".to_owned())
    }

    /// Describes the input, and fails if it cannot be opened.
    fn check(&self) -> Result<Input, SourceError> {
        let input = self.describe()?;
        self.open(&input, None)?;
        Ok(input)
    }

    /// Opens the input at its start, or just after `position`.
    ///
    /// Fails if the input no longer matches `input`, or cannot yield items of the right shape.
    fn open(
        &self,
        input: &Input,
        position: Option<<Self::Reader as Reader>::Position>,
    ) -> Result<Self::Reader, SourceError>;
}

/// What a [`Source`] can tell about its input cheaply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// Where the input is, such as a file's full path. It stays the same when the content changes.
    pub name: String,
    /// Text that changes whenever the content may have changed.
    pub stamp: String,
    /// The value that [`Reader::progress`] has at the end, if it is known.
    pub size: Option<u64>,
}

/// One pass over a [`Source`].
pub trait Reader: Send + 'static {
    /// What one record parses to.
    type Item;
    /// A batch of records.
    type Records: Records<Item = Self::Item>;
    /// A place between two records. It is stored with the run, as JSON.
    type Position: Serialize + DeserializeOwned;

    /// Reads the next records, stopping once either limit is reached. `None` is the end of the input.
    fn read(&mut self, limits: ChunkLimits) -> Result<Option<Self::Records>, SourceError>;

    /// The place just after the last record read.
    fn position(&self) -> Self::Position;

    /// How much of [`Input::size`] has been read.
    fn progress(&self) -> u64;
}

/// When a batch of records is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkLimits {
    /// The most records that it holds.
    pub records: usize,
    /// The size of content after which it takes no further record.
    pub bytes: usize,
}

/// A batch of records that were read together and are not yet parsed.
pub trait Records: Send + 'static {
    /// What one record parses to.
    type Item;

    /// The number of records, at least one.
    fn count(&self) -> usize;

    /// Parses one record. An error is the reason for which that record is rejected.
    fn parse(&self, index: usize) -> Result<Self::Item, String>;

    /// The file that all of these records come from, if the input has files.
    fn file(&self) -> Option<&str> {
        None
    }

    /// Where in the input a record starts; for a file, its line, counted from 1.
    fn line(&self, index: usize) -> u64;

    /// A record as text, which is kept if it is rejected.
    fn content(&self, index: usize) -> String;
}
