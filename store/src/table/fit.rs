//! The one mapping from values to columns.
//!
//! Rows are made before their table is known, so each cell keeps what its value was. Every way of
//! loading then takes rows that have been fitted to the columns, and passes their cells on as they are.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};

use super::cell::{Cell, Form, Kinds};
use super::data_type::DataType;
use super::load::{Load, RefusedRow};

/// What a column holds, as far as both databases treat that alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    Json,
    Text,
    Bytes,
    Other,
}

/// A cell as a column needs it.
pub(crate) enum Fitted<'a> {
    Same,
    Cell(Cell<'a>),
    Text(String),
    Bytes(Vec<u8>),
}

/// A column of one database.
pub(crate) trait Column {
    /// The kinds of cell that it may have to change or refuse.
    fn concerns(&self) -> Kinds;

    /// Its error says why the column cannot hold the value, and what to do.
    fn fit<'a>(&self, cell: Cell<'a>) -> Result<Fitted<'a>, String>;

    /// Its type, if the database keeps the text that it is given for that.
    fn spelt_type(&self) -> Option<DataType>;
}

impl Content {
    /// JSON values go into a JSON column as they are, and into any other as what they stand for.
    pub(crate) fn fit(self, cell: Cell<'_>) -> Fitted<'_> {
        let text = |text| Fitted::Cell(Cell::Text(text, Form::Plain));
        match (self, cell) {
            (Self::Json, Cell::Bool(value)) => text(if value { "true" } else { "false" }),
            (Self::Json, Cell::Text(string, Form::JsonString)) => {
                Fitted::Text(serde_json::Value::from(string).to_string())
            }
            (Self::Json, _) => Fitted::Same,
            (_, Cell::Text("null", Form::Json)) => Fitted::Cell(Cell::Null),
            (Self::Other, Cell::Text(word @ ("true" | "false"), Form::Json)) => {
                Fitted::Cell(Cell::Bool(word == "true"))
            }
            (Self::Bytes, Cell::Text(json, Form::JsonBytes)) => {
                serde_json::from_str(json).map_or(Fitted::Same, Fitted::Bytes)
            }
            _ => Fitted::Same,
        }
    }
}

/// A value of an untyped row may be narrower than its column. It gets the spelling that widening gave
/// the values before it, so that equal keys stay equal.
impl DataType {
    /// The kinds of cell that [`Self::respell`] may change or refuse.
    fn respells(self) -> Kinds {
        match self {
            Self::Text => Kinds::BOOL | Kinds::REAL | Kinds::BYTES | Kinds::JSON,
            Self::BigDecimal => Kinds::REAL,
            Self::Timestamp => Kinds::TEXT | Kinds::BOOL | Kinds::BYTES | Kinds::JSON,
            Self::Date | Self::Time | Self::DateTime => Self::Timestamp.respells() | Kinds::INSTANT,
            _ => Kinds::default(),
        }
    }

    /// A cell as a column of this type has it, if that keeps its values as text.
    fn respell(self, cell: Cell<'_>) -> Result<Fitted<'_>, String> {
        let text = |text| Fitted::Cell(Cell::Text(text, Form::Plain));
        Ok(match (self, cell) {
            (Self::Text | Self::BigDecimal, Cell::Real(real)) => Fitted::Text(self.spell(real)),
            (Self::Text, Cell::Bool(truth)) => text(if truth { "true" } else { "false" }),
            (Self::Text, Cell::Bytes(bytes)) => Fitted::Text(format!("\\x{}", hex::encode(bytes))),
            (Self::Text, Cell::Text(json @ "null", Form::Json)) => text(json),
            (Self::Date | Self::Time | Self::DateTime | Self::Timestamp, _) => self.time(cell)?,
            _ => Fitted::Same,
        })
    }

    /// A cell for a column of dates or times, in which SQLite would keep anything. People do keep
    /// numbers in a `DATETIME`, and times with an offset.
    fn time(self, cell: Cell<'_>) -> Result<Fitted<'_>, String> {
        let expected = match self {
            Self::Date => "date like 2024-03-21",
            Self::Time => "time like 09:30:00",
            _ => "time like 2024-03-21T09:30:00",
        };
        let text = match cell {
            Cell::Text("null", Form::Json) => return Ok(Fitted::Same),
            Cell::Text(text, _) => text,
            Cell::Bool(_) | Cell::Bytes(_) => return Err(format!("it is no {expected}")),
            _ => return Ok(Fitted::Same),
        };
        // The last day of 9999 is beyond a `Timestamp`.
        let civil = || text.strip_suffix('Z').unwrap_or(text).parse::<DateTime>();
        let is_time = match self {
            Self::Time => text.get(2..3) == Some(":") && text.parse::<Time>().is_ok(),
            _ => match civil() {
                Ok(midnight) if text.len() == 10 && self != Self::Date => {
                    return Ok(Fitted::Text(midnight.to_string()));
                }
                Ok(_) => true,
                Err(_) if self == Self::DateTime && text.parse().is_ok_and(f64::is_finite) => true,
                Err(_) => text.parse::<Timestamp>().is_ok(),
            },
        };
        (is_time.then_some(Fitted::Same)).ok_or_else(|| format!("`{text:.100}` is no {expected}"))
    }

    /// A float, in a column for text or for decimals of any length.
    pub(crate) fn spell(self, real: f64) -> String {
        match (self, real) {
            (Self::BigDecimal, f64::INFINITY) => "Infinity".to_owned(),
            (Self::BigDecimal, f64::NEG_INFINITY) => "-Infinity".to_owned(),
            _ => real.to_string(),
        }
    }
}

impl Fitted<'_> {
    /// What has become of `cell`.
    pub(crate) fn or<'a>(&'a self, cell: Cell<'a>) -> Cell<'a> {
        match self {
            Self::Same => cell,
            Self::Cell(cell) => *cell,
            Self::Text(text) => Cell::Text(text, Form::Plain),
            Self::Bytes(bytes) => Cell::Bytes(bytes),
        }
    }
}

impl Load<'_> {
    /// The same rows as `columns` need them, and those that cannot be stored as they were given.
    pub(crate) fn fit(&self, columns: &[impl Column]) -> (Load<'_>, Vec<RefusedRow>) {
        let (mut batches, mut refused) = (Vec::new(), Vec::new());
        for (batch, given) in &self.batches {
            let mut rows = Cow::Borrowed(&**given);
            for (field, column) in columns.iter().enumerate() {
                let spelt = column.spelt_type().filter(|_| given.values.is_untyped);
                let respelt = spelt.map_or(Kinds::default(), DataType::respells);
                if !(column.concerns() | respelt).meets(given.kinds[field]) {
                    continue;
                }
                for row in 0..given.len() {
                    let index = row * columns.len() + field;
                    let cell = given.values.get(index);
                    if let Cell::Absent | Cell::Text(_, Form::Default) = cell {
                        continue;
                    }
                    let fitted = match spelt.map(|it| it.respell(cell)) {
                        None | Some(Ok(Fitted::Same)) => column.fit(cell),
                        Some(respelt) => respelt,
                    };
                    let fitted = fitted.and_then(|fitted| match fitted {
                        Fitted::Same => Ok(()),
                        other => rows.to_mut().set(index, other.or(cell)),
                    });
                    refused.extend(fitted.err().map(|why| RefusedRow {
                        batch: *batch,
                        row,
                        reason: format!("field `{}`: {why}", self.columns[field]).into(),
                    }));
                }
            }
            batches.push((*batch, rows));
        }
        (Load { batches, ..*self }, refused)
    }
}
