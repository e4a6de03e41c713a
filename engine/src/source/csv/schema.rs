//! Reading [`Row`](crate::source::Row)s, whose columns stand in for the fields of a struct.

use std::borrow::Cow;
use std::sync::Arc;

use super::fields::{Field, Key};
use crate::source::notation::{
    DateForm, Kind, Reading, Unfit, Zone, is_null_word, plain_integer, plain_moment, read_for,
};
use crate::source::row::{Column, ColumnType, Value};

pub(super) fn field_for(column: &Column) -> Field {
    Field {
        names: column.names.clone(),
        key: Key::Index(0),
        needs_column: column.is_required,
        kind: match column.column_type {
            ColumnType::Integer => Kind::Integer,
            ColumnType::Decimal | ColumnType::BigDecimal => Kind::Decimal,
            ColumnType::Float => Kind::Float,
            ColumnType::Date => Kind::Date(DateForm::Date),
            ColumnType::DateTime => Kind::Date(DateForm::Relaxed),
            ColumnType::Timestamp => Kind::Instant(DateForm::Relaxed),
            _ => Kind::Text,
        },
    }
}

/// Those columns of a schema that one file has.
#[derive(Clone, Debug)]
pub(super) struct RowShape {
    pub(super) names: Arc<[String]>,
    /// The column for each of those, and so for each of the layout's fields.
    pub(super) columns: Vec<Column>,
    /// The file's columns that have no name and no place in a row, and so must be empty.
    pub(super) unnamed: Vec<usize>,
    /// Whether the file has one column, and a delimiter that was chosen because its rows lack it.
    pub(super) is_lone: bool,
}

impl RowShape {
    /// The value of a cell that is written in the commonest way, which needs no unquoting or reading.
    #[inline(always)]
    pub(super) fn read_plain(cell: &[u8], column_type: ColumnType) -> Option<Value> {
        match column_type {
            ColumnType::Integer => plain_integer(cell).map(Value::Integer),
            ColumnType::Date | ColumnType::DateTime | ColumnType::Timestamp => {
                plain_moment(cell).filter(|it| it.column_type() == Some(column_type))
            }
            _ => None,
        }
    }

    /// The value, for the column with this index, of any text that is not null in every column.
    #[inline]
    pub(super) fn read(
        &self,
        index: usize,
        text: Cow<'_, str>,
        reading: Option<Reading>,
        zone: Option<&Zone>,
    ) -> Result<Value, Unfit> {
        match &self.columns[index] {
            column if column.column_type == ColumnType::Text => Ok(Value::Text(text.into_owned())),
            _ if is_null_word(&text) => Ok(Value::Null),
            column => read_for(&text, column, reading, zone),
        }
    }
}
