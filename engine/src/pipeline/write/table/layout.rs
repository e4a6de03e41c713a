//! What a table's columns take, and what they need to take more.

use braidway_store::Layout;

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
    /// The columns that are [open](Self::settle), by name.
    open: Vec<String>,
    is_postgres: bool,
}

impl TableInfo {
    pub(super) fn new(layout: Layout) -> Self {
        let open = layout.columns.iter().filter(|column| column.is_open);
        Self {
            columns: layout.columns.iter().map(Column::of).collect(),
            open: open.map(|column| column.name.clone()).collect(),
            key: layout.key,
            is_guessed: layout.is_guessed,
            is_postgres: layout.is_postgres,
        }
    }

    /// Whether it has columns that [`settle`](Self::settle) would give a type.
    pub fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Gives an open column the type that the input has for it. Any other stays as it is.
    ///
    /// On SQLite, a column without a type is open, and so is a `DATETIME` or a `TIMESTAMP`, in which
    /// people keep times with an offset, times without, or numbers. Until then, the first is text and
    /// the others take no offset. Text for those must be times in the form of ISO 8601, of either kind.
    pub fn settle(&mut self, column: usize, input: ColumnType) {
        let column = &mut self.columns[column];
        if self.open.iter().any(|name| column.names.contains(name)) {
            column.column_type = match (column.column_type, input) {
                (ColumnType::DateTime, ColumnType::Date) => ColumnType::DateTime,
                _ => input,
            };
        }
    }

    /// The type by which a column must be [widened](Column::widen) to keep all of a value, unless it does.
    ///
    /// Unlike [`ColumnType::holds`], this knows the database: PostgreSQL has dates such as `infinity`,
    /// narrow integers and numbers that it rounds, and SQLite has no float that is NaN.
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

/// The type that `now` must be given to hold what `given` does, unless it holds that.
pub(super) fn wider(now: &Column, given: &Column) -> Option<ColumnType> {
    let wide = now.column_type.widen(given.column_type);
    let is_time = matches!(
        wide,
        ColumnType::Time | ColumnType::DateTime | ColumnType::Timestamp
    );
    let wanted = given.decimals.unwrap_or(if is_time { 6 } else { u32::MAX });
    let has_fraction = !matches!(given.column_type, ColumnType::Integer | ColumnType::Date);
    let rounds = has_fraction && now.decimals.is_some_and(|kept| kept < wanted);
    let overflows = integer_bits(now).is_some_and(|bits| bits < integer_bits(given).unwrap_or(64));
    (wide != now.column_type || rounds || overflows).then_some(wide)
}
