//! A datum as the value of an untyped row.

use braidway::source::{Column, ColumnType, Value};
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::deserialize::{exact_float, whole, whole_float};
use super::json;
use super::temporal::{convert, int96};
use super::unfit::Unfit;
use crate::parquet::datum::{Datum, uuid};
use crate::parquet::decode::Node;

/// The value with the file's own type. `guess` only says how to read an INT96.
#[inline(always)]
pub(super) fn own(datum: Datum, guess: Option<ColumnType>) -> Result<Value, Unfit> {
    match datum {
        Datum::Scalar(value) => Ok(value),
        other => own_other(other, guess),
    }
}

fn own_other(datum: Datum, guess: Option<ColumnType>) -> Result<Value, Unfit> {
    match datum {
        Datum::Int96(time) => Ok(int96(time, guess)),
        Datum::Invalid(reason) => Err(Unfit::Value(reason)),
        nested => json::plain(&nested).map(Value::Json),
    }
}

/// Whether every value of the file's column is given to this one just as [`own`] gives it.
pub(super) fn needs_no_fitting(from: &Node, to: &Column) -> bool {
    use ColumnType::{Bool, Date, DateTime, Float, Integer, Text, Time, Timestamp, Uuid};
    let is_same = from.column_type() == Some(to.column_type());
    to.is_guessed()
        || match to.column_type() {
            Bool | Integer | Float | Date | Uuid | Text => is_same,
            Time | DateTime | Timestamp => {
                let kept = to.decimals().unwrap_or(6).min(6);
                is_same && from.second_decimals().is_some_and(|it| it <= kept)
            }
            _ => false,
        }
}

/// The value for a column, unless a database would store something else in such a column.
#[inline]
pub(super) fn fit(datum: Datum, column: &Column) -> Result<Value, Unfit> {
    match datum {
        Datum::Scalar(Value::Null) => Ok(Value::Null),
        datum => fit_other(datum, column),
    }
}

fn fit_other(datum: Datum, column: &Column) -> Result<Value, Unfit> {
    use ColumnType as To;
    let to = column.column_type();
    let wrong = || Unfit::Type(format!("a value of type {to}"));
    let is_nested = matches!(datum, Datum::List(_) | Datum::Map(_) | Datum::Struct(_));
    if is_nested && !matches!(to, To::Json | To::Text) {
        return Err(wrong());
    }
    let value = match (own(datum, Some(to))?, to) {
        (Value::Text(text), To::Bytes) => Value::Bytes(text.into()),
        (Value::Text(text), _) => return check_text(&text, column).map(|()| Value::Text(text)),
        (Value::Bytes(bytes), To::Bytes) => Value::Bytes(bytes),
        (Value::Bytes(bytes), To::Uuid) if bytes.len() == 16 => {
            uuid(&bytes.try_into().unwrap_or_default())
        }
        // Older writers do not mark their strings.
        (Value::Bytes(bytes), _) => match String::from_utf8(bytes) {
            Ok(text) => return check_text(&text, column).map(|()| Value::Text(text)),
            Err(error) => return Err(Unfit::inexact(Value::Bytes(error.into_bytes()), "UTF-8")),
        },
        (value, To::Text | To::Json) => return Ok(column.keep_number(value)),
        (value, To::Date | To::Time | To::DateTime | To::Timestamp) => {
            let value = convert(value, to)?;
            if !to.holds(&value) {
                return Err(Unfit::inexact(value, "a whole number of microseconds"));
            }
            value
        }
        (value @ Value::Bool(_), To::Bool)
        | (value @ Value::Uuid(_), To::Uuid)
        | (value @ Value::Integer(_), To::Integer)
        | (value @ Value::Float(_), To::Float) => return Ok(value),
        (Value::Integer(number @ (0 | 1)), To::Bool) => Value::Bool(number == 1),
        (Value::Integer(number), To::Bool) => return Err(Unfit::inexact(number, "0 or 1")),
        (Value::Bool(truth), To::Integer) => Value::Integer(truth.into()),
        (Value::Float(float), To::Integer) => Value::Integer(whole_float(float)?),
        (Value::Decimal(text), To::Integer) => match whole(&text).parse() {
            Ok(number) => Value::Integer(number),
            Err(_) => return Err(Unfit::inexact(text, "a whole number of 64 bits")),
        },
        (number @ (Value::Integer(_) | Value::Decimal(_)), To::Float) => {
            Value::Float(exact_float(&number)?)
        }
        (Value::Float(float), To::Decimal | To::BigDecimal) => {
            if column.decimals().is_some() {
                check_decimals(&Value::Decimal(float.to_string()), column)?;
            }
            Value::Float(float)
        }
        (number @ (Value::Integer(_) | Value::Decimal(_)), To::Decimal | To::BigDecimal) => number,
        _ => return Err(wrong()),
    };
    check_decimals(&value, column).map(|()| value)
}

fn check_decimals(value: &Value, column: &Column) -> Result<(), Unfit> {
    match column.decimals() {
        Some(kept) if column.would_round(value) => Err(Unfit::Value(format!(
            "`{value}` has more than the {kept} digits after the point that the column keeps"
        ))),
        _ => Ok(()),
    }
}

/// Text is left for the database to read, unless it plainly spells a value that would not be kept, or is a
/// date in which the database would guess at the day and the month.
fn check_text(text: &str, column: &Column) -> Result<(), Unfit> {
    let spelt = match column.column_type() {
        ColumnType::Decimal | ColumnType::BigDecimal if column.decimals().is_some() => {
            Value::Decimal(text.trim().to_owned())
        }
        ColumnType::Date | ColumnType::Time | ColumnType::DateTime | ColumnType::Timestamp => {
            match (text.parse::<Timestamp>(), text.parse::<DateTime>()) {
                (Ok(instant), _) => Value::Timestamp(instant),
                (_, Ok(time)) => Value::DateTime(time),
                _ if column.column_type() == ColumnType::Time => return Ok(()),
                // An instant on the last day of 9999 is beyond `Timestamp`.
                _ => match text.strip_suffix('Z').map(str::parse) {
                    Some(Ok(time)) if column.column_type() == ColumnType::Timestamp => {
                        let time = Value::DateTime(time);
                        return match ColumnType::DateTime.holds(&time) {
                            true => check_decimals(&time, column),
                            false => Err(Unfit::inexact(text, "a whole number of microseconds")),
                        };
                    }
                    _ => {
                        return Err(Unfit::Value(format!(
                            "`{text}` is no date of ISO 8601, such as 2024-03-21; export the \
                             column with a date's type, or load it as text"
                        )));
                    }
                },
            }
        }
        _ => return Ok(()),
    };
    match fit_other(Datum::Scalar(spelt), column) {
        Err(Unfit::Type(wanted)) => Err(Unfit::inexact(text, wanted)),
        other => other.map(drop),
    }
}
