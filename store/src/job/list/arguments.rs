//! The parameters of a statement whose conditions vary.

use jiff::Timestamp;

use crate::Query;
use crate::connection::Bound;

/// A value that a caller has supplied.
pub(super) enum Argument {
    Integer(i64),
    Integers(Vec<i64>),
    Text(String),
    Texts(Vec<String>),
    Time(Timestamp),
    /// The least stored value that stands for a time, of which `Time` is the greatest.
    LeastTime(Timestamp),
}

/// The values of a statement's parameters, in order.
#[derive(Default)]
pub(super) struct Arguments(Vec<Argument>);

impl Arguments {
    /// Adds a value, and returns its parameter.
    pub(super) fn add(&mut self, value: Argument) -> String {
        self.0.push(value);
        format!("${}", self.0.len())
    }

    pub(super) fn text(&mut self, value: impl Into<String>) -> String {
        self.add(Argument::Text(value.into()))
    }

    /// Binds them all. A list is an array on PostgreSQL, and JSON on SQLite.
    pub(super) fn bind(self, query: Query<'_>) -> Query<'_> {
        let arguments = self.0.into_iter();
        Query(match query.0 {
            #[cfg(feature = "postgres")]
            Bound::Postgres(statement, connection) => {
                use crate::connection::postgres::time::CursorTime;

                let statement = arguments.fold(statement, |statement, argument| match argument {
                    Argument::Integer(value) => statement.bind(value),
                    Argument::Integers(values) => statement.bind(values),
                    Argument::Text(value) => statement.bind(value),
                    Argument::Texts(values) => statement.bind(values),
                    Argument::Time(time) | Argument::LeastTime(time) => {
                        statement.bind(CursorTime(time))
                    }
                });
                Bound::Postgres(statement, connection)
            }
            #[cfg(feature = "sqlite")]
            Bound::Sqlite(statement, connection) => {
                use crate::connection::sqlite::time::write;

                let statement = arguments.fold(statement, |statement, argument| match argument {
                    Argument::Integer(value) => statement.bind(value),
                    Argument::Integers(values) => statement.bind(crate::json::to_json(&values)),
                    Argument::Text(value) => statement.bind(value),
                    Argument::Texts(values) => statement.bind(crate::json::to_json(&values)),
                    Argument::Time(time) => statement.bind(write(time)),
                    // Other writers leave out the zeros that end a fraction, or all of it.
                    Argument::LeastTime(time) => {
                        statement.bind(write(time).trim_end_matches('0').trim_end_matches('.'))
                    }
                });
                Bound::Sqlite(statement, connection)
            }
        })
    }
}
