//! The CSV source. Every line below the header is blank, or part of exactly one record.

mod assign;
mod cell;
mod census;
mod error;
mod evidence;
mod fields;
mod findings;
mod head;
mod header;
mod headings;
mod layout;
mod matching;
mod names;
mod parser;
mod records;
mod schema;
mod sniff;
mod split;
mod survey;
mod tabular;
mod tally;
mod titles;
mod unread;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::error::HeaderError;
use self::findings::Findings;
pub(crate) use self::findings::{mended_header, written_header};
use self::head::{Body, DELIMITERS, HEAD_BYTES, Head};
use self::layout::{Dialect, Layout};
pub(super) use self::parser::mended_records;
use self::parser::{Rows, refusal};
use self::records::RecordBuffer;
use self::split::can_delimit;
use super::files::{FileError, FilePosition, Files, Format, Parser, Text, file_source};
use super::notation::{Reading, Zone};
use super::{ChunkLimits, Record};
use crate::BoxError;

/// [CSV files](super#files), plain or compressed, or [workbooks](#workbooks), whose rows become values of
/// the struct `T`.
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
/// as nulls. Maps, tuples and `flatten` are refused. For columns that are known only at run time, see
/// [below](#untyped-rows).
///
/// Each file has a header of its own. It is the first line that names most of the fields, and must be
/// within the first 100 lines and the first MiB. The lines above it are skipped as titles. A file that has
/// no header needs [`columns`](Self::columns). The header alone may end in a delimiter, and so may the
/// rows alone, if over nine in ten of the first 1,000 do.
///
/// # Cells
///
/// The text is UTF-8, unless it has [another encoding](super#encodings). Lines end in LF, CRLF or CR. Spaces around
/// a cell are dropped, and those inside its quotes are kept. Rows with nothing in any cell are skipped.
///
/// A float may be `NaN` or `inf`. A `bool` is `true`, `t`, `yes`, `y` or `1`, or an opposite, in any
/// case. An enum is the name of a variant.
///
/// # Numbers and dates
///
/// An integer, a float or a `rust_decimal::Decimal` may have a decimal point or comma, and its
/// thousands may be grouped by the other of those, by spaces or by apostrophes.
///
/// The dates, civil times and timestamps of jiff, chrono and time may be written as `2024-03-21`,
/// `2024/03/21`, `21.03.2024`, `3/21/2024`, `21 Mar 2024` or `March 21, 2024`, with a year of four
/// digits. A time such as `9:30`, `09:30:15.5` or `9:30 PM` may follow, and then an offset, which a
/// timestamp must have unless you set a [`time_zone`](Self::time_zone). A `String`, or a field with a
/// parser of your own, gets the cell as it was written.
/// A file is refused if none of a column's first 1,000 dates can be read, as when all their years have two
/// digits, or if they have the day between the year and the month.
///
/// A value such as `1,234` or `03/04/2024` has two readings. It takes the one that the other values
/// of its column prove, as `7,25` or `21/03/2024` does. If they prove neither or both, the file is
/// refused until you set [`decimal_comma`](Self::decimal_comma), [`day_first`](Self::day_first) or
/// their opposites. The point of `1.234` marks decimals, unless the column proves a decimal comma and the
/// delimiter is no comma. Where other values cast doubt on that, the file is refused too. So is one with both
/// decimal marks in a column, unless it has ten points for each comma: then those rows are rejected.
///
/// What a file proves is stored with it. So it holds after a crash, in other processes, for lines that
/// are added, and for rejects that are retried or mended. A setting overrules it. A column that becomes
/// a number after its file was listed has no such proof. Without a setting, its values with a comma are
/// rejected, and so is `1.234` unless the delimiter is a comma.
///
/// # Bad input
///
/// A row is rejected alone if it has the wrong number of cells, repeats the header, or has a cell
/// that does not suit its field or is not UTF-8. A file is refused if a line above its header looks
/// like a record. It is also refused where the rows that follow cannot be trusted: at a second header
/// that names most of the fields, and at least two columns, but has other columns or another order,
/// an unclosed quote, an [escape](Self::backslash_escapes), an
/// [oversized record](Self::max_record_bytes) or damaged compressed data.
#[doc = include_str!("untyped.md")]
#[doc = include_str!("../files/workbook/workbooks.md")]
pub struct Csv<T> {
    files: Files,
    dialect: Dialect,
    /// The layout under which a record was last parsed by itself, and the file that was read for it.
    last: Mutex<Option<(Arc<Layout>, Option<String>)>>,
    item: PhantomData<fn() -> T>,
}

file_source!(Csv<T>, T);

impl<T> Csv<T> {
    fn of(mut files: Files) -> Self {
        files.settings.decoding.workbooks.are_read = true;
        Self {
            files,
            dialect: Dialect::default(),
            last: Mutex::default(),
            item: PhantomData,
        }
    }

    /// Names the sheet to read of each [workbook](#workbooks), which may be a hidden one. Other files are
    /// read as they are.
    ///
    /// By default it is the only one that has cells and is not hidden. Each sheet is an input of its own.
    #[must_use]
    pub fn sheet(mut self, name: &str) -> Self {
        self.files.settings.decoding.workbooks.sheet = Some(name.into());
        self
    }

    /// Adds a text that is `None` in an `Option` field, as an empty cell always is.
    #[must_use]
    pub fn null(mut self, text: impl Into<String>) -> Self {
        self.dialect.nulls.push(text.into());
        self
    }

