//! The CSV source. Every line below the header is blank, or part of exactly one record.

mod cell;
mod fields;
mod header;
mod records;
mod split;

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use self::header::{HEAD_BYTES, Head, HeaderError};
pub use self::records::CsvRecords;
use self::records::{Batch, Layout};
use self::split::Unsplit;
use super::file::{FileError, FilePosition, Text, TextFile};
use super::{ChunkLimits, Input, Reader, Source, SourceError};

/// A CSV file, plain or gzipped, whose rows become values of the struct `T`.
///
/// ```
/// use braidway::source::Csv;
///
/// #[derive(serde::Deserialize)]
/// struct Flight {
///     carrier: String,
///     arr_delay: Option<i32>,
/// }
///
/// let flights = Csv::<Flight>::open("flights.csv.gz").null("NA");
/// ```
///
/// # Columns
///
/// Columns are matched to fields by name, in any order, ignoring case, spaces, `_` and `-`. serde's
/// `rename` and `alias` apply, and other columns are ignored. Every field needs a column unless it
/// has a serde `default`. An `Option` field always needs one, so that a misspelt header cannot load
/// as nulls. Maps, tuples and `flatten` are refused.
///
/// The header is the first line that names most of the fields. It must be within the first 100 lines
/// and the first MiB, and the lines above it are skipped as titles.
///
/// # Cells
///
/// The text is UTF-8, or UTF-16 with a byte-order mark, in which an unpaired surrogate reads as
/// U+FFFD. Lines end in LF, CRLF or CR. Spaces around a cell are dropped, and those inside its quotes
/// are kept. Rows with nothing in any cell are skipped.
///
/// Numbers have a decimal point and no grouping, whatever the delimiter, and a float may be `NaN` or
/// `inf`. A `bool` is `true`, `t`, `yes`, `y` or `1`, or an opposite, in any case. An enum is the
/// name of a variant.
///
/// # Bad input
///
/// A row is rejected alone if it has the wrong number of cells, repeats the header, or has a cell
/// that does not suit its field or is not UTF-8. Reading fails where the rows that follow cannot be
/// trusted: at an unclosed quote, an [oversized record](Self::max_record_bytes) or damaged gzip
/// data, and when the file changes.
pub struct Csv<T> {
    file: TextFile,
    delimiter: Option<u8>,
    nulls: Vec<String>,
    max_record_bytes: usize,
    item: PhantomData<fn() -> T>,
}

impl<T> Csv<T> {
    /// Names the file. Nothing is read until the pipeline runs.
    pub fn open(path: impl Into<PathBuf>) -> Self {
        Self {
            file: TextFile(path.into()),
            delimiter: None,
            nulls: Vec::new(),
            max_record_bytes: 16 << 20,
            item: PhantomData,
        }
    }

    /// Adds a text that is `None` in an `Option` field, as an empty cell always is.
    #[must_use]
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.nulls.push(text.into());
        self
    }

    /// Sets the ASCII character between cells.
    ///
    /// By default it is the one that a first line such as `sep=;` declares, or else whichever of
    /// comma, semicolon, tab and `|` makes the header match the fields.
    #[must_use]
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.delimiter = Some(delimiter);
        self
    }

    /// Sets the size of the longest record: 16 MiB by default, and never more than 1 GiB.
    ///
    /// At a longer record, reading fails with its line, having held little more than this in memory.
    #[must_use]
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.max_record_bytes = bytes.min(1 << 30);
        self
    }
}

impl<T: DeserializeOwned> Csv<T> {
    fn start(&self, input: &Input, at: Option<FilePosition>) -> Result<CsvReader<T>, CsvError> {
        if let Some(delimiter) = self.delimiter.filter(|&byte| !can_delimit(byte)) {
            return Err(CsvError::Delimiter(delimiter));
        }
        let mut text = self.file.open(FilePosition::START)?;
        text.widen(HEAD_BYTES)?;
        let head = Head {
            text: text.window(),
            ended: text.ended(),
        };
        let (layout, body) = header::layout::<T>(head, self.delimiter, &self.nulls)?;
        text.consume(body.offset as usize);
        let position = at.unwrap_or(FilePosition {
            offset: body.offset,
            line: body.line,
            checksum: text.checksum(),
        });
        Ok(CsvReader {
            file: self.file.clone(),
            input: input.clone(),
            text: self.file.open(position)?,
            layout: Arc::new(layout),
            max_record_bytes: self.max_record_bytes,
            position,
            failure: None,
            item: PhantomData,
        })
    }
}

