//! What a column makes of a cell.
//!
//! SQLite turns text that looks like a number into one, and a number into text, by the *affinity* of
//! a column's declared type. Whatever that would change is converted here exactly, or refused.

use crate::table::cell::{Cell, Kinds};
use crate::table::fit::{Content, Fitted};

/// The first words of the types that are declared to hold numbers, exact and then approximate.
const EXACT: &str = "INT INTEGER TINYINT SMALLINT MEDIUMINT BIGINT UNSIGNED INT2 INT4 INT8 DEC DECIMAL NUMERIC NUMBER";
const APPROXIMATE: &str = "REAL FLOAT FLOAT4 FLOAT8 DOUBLE";

pub(super) struct Column {
    declared: String,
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
        let first = name.split([' ', '(']).next().unwrap_or_default();
        let is_among = |words: &str| words.split(' ').any(|word| word == first);
        let affinity = match () {
            () if is_among(EXACT) => Affinity::Exact,
            () if has(&["INT"]) => Affinity::Accidental,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Affinity::Text,
            () if has(&["BLOB"]) || name.is_empty() || (is_strict && name == "ANY") => {
                Affinity::None
            }
            () if is_among(APPROXIMATE) => Affinity::Approximate,
            () => Affinity::Accidental,
        };
        let content = match affinity {
            _ if has(&["JSON"]) => Content::Json,
            _ if has(&["BLOB", "BYTEA", "BINARY"]) => Content::Bytes,
            Affinity::Text => Content::Text,
            _ => Content::Other,
        };
        Self {
            declared: declared.to_owned(),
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
        let (cell, stored) = match digits.parse::<i64>() {
            Ok(integer) => (Cell::Integer(integer), integer.to_string()),
            Err(_) => (Cell::Real(real), real.to_string()),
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
}
