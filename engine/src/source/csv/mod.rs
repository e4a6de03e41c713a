//! The CSV source. Every line below the header is blank, or part of exactly one record.

mod cell;
mod fields;
mod header;
mod names;
mod parser;
mod records;
mod split;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::header::{DELIMITERS, HEAD_BYTES, Head};
use self::parser::Rows;
pub(super) use self::parser::mended_records;
use self::records::{Layout, RecordBuffer};
use self::split::can_delimit;
use super::files::{FileError, FilePosition, Files, Format, Parser, Text, file_source};
use super::{ChunkLimits, Record};
use crate::BoxError;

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
/// Each file has a header of its own. It is the first line that names most of the fields, and must be
/// within the first 100 lines and the first MiB. The lines above it are skipped as titles.
///
/// # Cells
///
/// The text is UTF-8, or UTF-16 with a byte-order mark. Lines end in LF, CRLF or CR. Spaces around
/// a cell are dropped, and those inside its quotes are kept. Rows with nothing in any cell are skipped.
///
/// Numbers have a decimal point and no grouping, whatever the delimiter, and a float may be `NaN` or
/// `inf`. A `bool` is `true`, `t`, `yes`, `y` or `1`, or an opposite, in any case. An enum is the
/// name of a variant.
///
/// # Bad input
///
/// A row is rejected alone if it has the wrong number of cells, repeats the header, or has a cell
/// that does not suit its field or is not UTF-8. A file is refused where the rows that follow cannot
/// be trusted: at an unclosed quote, an [oversized record](Self::max_record_bytes) or damaged gzip
/// data.
pub struct Csv<T> {
    files: Files,
    delimiter: Option<u8>,
    nulls: Vec<String>,
    /// The layout under which a record was last parsed by itself, and the file that was read for it.
    last: Mutex<Option<(Arc<Layout>, Option<String>)>>,
    item: PhantomData<fn() -> T>,
}

file_source!(Csv<T>, T);

impl<T> Csv<T> {
    fn of(files: Files) -> Self {
        Self {
            files,
            delimiter: None,
            nulls: Vec::new(),
            last: Mutex::default(),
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
}

impl<T: DeserializeOwned> Csv<T> {
    /// Consumes a file's header.
    fn layout(&self, text: &mut Text) -> Result<Layout, FileError> {
        if let Some(delimiter) = self.delimiter.filter(|&byte| !can_delimit(byte)) {
            return Err(FileError::Format(BadDelimiter(delimiter).into()));
        }
        text.fill(HEAD_BYTES)?;
        let head = Head {
            text: text.window(),
            ended: text.ended(),
        };
        let found = header::layout::<T>(head, self.delimiter, &self.nulls);
        let (layout, body) = found.map_err(|error| FileError::Format(error.into()))?;
        text.consume(body.offset as usize, body.line - 1);
        Ok(layout)
    }

    /// The layout that a header gives, with whichever delimiter makes it name the most fields.
    fn layout_under(&self, header: &[u8]) -> Result<Layout, BoxError> {
        let head = Head {
            text: header,
            ended: true,
        };
        // A mended file may have been saved with another, and `sep=` may have declared any.
        let others = header
            .iter()
            .copied()
            .filter(|&byte| can_delimit(byte) && !byte.is_ascii_alphanumeric());
        let mut delimiters = Vec::new();
        for delimiter in self.delimiter.into_iter().chain(DELIMITERS).chain(others) {
            if !delimiters.contains(&delimiter) {
                delimiters.push(delimiter);
            }
        }
        let under =
            |delimiter| header::layout::<T>(head, delimiter, &self.nulls).map(|(layout, _)| layout);
        let layouts = delimiters
            .into_iter()
            .filter_map(|delimiter| under(Some(delimiter)).ok());
        match layouts.min_by_key(|layout| std::cmp::Reverse(layout.fields.len())) {
            Some(layout) => Ok(layout),
            None => Ok(under(self.delimiter)?),
        }
    }

    fn parse_record(&self, record: Record<'_>) -> Result<T, BoxError> {
        // Rejects of stored format 1 have no header, and are read under their file's.
        let file = record
            .header
            .is_empty()
            .then(|| record.file.unwrap_or_default());
        let last = self.last.lock().clone();
        let layout = match last {
            Some((layout, of))
                if of.as_deref() == file && (file.is_some() || layout.header == record.header) =>
            {
                layout
            }
            _ => {
                let layout = Arc::new(match file {
                    Some(name) => self.files.begin(name, |text| self.layout(text))?,
                    None => self.layout_under(record.header)?,
                });
                *self.last.lock() = Some((layout.clone(), file.map(str::to_owned)));
                layout
            }
        };
        let mut batch = RecordBuffer::default();
        let taken = batch.take(record.bytes, layout.delimiter, true, 1);
        if !taken.is_ok_and(|extent| extent.next == record.bytes.len()) || batch.count() == 0 {
            return Err("the content is not one CSV record".into());
        }
        Ok(batch.finish().parse(0, &layout)?)
    }
}

impl<T: DeserializeOwned + 'static> Format for Csv<T> {
    type Item = T;

    fn begin(&self, text: &mut Text) -> Result<Box<dyn Parser<T>>, FileError> {
        Ok(Box::new(Rows::new(self.layout(text)?)))
    }
}

impl<T> Clone for Csv<T> {
    fn clone(&self) -> Self {
        Self {
            files: self.files.clone(),
            nulls: self.nulls.clone(),
            last: Mutex::default(),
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
            .finish()
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{}` cannot be the delimiter; choose an ASCII character that is no quote or line ending",
    .0.escape_ascii()
)]
struct BadDelimiter(u8);
