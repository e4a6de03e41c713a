//! The columns that untyped rows are to have, and which of an input's those are.

use std::sync::Arc;

use super::{Column, Row};
use crate::source::names::{NameIndex, fold};

/// The columns of the [`Row`]s that a [`Tabular`](crate::source::Tabular) source gives.
///
/// An input's columns are matched to these by name, in any order, ignoring case, spaces, `_` and `-`.
/// A row has only those that its input has. Any other column of the input is an error, unless it is
/// [ignored](Self::ignore).
///
/// ```
/// use braidway::source::{Column, ColumnType, Csv, Row, Schema, Tabular};
///
/// let schema = Schema::new([
///     Column::new("id", ColumnType::Integer).alias("order no").required(),
///     Column::new("total", ColumnType::Decimal),
/// ]);
/// let orders = Csv::<Row>::open("orders.csv").schema(schema.ignore("note"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Schema {
    columns: Vec<Column>,
    names: NameIndex,
    pub(crate) ignored: Vec<String>,
}

impl Schema {
    /// A schema of these columns. A row with a value that is not of its column's type is rejected.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        let columns = Vec::from_iter(columns);
        Self {
            names: NameIndex::new(columns.iter().map(|it| &it.names[..])),
            columns,
            ignored: Vec::new(),
        }
    }

    /// Lets the input have a column of this name, which the rows leave out even if the schema has it.
    pub fn ignore(mut self, name: impl Into<String>) -> Self {
        self.ignored.push(name.into());
        self
    }

    /// Marks every column as [guessed](Column::guessed).
    pub fn guessed(mut self) -> Self {
        self.columns = self.columns.into_iter().map(Column::guessed).collect();
        self
    }

    /// Its columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The index of the column that an input means by this name, unless that is ignored.
    pub fn find(&self, name: &str) -> Result<Option<usize>, SchemaError> {
        let named = |index: usize| self.columns[index].name().to_owned();
        if self.ignores(name) {
            return Ok(None);
        }
        match *self.names.find(name) {
            [] => Err(SchemaError::Unknown(name.into())),
            [index] => Ok(Some(index)),
            [one, other, ..] => Err(SchemaError::Unclear(name.into(), named(one), named(other))),
        }
    }

    /// Whether the rows leave out an input's column of this name.
    pub fn ignores(&self, name: &str) -> bool {
        let is_another = || self.columns.iter().any(|it| it.name() == name);
        let is_it =
            |ignored: &String| ignored == name || (fold(ignored) == fold(name) && !is_another());
        self.ignored.iter().any(is_it)
    }

    /// Matches the columns of one input.
    pub fn bind(&self, names: &[impl AsRef<str>]) -> Result<Binding, SchemaError> {
        let name = |at: usize| names[at].as_ref().to_owned();
        let mut inputs = vec![None; self.columns.len()];
        for (at, input) in names.iter().enumerate() {
            if let Some(index) = self.find(input.as_ref())?
                && let Some(earlier) = inputs[index].replace(at)
            {
                let column = self.columns[index].name().to_owned();
                return Err(SchemaError::Twice(name(earlier), name(at), column));
            }
        }
        let columns = self.columns.iter().zip(&inputs);
        if let Some((column, _)) = (columns.clone()).find(|(it, at)| it.is_required && at.is_none())
        {
            return Err(SchemaError::Missing(column.name().to_owned()));
        }
        let present = columns.filter(|(_, at)| at.is_some());
        Ok(Binding {
            names: present.map(|(it, _)| it.name().to_owned()).collect(),
            inputs: inputs.into_iter().flatten().collect(),
        })
    }
}

/// The columns that one input gives to a [`Schema`]'s rows, from [`Schema::bind`].
#[derive(Clone, Debug)]
pub struct Binding {
    names: Arc<[String]>,
    inputs: Vec<usize>,
}

impl Binding {
    /// The names that the rows have.
    pub fn names(&self) -> &Arc<[String]> {
        &self.names
    }

    /// For each of those, the index of the input's column.
    pub fn inputs(&self) -> &[usize] {
        &self.inputs
    }

    /// The schema's row for one that has the input's columns.
    pub fn apply(&self, row: Row) -> Row {
        let mut values = row.into_values();
        let taken = self
            .inputs
            .iter()
            .map(|&at| std::mem::take(&mut values[at]));
        Row::new(self.names.clone(), taken.collect())
    }
}

/// Why an input's columns do not match a [`Schema`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// The input has a column that the schema lacks.
    #[error(
        "column {0:?} is not in the schema; `ignore` it, or make it the `alias` of a column there"
    )]
    Unknown(String),
    /// The input lacks a column that is required.
    #[error("there is no column {0:?}; add it, or give it the `alias` that it has in the input")]
    Missing(String),
    /// The input's column resembles two of the schema's.
    #[error("column {0:?} could be {1:?} or {2:?}; make it the `alias` of one")]
    Unclear(String, String, String),
    /// Two of the input's columns match one of the schema's.
    #[error("columns {0:?} and {1:?} both match {2:?}; `ignore` or rename one")]
    Twice(String, String, String),
}
