//! Bulk loading through multi-row inserts.

use std::sync::Arc;

use super::Link;
use super::jobs::statement;
use crate::table::{self, Cell};

/// SQLite's limit on the parameters of one statement.
const MAX_PARAMETERS: usize = 32_766;

/// Enough rows that a statement's trip to its connection's thread no longer counts.
const MAX_ROWS: usize = 512;

/// The values of rows, one row after another.
#[derive(Default)]
pub(crate) struct Cells(Vec<Value>);

/// Text is shared, so that binding it does not copy it.
enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(Arc<str>),
    Blob(Box<[u8]>),
}

impl Cells {
    #[inline]
    pub(crate) fn push(&mut self, cell: Cell<'_>) -> Result<(), String> {
        self.0.push(match cell {
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Integer(value.into()),
            Cell::Integer(value) => Value::Integer(value),
            Cell::WideInteger(digits) => {
                return Err(format!(
                    "SQLite would round {digits}, which is beyond 64 signed bits"
                ));
            }
            Cell::Real(value) if value.is_nan() => {
                return Err("SQLite would store NaN as null".into());
            }
            Cell::Real(value) => Value::Real(value),
            Cell::Text(text) => Value::Text(text.into()),
            Cell::Bytes(bytes) => Value::Blob(bytes.into()),
        });
        Ok(())
    }

    pub(crate) fn end_row(&mut self) {}

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

impl Link<'_> {
    pub(crate) async fn load(
        &mut self,
        table: &str,
        columns: &[String],
        batches: &[&table::Cells],
    ) -> Result<(), crate::Error> {
        let batches = batches.iter().map(|batch| match batch {
            table::Cells::Sqlite(cells) => Ok(&cells.0),
            #[cfg(feature = "postgres")]
            table::Cells::Postgres(_) => Err(crate::Error::ForeignTransaction),
        });
        let batches: Vec<_> = batches.collect::<Result<_, crate::Error>>()?;
        let width = columns.len();
        let mut rows_left = batches
            .iter()
            .map(|values| values.len() / width)
            .sum::<usize>();
        let mut values = batches.into_iter().flatten();
        let row = format!("({})", vec!["?"; width].join(","));

        while rows_left > 0 {
            // Powers of two, so that a few prepared statements serve every count.
            let rows = 1
                << rows_left
                    .min(MAX_ROWS)
                    .min(MAX_PARAMETERS / width)
                    .max(1)
                    .ilog2();
            let mut query = statement(format!(
                "INSERT INTO {table} ({}) VALUES {}",
                columns.join(", "),
                vec![&*row; rows].join(","),
            ));
            for value in values.by_ref().take(rows * width) {
                query = match value {
                    Value::Null => query.bind(None::<i64>),
                    Value::Integer(value) => query.bind(value),
                    Value::Real(value) => query.bind(value),
                    Value::Text(text) => query.bind(text.clone()),
                    Value::Blob(bytes) => query.bind(&**bytes),
                };
            }
            query.execute(&mut *self.handle).await?;
            rows_left -= rows;
        }
        Ok(())
    }
}
