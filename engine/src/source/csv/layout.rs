//! How one file's records map to a struct: what the user has set, and what the file has shown.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::fields::{Field, Key};
use super::findings::{Findings, Trailing};
use super::headings::{Heading, Headings};
use super::names::fold;
use super::schema::RowShape;
use super::split::{Syntax, span, unquote};
use crate::source::notation::{Kind, Reading, Zone, is_null_word};
use crate::source::row::Schema;

/// What the user says of the files. Each of these overrules what a file shows.
#[derive(Clone, Debug, Default)]
pub(super) struct Dialect {
    pub(super) delimiter: Option<u8>,
    pub(super) backslash: Option<bool>,
    pub(super) nulls: Vec<String>,
    pub(super) skip_lines: usize,
    /// The names of the columns, if there is no header.
    pub(super) columns: Option<Vec<String>>,
    pub(super) numbers: Option<Reading>,
    pub(super) dates: Option<Reading>,
    /// That of timestamps that have no offset.
    pub(super) zone: Option<Zone>,
    /// The columns of untyped rows.
    pub(super) schema: Option<Arc<Schema>>,
    /// Whether the file is a workbook's sheet.
    pub(super) is_sheet: bool,
}

impl Dialect {
    /// What holds of it for one file. How a sheet's text is written is not the user's to say.
    pub(super) fn of_file(&self, is_sheet: bool) -> Cow<'_, Self> {
        let mut dialect = Cow::Borrowed(self);
        if is_sheet {
            let own = dialect.to_mut();
            (own.delimiter, own.backslash, own.is_sheet) = (Some(b','), Some(false), true);
            own.nulls.push("#N/A".to_owned());
        }
        dialect
    }

    /// Whether a sheet has this cell as a number or a date, which needs no reading and proves none.
    ///
    /// Its text cells are in quotes. A mended reject may have lost those, but no other cell has a comma.
    #[inline]
    pub(super) fn is_typed(&self, cell: &[u8]) -> bool {
        self.is_sheet && !cell.iter().any(|byte| matches!(byte, b'"' | b','))
    }

    pub(super) fn syntax(&self, delimiter: u8) -> Syntax {
        Syntax {
            delimiter,
            backslash: self.backslash == Some(true),
        }
    }

    /// Whether a cell's text means no value in any column.
    #[inline]
    pub(super) fn is_null(&self, text: &str) -> bool {
        text.is_empty() || self.nulls.iter().any(|null| null == text)
    }

    /// The reading that is set for fields of this kind.
    pub(super) fn reading(&self, kind: Kind) -> Option<Reading> {
        match kind {
            Kind::Text => None,
            Kind::Date(_) | Kind::Instant(_) => self.dates,
            Kind::Integer | Kind::Float | Kind::Decimal => self.numbers,
        }
    }
}

/// A field that has a column.
#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub(super) key: Key,
    pub(super) column: usize,
    pub(super) kind: Kind,
    pub(super) reading: Option<Reading>,
}

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) syntax: Syntax,
    /// The header as it is written. A file without one gets one here, for its rejects.
    pub(super) written_header: Vec<u8>,
    /// The line on which that starts, if the file has one.
    pub(super) header_line: Option<u64>,
    /// The header, with the file's findings [attached](Findings::attach).
    pub(super) stored_header: Vec<u8>,
    pub(super) columns: Vec<String>,
    /// Those, with the names that untyped rows give to columns that have none.
    pub(super) names: Vec<String>,
    pub(super) fields: Vec<Binding>,
    /// Whether a field of a struct takes a text as it is.
    pub(super) accepts: fn(Key, &str) -> bool,
    /// What those make, if that is an untyped row.
    pub(super) shape: Option<RowShape>,
    pub(super) trailing: Option<Trailing>,
    pub(super) headings: Headings,
    /// Whether a header might parse as a row, as when no field is a number or a date.
    pub(super) takes_any_text: bool,
    /// Whether a cell that looks like a number or a date may be null, as `-999` may.
    pub(super) has_numeric_null: bool,
}

impl Layout {
    /// `bound` has each field that has a column, with that column.
    pub(super) fn new(
        dialect: &Dialect,
        delimiter: u8,
        header: &[u8],
        columns: &[String],
        names: Vec<String>,
        bound: &[(&Field, usize)],
    ) -> Self {
        let named = bound
            .iter()
            .filter(|(_, column)| !columns[*column].is_empty());
        let named = Vec::from_iter(named.map(|&(it, column)| (column, &it.names[..])));
        let bind = |&(field, column): &(&Field, usize)| Binding {
            key: field.key,
            column,
            kind: field.kind,
            reading: dialect.reading(field.kind),
        };
        Self {
            dialect: dialect.clone(),
            syntax: dialect.syntax(delimiter),
            written_header: header.to_vec(),
            stored_header: header.to_vec(),
            columns: columns.to_vec(),
            fields: bound.iter().map(bind).collect(),
            names,
            accepts: |_, _| true,
            shape: None,
            has_numeric_null: (dialect.nulls.iter()).any(|it| it.contains(char::is_numeric)),
            header_line: None,
            trailing: None,
            headings: Headings::new(columns, &named),
            takes_any_text: bound.iter().all(|(field, _)| field.kind == Kind::Text),
        }
    }

