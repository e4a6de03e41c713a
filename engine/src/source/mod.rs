//! Where a pipeline's items come from.
//!
//! A source is resumable: opened at a [`Reader::position`] that it gave earlier, it yields exactly
//! the records that followed. Reading and parsing are separate steps, so that they can run on
//! separate threads, and so that a record's text is still at hand when a later stage rejects it.
//!
//! | Source | Reads | Is known by | Has finished |
//! | --- | --- | --- | --- |
//! | [`Csv`], [`JsonLines`], [`Lines`] | A file, or the files that match a glob | Their text | At the end of the last file |
//! | [`Keyset`] | A query on the engine's database | A name, the query and its key | When no row has a greater key |
//! | [`Inbox`] | What the application sends | The pipeline's name | Never |
//! | Your own [`Source`] | Anything that has positions | Its fingerprint | When its reader says so |
//!
//! # Files
//!
//! A file is plain or gzipped, whatever its name. Its text is UTF-8, or UTF-16 with a byte-order
//! mark, and its lines end in LF, CRLF or CR. It is hashed once before a run begins, so damaged
//! gzip data fails the run before anything is loaded. Resuming seeks in a plain UTF-8 file, and
//! decodes any other up to the position, without parsing.
//!
//! # Globs
//!
//! A pattern has `*`, `?`, `[a-z]` and, for any depth of folders, `**`. Its files are read in the
//! order of their names, so `10.csv` comes before `9.csv`. Folders, names that start with a dot and
//! further links to one file are left out. A pattern that matches no file is an error.
//!
//! One pipeline over one pattern stays one run, even after it has finished. Running it again loads
//! the files that have since been added after the last one read, and the lines added to that one.
//! If a file has been added, removed or changed before that place, the run is refused. A file that
//! appears while the run is reading fails it at the end of the others, and the next call loads it.
//!
//! The same files under another pattern or folder are the same run, which then follows that
//! pattern. Other files under another pattern are a new run.
//!
//! # Files that two runs share
//!
//! A file's text is loaded by one run of a pipeline, whatever the file is called. If that run has
//! finished, any other [skips](crate::pipeline::Report::skipped) the file. If it is unfinished or
//! cancelled, the other is refused. Deleting a run frees its files for the runs that meet them
//! afterwards. Identical files within one glob all load, and a file with any other text, even one
//! more line, is another file.

mod csv;
mod escape;
mod file;
mod file_reader;
mod files;
mod inbox;
mod keyset;
mod lines;

use std::error::Error;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use braidway_store::InputFile;

pub use self::csv::{Csv, CsvRecords};
pub use self::file_reader::FileReader;
pub use self::files::FilePosition;
pub use self::inbox::Inbox;
pub use self::keyset::{Keyset, KeysetPosition, KeysetReader, KeysetRecords};
pub use self::lines::{JsonLines, LineRecords, Lines};

/// Why a source cannot be read. Its message names the input, the cause and the remedy on one line.
pub type SourceError = Box<dyn Error + Send + Sync>;