    /// Sets the ASCII character between cells.
    ///
    /// By default it is the one that a first line such as `sep=;` declares, or else whichever of
    /// comma, semicolon, tab and `|` makes the header match the fields.
    #[must_use]
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.dialect.delimiter = Some(delimiter);
        self
    }

    /// Says that the files have no header, and names all their columns in order.
    ///
    /// The names are matched to fields as a header's are, and exported rejects get them as their header.
    /// If two delimiters fit, as in `Meier;7,25`, the file is refused until you set the
    /// [`delimiter`](Self::delimiter).
    #[must_use]
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.dialect.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Leaves out each file's first lines, whatever they hold. They must end within the first MiB.
    #[must_use]
    pub fn skip_lines(mut self, lines: usize) -> Self {
        self.dialect.skip_lines = lines;
        self
    }

    /// Says whether a backslash makes text of a quote, a delimiter, a line ending or a backslash after
    /// it, as in `"16\" pipe"`. Before anything else, as in `\N` or `\t`, it stays as it is.
    ///
    /// By default it does not, and a file is refused if it has a row that is sound only with escapes.
    #[must_use]
    pub fn backslash_escapes(mut self, escapes: bool) -> Self {
        self.dialect.backslash = Some(escapes);
        self
    }

    /// Reads `1,234` as over a thousand in every column, and rejects a row with `7,25`.
    #[must_use]
    pub fn decimal_point(mut self) -> Self {
        self.dialect.numbers = Some(Reading::DecimalPoint);
        self
    }

    /// Reads `1.234` as over a thousand in every column, and rejects a row with `7.25`.
    #[must_use]
    pub fn decimal_comma(mut self) -> Self {
        self.dialect.numbers = Some(Reading::DecimalComma);
        self
    }

    /// Reads `03/04/2024` as 3 April in every column, and rejects a row with `03/21/2024`.
    #[must_use]
    pub fn day_first(mut self) -> Self {
        self.dialect.dates = Some(Reading::DayFirst);
        self
    }

    /// Reads `03/04/2024` as 4 March in every column, and rejects a row with `21/03/2024`.
    #[must_use]
    pub fn month_first(mut self) -> Self {
        self.dialect.dates = Some(Reading::MonthFirst);
        self
    }

    /// Names the time zone, such as `Europe/Paris` or `UTC`, of times that have no offset, wherever a
    /// timestamp is wanted. A date is its midnight there.
    ///
    /// A row is rejected if the zone skips its time or has it twice. An unknown name refuses every file.
    #[must_use]
    pub fn time_zone(mut self, name: &str) -> Self {
        self.dialect.zone = Some(Zone::named(name));
        self
    }
}

/// Works out how to read a file from its start, and where its first record is.
type Find = fn(Head<'_>, &Dialect) -> Result<(Layout, Body), HeaderError>;

impl<T: DeserializeOwned + 'static> Csv<T> {
    /// Consumes a file's header.
    fn layout(&self, text: &mut Text) -> Result<Layout, FileError> {
        self.layout_by(text, header::layout::<T>)
    }

    fn layout_by(&self, text: &mut Text, find: Find) -> Result<Layout, FileError> {
        if let Some(delimiter) = self.dialect.delimiter.filter(|&byte| !can_delimit(byte)) {
            return Err(refusal(BadDelimiter(delimiter)));
        }
        if let Some(zone) = &self.dialect.zone {
            zone.rules().map_err(refusal)?;
        }
        text.fill(HEAD_BYTES)?;
        let head = Head {
            text: text.window(),
            ended: text.ended(),
            is_sheet: text.is_sheet,
        };
        let (layout, body) = find(head, &self.dialect.of_file(text.is_sheet)).map_err(refusal)?;
        text.consume(body.offset as usize, body.line - 1);
        Ok(layout)
    }

    /// The layout that a reject's header gives, with whichever delimiter makes it name the most fields.
    fn layout_under(&self, stored: &[u8]) -> Result<Layout, BoxError> {
        let (header, findings) = Findings::detach(stored);
        let own = self.dialect.of_file(findings.sheet);
        let head = Head {
            text: header,
            ended: true,
            is_sheet: findings.sheet,
        };
        // A mended file may have been saved with another, and `sep=` may have declared any.
        let others = header
            .iter()
            .copied()
            .filter(|&byte| can_delimit(byte) && !byte.is_ascii_alphanumeric());
        let mut delimiters = Vec::new();
        for delimiter in own.delimiter.into_iter().chain(DELIMITERS).chain(others) {
            if !delimiters.contains(&delimiter) {
                delimiters.push(delimiter);
            }
        }
        let under = |delimiter| {
            let dialect = Dialect {
                delimiter,
                backslash: own.backslash.or(Some(findings.backslash)),
                skip_lines: 0,
                columns: None,
                ..Dialect::clone(&own)
            };
            header::layout::<T>(head, &dialect).map(|(layout, _)| layout)
        };
        let layouts = delimiters
            .into_iter()
            .filter_map(|delimiter| under(Some(delimiter)).ok());
        let mut layout = match layouts.min_by_key(|layout| std::cmp::Reverse(layout.fields.len())) {
            Some(layout) => layout,
            None => under(own.delimiter)?,
        };
        layout.dialect.delimiter = own.delimiter;
        layout.recall(&findings);
        Ok(layout)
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
                if of.as_deref() == file
                    && (file.is_some() || layout.stored_header == record.header) =>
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
        let taken = batch.take(record.bytes, layout.syntax, true, 1);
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
            dialect: self.dialect.clone(),
            last: Mutex::default(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Csv<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Csv")
            .field("files", &self.files)
            .field("dialect", &self.dialect)
            .finish()
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{}` cannot be the delimiter; choose an ASCII character that is no quote or line ending",
    .0.escape_ascii()
)]
struct BadDelimiter(u8);