impl<T: DeserializeOwned + Send + 'static> Source for Csv<T> {
    type Item = T;
    type Reader = CsvReader<T>;

    fn describe(&self) -> Result<Input, SourceError> {
        self.file.describe().map_err(|cause| self.file.error(cause))
    }

    fn fingerprint(&self) -> Result<String, SourceError> {
        self.file
            .fingerprint()
            .map_err(|cause| self.file.error(cause))
    }

    fn leads_to(&self, position: FilePosition) -> Result<bool, SourceError> {
        self.file
            .leads_to(position)
            .map_err(|cause| self.file.error(cause))
    }

    fn open(&self, input: &Input, at: Option<FilePosition>) -> Result<CsvReader<T>, SourceError> {
        let check = || {
            self.file
                .check(input)
                .map_err(|cause| self.file.error(cause))
        };
        // Opening a pipe would block, so the file is checked before as well as after.
        check()?;
        let reader = self.start(input, at);
        check()?;
        reader.map_err(|cause| self.file.error(cause))
    }
}

impl<T> Clone for Csv<T> {
    fn clone(&self) -> Self {
        Self {
            file: self.file.clone(),
            nulls: self.nulls.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Csv<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Csv")
            .field("path", &self.file.0)
            .field("delimiter", &self.delimiter.map(char::from))
            .field("nulls", &self.nulls)
            .field("max_record_bytes", &self.max_record_bytes)
            .finish()
    }
}

fn can_delimit(byte: u8) -> bool {
    byte.is_ascii() && !matches!(byte, b'"' | b'\r' | b'\n')
}

#[derive(Debug, thiserror::Error)]
enum CsvError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error(
        "`{}` cannot be the delimiter; choose an ASCII character that is no quote or line ending",
        .0.escape_ascii()
    )]
    Delimiter(u8),
    #[error(
        "a quote on line {0} is never closed; close it, and write a quote inside quotes as \"\""
    )]
    Unclosed(u64),
    #[error(
        "the record on line {line} is longer than {limit} bytes; look for an unclosed quote there, \
         or raise `max_record_bytes`"
    )]
    Oversized { line: u64, limit: usize },
}

/// One pass over a [`Csv`]. Once a read has failed, every later one fails in the same way.
pub struct CsvReader<T> {
    file: TextFile,
    input: Input,
    text: Text,
    layout: Arc<Layout>,
    max_record_bytes: usize,
    /// Moves only when a read succeeds.
    position: FilePosition,
    failure: Option<CsvError>,
    item: PhantomData<fn() -> T>,
}

impl<T> CsvReader<T> {
    /// Splits off the next records, and gives the position after them.
    fn split(&mut self, limits: ChunkLimits) -> Result<(Batch, FilePosition), CsvError> {
        let (delimiter, limit) = (self.layout.delimiter, self.max_record_bytes);
        let (mut batch, mut at) = (Batch::default(), self.position);
        while batch.count() == 0 || (batch.count() < limits.records && batch.bytes() < limits.bytes)
        {
            let (window, ended, line) = (self.text.window(), self.text.ended(), at.line);
            if window.is_empty() && ended {
                break;
            }
            match batch.take(window, delimiter, ended, line) {
                Ok(extent) if extent.len <= limit => {
                    self.text.consume(extent.next);
                    at.offset += extent.next as u64;
                    at.line += extent.lines;
                }
                // The window may end in half of a CRLF. Doubling it keeps the rescans linear.
                Err(Unsplit::Partial) if window.len() <= limit + 1 => {
                    self.text
                        .widen(window.len().min(limit + 1 - window.len()))?;
                }
                Err(Unsplit::Unclosed(lines)) => return Err(CsvError::Unclosed(line + lines)),
                Ok(_) | Err(Unsplit::Partial) => return Err(CsvError::Oversized { line, limit }),
            }
        }
        at.checksum = self.text.checksum();
        Ok((batch, at))
    }
}

impl<T: DeserializeOwned + 'static> Reader for CsvReader<T> {
    type Item = T;
    type Records = CsvRecords<T>;
    type Position = FilePosition;

    fn read(&mut self, limits: ChunkLimits) -> Result<Option<CsvRecords<T>>, SourceError> {
        let outcome = self.failure.take().map_or_else(|| self.split(limits), Err);
        // A change to the file is the cause of whatever else went wrong.
        match self
            .file
            .check(&self.input)
            .map_err(CsvError::from)
            .and(outcome)
        {
            Ok((batch, position)) => {
                self.position = position;
                Ok((batch.count() > 0).then(|| CsvRecords {
                    batch: batch.finish(),
                    layout: Arc::clone(&self.layout),
                    item: PhantomData,
                }))
            }
            Err(cause) => Err(self.file.error(self.failure.insert(cause))),
        }
    }

    fn position(&self) -> FilePosition {
        self.position
    }

    fn progress(&self) -> u64 {
        self.text.progress()
    }
}

impl<T> fmt::Debug for CsvReader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CsvReader")
            .field("path", &self.file.0)
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