/// An input that a pipeline can read, and resume reading after a crash.
///
/// Its methods may block; they never run on tokio's workers, though they can reach its runtime with
/// `Handle::current()`. An error stops the run, which can be resumed. If it is an outage of a
/// database, the input is opened again at the last committed position instead.
///
/// This source counts up to a number:
///
/// ```
/// use braidway::source::{ChunkLimits, Input, Reader, Records, Source, SourceError};
///
/// struct Count(u64);
///
/// /// The numbers that are still to be read, or those of one batch.
/// struct Span(std::ops::Range<u64>);
///
/// impl Source for Count {
///     type Item = u64;
///     type Reader = Span;
///
///     fn describe(&self) -> Result<Input, SourceError> {
///         let name = format!("the numbers below {}", self.0);
///         Ok(Input { stamp: name.clone(), name, size: Some(self.0), ..Input::default() })
///     }
///
///     fn fingerprint(&self) -> Result<String, SourceError> {
///         Ok(self.0.to_string())
///     }
///
///     fn open(&self, _: &Input, position: Option<u64>) -> Result<Span, SourceError> {
///         Ok(Span(position.unwrap_or(0)..self.0))
///     }
/// }
///
/// impl Reader for Span {
///     type Item = u64;
///     type Records = Span;
///     type Position = u64;
///
///     fn read(&mut self, limits: ChunkLimits) -> Result<Option<Span>, SourceError> {
///         let batch = self.0.start..self.0.end.min(self.0.start + limits.records as u64);
///         self.0.start = batch.end;
///         Ok((!batch.is_empty()).then_some(Span(batch)))
///     }
///
///     fn position(&self) -> u64 { self.0.start }
///     fn progress(&self) -> u64 { self.0.start }
/// }
///
/// impl Records for Span {
///     type Item = u64;
///
///     fn count(&self) -> usize { (self.0.end - self.0.start) as usize }
///     fn parse(&self, index: usize) -> Result<u64, String> { Ok(self.line(index)) }
///     fn line(&self, index: usize) -> u64 { self.0.start + index as u64 }
///     fn content(&self, index: usize) -> String { self.line(index).to_string() }
/// }
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), braidway::BoxError> {
/// # let folder = tempfile::tempdir()?;
/// # let engine = braidway::Engine::open(&*folder.path().join("test.db")).await?;
/// let report = braidway::Pipeline::read("count", Count(10_000))
///     .write_with("nowhere", async |_, _| Ok(()))
///     .run(&engine)
///     .await?;
/// assert_eq!(report.account.written, 10_000);
/// # Ok(())
/// # }
/// ```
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

    /// The fingerprint, with the files that other inputs may share: by default, none. A source that
    /// names files must leave out those in [`Input::skip`].
    fn identify(&self) -> Result<Identity, SourceError> {
        Ok(Identity {
            fingerprint: self.fingerprint()?,
            files: Vec::new(),
        })
    }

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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Input {
    /// Where the input is, such as a file's full path. It stays the same when the content changes.
    pub name: String,
    /// Text that changes whenever the content may have changed.
    pub stamp: String,
    /// The value that [`Reader::progress`] has at the end, if it is known.
    pub size: Option<u64>,
    /// Whether other content under this name is more of the same input. If so, it continues even a
    /// finished run, provided that it [leads to](Source::leads_to) that run's position, and is
    /// refused otherwise. If not, it is a new input once that run has finished.
    pub grows: bool,
    /// The [`InputFile::index`] of each file that another run has loaded, in order. The engine fills
    /// this in before it [opens](Source::open) the input.
    pub skip: Vec<usize>,
}

/// What a [`Source`] can tell about its input by reading all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// See [`Source::fingerprint`].
    pub fingerprint: String,
    /// Its files that have records, in order. One run of a pipeline loads each hash.
    pub files: Vec<InputFile>,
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
    ///
    /// A reader that waits for more gives an empty batch now and then, so that it can be stopped.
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

impl ChunkLimits {
    /// Whether a batch of this size takes another record.
    #[inline]
    fn has_room(self, records: usize, bytes: usize) -> bool {
        records == 0 || (records < self.records && bytes < self.bytes)
    }
}

/// A batch of records that were read together and are not yet parsed.
pub trait Records: Send + 'static {
    /// What one record parses to.
    type Item;

    /// The number of records.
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

/// Waits on a source's thread for a call to the engine's database.
///
/// The call is a task of the application's runtime, which owns the connections, and so is dropped
/// if that shuts down.
fn wait_for<T: Send + 'static>(
    call: impl Future<Output = Result<T, crate::DatabaseError>> + Send + 'static,
) -> Result<T, SourceError> {
    let runtime = tokio::runtime::Handle::try_current()?;
    Ok(runtime.block_on(runtime.spawn(call))??)
}