    /// Takes up what was decided about the file, wherever the dialect leaves that open.
    pub(super) fn recall(&mut self, findings: &Findings) {
        let findings = findings.under(self.dialect.delimiter);
        if let Some(delimiter) = findings.delimiter {
            self.syntax.delimiter = delimiter;
            self.written_header = row_of(&self.columns, delimiter);
        }
        self.syntax.backslash = self.dialect.backslash.unwrap_or(findings.backslash);
        self.trailing = findings
            .trailing
            .filter(|&trailing| trailing == Trailing::Rows || self.ends_unnamed());
        let keys = self.keys();
        for (field, key) in self.fields.iter_mut().zip(keys) {
            let found = findings.reading(&key, field.kind);
            field.reading = field.reading.or(found);
        }
        self.stored_header = findings.attach(&self.written_header);
    }

    /// What each field's findings are stored under: its column's folded name, unless another has that too.
    pub(super) fn keys(&self) -> Vec<String> {
        let names = self.fields.iter().map(|it| &self.names[it.column]);
        let mut uses = HashMap::<_, usize>::new();
        for name in names.clone() {
            *uses.entry(fold(name)).or_default() += 1;
        }
        let key = |name: &String| Some(fold(name)).filter(|it| uses[it] == 1);
        names
            .map(|name| key(name).unwrap_or_else(|| name.clone()))
            .collect()
    }

    /// Whether a record is the header again, as it was written or else in `any_spelling`.
    #[inline]
    pub(super) fn repeats_header(&self, record: &[u8], any_spelling: bool) -> bool {
        (self.columns.len() > 1 && record == self.written_header)
            || (any_spelling && self.headings.recognise(record, self.syntax) == Some(Heading::Same))
    }

    /// The text of a cell, unless it is null or broken.
    pub(super) fn value<'a>(&self, cell: &'a [u8]) -> Option<Cow<'a, str>> {
        let text = unquote(str::from_utf8(cell).ok()?, self.syntax)?;
        let is_null = self.dialect.is_null(&text) || (self.shape.is_some() && is_null_word(&text));
        (!is_null).then_some(text)
    }

    /// The delimiter, as a sign of how numbers are written. A sheet's commas are not its author's, so it
    /// has the one that leaves that open.
    #[inline]
    pub(super) fn telling_delimiter(&self) -> u8 {
        if self.dialect.is_sheet {
            b';'
        } else {
            self.syntax.delimiter
        }
    }

    /// Whether the header ends in a delimiter.
    pub(super) fn ends_unnamed(&self) -> bool {
        matches!(&self.columns[..], [_, .., last] if last.is_empty())
    }

    /// The trailing delimiter that would explain why a record has not the header's number of cells.
    pub(super) fn trailing_in(&self, record: &[u8], ends: &[u32]) -> Option<Trailing> {
        if ends.len() == self.columns.len() + 1 && ends_empty(record, ends) {
            Some(Trailing::Rows)
        } else {
            (ends.len() + 1 == self.columns.len() && self.ends_unnamed())
                .then_some(Trailing::Header)
        }
    }

    /// Whether a record has a cell for each column, and no more.
    ///
    /// A trailing delimiter is allowed only in a file that has them throughout. In any other, it is as
    /// likely to be an empty last cell that a stray delimiter has pushed along.
    #[inline]
    pub(super) fn fits(&self, record: &[u8], ends: &[u32]) -> bool {
        let is_full = ends.len() == self.columns.len();
        match self.trailing {
            None => is_full,
            Some(Trailing::Rows) if is_full => !ends_empty(record, ends),
            trailing => self.trailing_in(record, ends) == trailing,
        }
    }
}

fn ends_empty(record: &[u8], ends: &[u32]) -> bool {
    record[span(ends, ends.len() - 1)].trim_ascii().is_empty()
}

/// The record that has these cells.
pub(super) fn row_of(cells: &[String], delimiter: u8) -> Vec<u8> {
    let write = |name: &String| match name.contains([char::from(delimiter), '"', '\r', '\n']) {
        true => format!("\"{}\"", name.replace('"', "\"\"")).into_bytes(),
        false => name.clone().into_bytes(),
    };
    Vec::from_iter(cells.iter().map(write)).join(&delimiter)
}
