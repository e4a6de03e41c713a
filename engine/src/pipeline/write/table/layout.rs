//! What a table's columns take, and what they need to take more.

use braidway_store::{Layout, TableColumn};

use crate::source::{Column, ColumnType, Value};

/// What a table takes, from [`Table::describe`](super::Table::describe).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableInfo {
    /// The columns that an insert can write, in their order.
    pub columns: Vec<Column>,
    /// The columns of its primary key, if it has one.
    pub key: Vec<String>,
    /// Whether [`Table::create`](super::Table::create) made it.
    pub is_guessed: bool,
    is_postgres: bool,
}

impl TableInfo {
    pub(super) fn new(layout: Layout) -> Self {
        let column = |stored: &TableColumn| {
            let mut column = Column::of(stored);
            column.is_guessed = stored.is_open && column.column_type == ColumnType::DateTime;
            column.is_typeless = stored.is_open && column.column_type == ColumnType::Text;
            column
        };
        Self {
            columns: layout.columns.iter().map(column).collect(),
            key: layout.key,
            is_guessed: layout.is_guessed,
            is_postgres: layout.is_postgres,
        }
    }

    /// The type by which a column must be [widened](Column::widen) to keep all of a value, unless it does.
    ///
    /// Unlike [`ColumnType::holds`], this knows the database: PostgreSQL has dates such as `infinity`,
    /// narrow integers and floats, and numbers that it rounds, and SQLite has no float that is NaN.
    #[inline]
    pub fn needs(&self, column: &Column, value: &Value) -> Option<ColumnType> {
        let own = column.column_type;
        match value {
            Value::Float(it) if it.is_nan() && own == ColumnType::Float && !self.is_postgres => {
                Some(ColumnType::BigDecimal)
            }
            Value::Integer(it)
                if integer_bits(column).is_some_and(|bits| !matches!(it >> (bits - 1), 0 | -1)) =>
            {
                Some(own)
            }
            Value::Float(it) if is_real(column) && !survives_a_real(*it) => Some(own),
            _ if own.holds(value) && !column.would_round(value) => None,
            Value::Text(text) if self.is_postgres && own.is_beyond_values(text) => None,
            _ => value.column_type(),
        }
    }
}

/// The size of an integer that is narrower than those of a row.
#[inline]
fn integer_bits(column: &Column) -> Option<u32> {
    match column.declared.as_deref()? {
        "smallint" => Some(16),
        "integer" => Some(32),
        _ => None,
    }
}

#[inline]
fn is_real(column: &Column) -> bool {
    column.declared.as_deref() == Some("real")
}

/// Whether a float of 32 bits has its value, or shows its digits.
fn survives_a_real(float: f64) -> bool {
    let real = float as f32;
    float.is_nan() || f64::from(real) == float || real.to_string().parse() == Ok(float)
}

/// The type that `now` must be given to hold what `given` does, unless it holds that.
pub(super) fn wider(now: &Column, given: &Column) -> Option<ColumnType> {
    let wide = now.column_type.widen(given.column_type);
    let wanted = given.decimals.unwrap_or(match given.column_type {
        ColumnType::Integer | ColumnType::Date => 0,
        ColumnType::Time | ColumnType::DateTime | ColumnType::Timestamp => 6,
        _ => i32::MAX,
    });
    let rounds = now.decimals.is_some_and(|kept| kept < wanted) || is_real(now) && !is_real(given);
    let overflows = integer_bits(now).is_some_and(|bits| bits < integer_bits(given).unwrap_or(64));
    (wide != now.column_type || rounds || overflows).then_some(wide)
}
