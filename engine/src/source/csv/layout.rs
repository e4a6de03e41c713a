//! How one file's records map to a struct: what the user has set, and what the file has shown.

use super::fields::{Field, Key};
use super::findings::{Findings, Trailing};
use super::headings::Headings;
use super::names::fold;
use super::reading::{Kind, Reading};
use super::schema::RowShape;
use super::split::{Syntax, span};
use crate::source::row::Column;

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
    /// The columns of untyped rows, and the names of those that such rows leave out.
    pub(super) schema: Option<Vec<Column>>,
    pub(super) ignored: Vec<String>,
}

impl Dialect {
    pub(super) fn syntax(&self, delimiter: u8) -> Syntax {
        Syntax {
            delimiter,
            backslash: self.backslash == Some(true),
        }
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
    /// That, with the file's findings [attached](Findings::attach).
    pub(super) stored_header: Vec<u8>,
    pub(super) columns: Vec<String>,
    pub(super) fields: Vec<Binding>,
    /// What those make, if that is an untyped row.
    pub(super) shape: Option<RowShape>,
    pub(super) trailing: Option<Trailing>,
    pub(super) headings: Headings,
    /// Whether no field is a number or a date, so that a header might parse as a row.
    pub(super) is_all_text: bool,
}

impl Layout {
    /// `bound` has each field that has a column, with that column.
    pub(super) fn new(
        dialect: &Dialect,
        delimiter: u8,
        header: &[u8],
        columns: &[String],
        bound: &[(&Field, usize)],
    ) -> Self {
        let names = Vec::from_iter(bound.iter().map(|&(it, column)| (column, &it.names[..])));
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
            shape: None,
            trailing: None,
            headings: Headings::new(columns, &names),
            is_all_text: bound.iter().all(|(field, _)| field.kind == Kind::Text),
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
        for field in &mut self.fields {
            let found = findings.reading(&fold(&self.columns[field.column]), field.kind);
            field.reading = field.reading.or(found);
        }
        self.stored_header = findings.attach(&self.written_header);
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
