//! What a column makes of a cell.
//!
//! SQLite turns text that looks like a number into one, and a number into text, by the *affinity* of
//! a column's declared type. Whatever that would change is converted here exactly, or refused.

use crate::table::cell::{Cell, Kinds};
use crate::table::data_type::DataType;
use crate::table::fit::{Content, Fitted};

pub(super) struct Column {
    declared: String,
    data_type: Option<DataType>,
    content: Content,
    affinity: Affinity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Affinity {
    None,
    Text,
    /// A number is meant.
    Exact,
    Approximate,
    /// No number is meant, as in `string` or `uuid`, and yet text is made one if it can be.
    Accidental,
}

impl Column {
    /// SQLite's documentation of its data types has these rules, in this order.
    pub(super) fn new(declared: &str, is_strict: bool) -> Self {
        let name = declared.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let data_type = DataType::of_sqlite(declared);
        let affinity = match () {
            () if matches!(data_type, Some(DataType::Integer | DataType::Decimal)) => {
                Affinity::Exact
            }
            () if has(&["INT"]) => Affinity::Accidental,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
            () if has(&["BLOB"]) || name.is_empty() || (is_strict && name == "ANY") => {
                Affinity::None
            }
            () if data_type == Some(DataType::Float) => Affinity::Approximate,
            () => Affinity::Accidental,
        };
        let content = match (data_type, affinity) {
            (Some(DataType::Json), _) => Content::Json,
            (Some(DataType::Bytes), _) => Content::Bytes,
            (_, Affinity::Text) => Content::Text,
            _ => Content::Other,
        };
        Self {
            declared: declared.to_owned(),
            data_type,
            content,
            affinity,
        }
    }

    fn fit_text<'a>(&self, text: &str) -> Result<Fitted<'a>, String> {
        let (declared, digits) = (&self.declared, text.trim_ascii());
        let is_numeral = |byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E');
        let real = (digits.bytes().all(is_numeral)).then(|| digits.parse::<f64>().ok());
        let changed = |to: &str| {
            Err(format!(
                "SQLite would store `{text}` as {to} in a column of type `{declared}`; make that `text`"
            ))
        };
        let Some(real) = real.flatten() else {
            return match self.affinity {
                Affinity::Accidental => Ok(Fitted::Same),
                _ => Err(format!(
                    "`{text}` is no number, and its column's type is `{declared}`"
                )),
            };
        };
        let integer = digits.parse::<i64>().ok();
        let cell = integer.map_or(Cell::Real(real), Cell::Integer);
        // A float keeps any 15 digits.
        if self.affinity == Affinity::Exact && digits.len() <= 15 && !digits.contains(['e', 'E']) {
            return Ok(Fitted::Cell(cell));
        }
        let stored = integer.map_or_else(|| real.to_string(), |it| it.to_string());
        // SQLite would make an integer of a whole float, and that has other digits beyond the 16th.
        let cell = match (self.affinity, stored.parse()) {
            (Affinity::Exact, Ok(whole)) => Cell::Integer(whole),
            _ => cell,
        };
        let is_kept = match self.affinity {
            Affinity::Accidental if self.content != Content::Json => stored == text,
            Affinity::Approximate => real.is_finite(),
            _ => real.is_finite() && significant(&stored) == significant(digits),
        };
        match is_kept {
            true => Ok(Fitted::Cell(cell)),
            false => changed(&stored),
        }
    }
}

/// The digits of a numeral, without the zeros at either end.
fn significant(numeral: &str) -> String {
    let mantissa = numeral.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.replace(['+', '-', '.'], "");
    digits.trim_matches('0').to_owned()
}

impl crate::table::fit::Column for Column {
    fn concerns(&self) -> Kinds {
        Kinds::JSON
            | match (self.affinity, self.content) {
                (_, Content::Json) => Kinds::BOOL | Kinds::TEXT | Kinds::REAL,
                (Affinity::None, _) => Kinds::JSON,
                (Affinity::Text, _) => Kinds::REAL,
                (Affinity::Accidental, _) => Kinds::TEXT,
                _ => Kinds::TEXT | Kinds::INSTANT,
            }
    }

    fn fit<'a>(&self, cell: Cell<'a>) -> Result<Fitted<'a>, String> {
        Ok(match (self.content.fit(cell), cell, self.affinity) {
            // SQLite would write too few digits.
            (Fitted::Same, Cell::Real(value), Affinity::Text) => {
                Fitted::Text(zmij::Buffer::new().format(value).to_owned())
            }
            (Fitted::Same, Cell::Real(value), _)
                if self.content == Content::Json && value.is_infinite() =>
            {
                return Err(format!("JSON has no number {value}"));
            }
            (Fitted::Same, _, Affinity::None | Affinity::Text) => Fitted::Same,
            (Fitted::Same, Cell::Text(text, _), _) => self.fit_text(text)?,
            (fitted, ..) => fitted,
        })
    }

    fn spelt_type(&self) -> Option<DataType> {
        (self.data_type).filter(|&it| it != DataType::Text || self.affinity == Affinity::Text)
    }
}
