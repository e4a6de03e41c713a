//! The CSV source. Every line below the header is blank, or part of exactly one record.

mod cell;
mod fields;
mod header;
mod names;
mod records;
mod split;

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::header::{HEAD_BYTES, Head};
pub use self::records::CsvRecords;
use self::records::{Batch, Layout};
use self::split::Unsplit;
use super::escape::check_verbatim;
use super::file::{Mark, Text, TextFile};
use super::files::{Files, Format, MAX_RECORD_BYTES, Split, file_source};
use super::{ChunkLimits, SourceError};

/// [CSV files](super#files), plain or gzipped, whose rows become values of the struct `T`.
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
    files: Files,
    delimiter: Option<u8>,
    nulls: Vec<String>,
    max_record_bytes: usize,
    /// The file of the last reject that was parsed again, so that each does not read a header.
    reparsed: Mutex<Option<(String, Layout)>>,
    item: PhantomData<fn() -> T>,
}

impl<T> Csv<T> {
    /// Names the file. Nothing is read until the pipeline runs.
    pub fn open(path: impl Into<PathBuf>) -> Self {
        Self::of(Files::Path(path.into()))
    }

    /// Names the files that match a [pattern](super#globs). Each has a header of its own.
    pub fn glob(pattern: impl Into<String>) -> Self {
        Self::of(Files::Glob(pattern.into()))
    }

    fn of(files: Files) -> Self {
        Self {
            files,
            delimiter: None,
            nulls: Vec::new(),
            max_record_bytes: MAX_RECORD_BYTES,
            reparsed: Mutex::default(),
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
    /// Reads a file's header, and gives the place after it.
    fn layout(&self, file: &TextFile) -> Result<(Layout, Mark), SourceError> {
        if let Some(delimiter) = self.delimiter.filter(|&byte| !can_delimit(byte)) {
            return Err(CsvError::Delimiter(delimiter).into());
        }
        let mut text = file.open(Mark::START)?;
        text.widen(HEAD_BYTES)?;
        let head = Head {
            text: text.window(),
            ended: text.ended(),
        };
        let (layout, body) = header::layout::<T>(head, self.delimiter, &self.nulls)?;
        text.consume(body.offset as usize);
        let body = Mark {
            offset: body.offset,
            line: body.line,
            checksum: text.checksum(),
        };
        Ok((layout, body))
    }

    fn parse_again(&self, name: Option<&str>, content: &str) -> Result<T, String> {
        check_verbatim(content)?;
        let name = name.unwrap_or_default();
        let mut reparsed = self.reparsed.lock();
        let (_, layout) = match &mut *reparsed {
            Some(known) if known.0 == name => known,
            other => {
                let file = self.files.named(name);
                let head = file.and_then(|file| file.vouch(|| self.layout(&file)));
                let (layout, _) = head.map_err(|error| error.to_string())?;
                other.insert((name.to_owned(), layout))
            }
        };
        let mut batch = Batch::default();
        let taken = batch.take(content.as_bytes(), layout.delimiter, true, 1);
        if !taken.is_ok_and(|extent| extent.next == content.len()) || batch.count() == 0 {
            return Err("the content is not one CSV record".to_owned());
        }
        let item = batch.finish().parse(0, layout);
        item.map_err(|error| error.to_string())
    }
}

impl<T: DeserializeOwned + 'static> Format<CsvRecords<T>> for Csv<T> {
    fn begin(&self, file: &TextFile) -> Result<(Split<CsvRecords<T>>, Mark), SourceError> {
        let (layout, body) = self.layout(file)?;
        let (layout, file, limit) = (Arc::new(layout), file.name.clone(), self.max_record_bytes);
        let split: Split<_> = Box::new(move |text, at, limits| {
            let batch = next_batch(text, at, limits, layout.delimiter, limit)?;
            Ok((batch.count() > 0).then(|| CsvRecords {
                batch: batch.finish(),
                layout: layout.clone(),
                file: file.clone(),
                item: PhantomData,
            }))
        });
        Ok((split, body))
    }
}

file_source!(Csv<T>, T, CsvRecords<T>);

impl<T> Clone for Csv<T> {
    fn clone(&self) -> Self {
        Self {
            files: self.files.clone(),
            nulls: self.nulls.clone(),
            reparsed: Mutex::default(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Csv<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Csv")
            .field("files", &self.files)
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

/// Splits off the next records, none longer than `limit`, and moves `at` past them.
fn next_batch(
    text: &mut Text,
    at: &mut Mark,
    limits: ChunkLimits,
    delimiter: u8,
    limit: usize,
) -> Result<Batch, SourceError> {
    let mut batch = Batch::default();
    while limits.has_room(batch.count(), batch.bytes()) {
        let (window, ended, line) = (text.window(), text.ended(), at.line);
        if window.is_empty() && ended {
            break;
        }
        match batch.take(window, delimiter, ended, line) {
            Ok(extent) if extent.len <= limit => {
                text.consume(extent.next);
                at.offset += extent.next as u64;
                at.line += extent.lines;
            }
            // The window may end in half of a CRLF. Doubling it keeps the rescans linear.
            Err(Unsplit::Partial) if window.len() <= limit + 1 => {
                text.widen(window.len().min(limit + 1 - window.len()))?;
            }
            Err(Unsplit::Unclosed(lines)) => return Err(CsvError::Unclosed(line + lines).into()),
            Ok(_) | Err(Unsplit::Partial) => return Err(CsvError::Oversized { line, limit }.into()),
        }
    }
    Ok(batch)
}
