//! What a column makes of a cell. The server then reads the cell's text as the column's type.

use serde_json::value::RawValue;
use sqlx::postgres::types::Oid;

use super::copy::as_text;
use super::locale::Locale;
use crate::dialect::Vendor;
use crate::table::cell::{Cell, Form, Kinds};
use crate::table::data_type::DataType;
use crate::table::fit::{Content, Fitted};

pub(super) struct Column {
    /// Its type, beneath any domains.
    pub(super) oid: Oid,
    /// What that holds, or its elements do.
    pub(super) kind: Type,
    pub(super) is_array: bool,
    /// The type as SQL, without and with its modifier, such as a length.
    pub(super) base: String,
    pub(super) exact: String,
    /// The clause under which text compares as it does in the column, or nothing.
    pub(super) collate: String,
    pub(super) is_required: bool,
    /// Whether it is an identity that may never be updated.
    pub(super) is_generated: bool,
    /// What is known of how the database reads times.
    pub(super) locale: Locale,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Holds(Content),
    /// A date or a time, or ranges of those.
    Time {
        has_zone: bool,
    },
    Interval,
}

impl Type {
    /// The numbers of built-in types are fixed in PostgreSQL's `pg_type.dat`.
    pub(super) fn of(oid: Oid) -> Self {
        match oid.0 {
            114 | 3802 => Self::Holds(Content::Json),
            19 | 25 | 1042 | 1043 => Self::Holds(Content::Text),
            17 => Self::Holds(Content::Bytes),
            1082 | 1114 | 3908 | 3912 | 4533 | 4535 => Self::Time { has_zone: false },
            1184 | 1266 | 3910 | 4534 => Self::Time { has_zone: true },
            1186 => Self::Interval,
            _ => Self::Holds(Content::Other),
        }
    }
}

impl crate::table::fit::Column for Column {
    fn concerns(&self) -> Kinds {
        match self.kind {
            Type::Time { .. } => Kinds::BOOL | Kinds::JSON | Kinds::TEXT,
            _ => Kinds::BOOL | Kinds::JSON,
        }
    }

    fn fit<'a>(&self, cell: Cell<'a>) -> Result<Fitted<'a>, String> {
        match (self.is_array, cell) {
            (true, Cell::Text("null", Form::Json)) => Ok(Fitted::Cell(Cell::Null)),
            (true, Cell::Text(json, Form::Json | Form::JsonBytes)) if json.starts_with('[') => {
                let mut literal = String::new();
                self.write_array(json, &mut literal)?;
                Ok(Fitted::Text(literal))
            }
            _ => self.fit_one(cell),
        }
    }

    fn spelt_type(&self) -> Option<DataType> {
        (self.kind == Type::Holds(Content::Text) && !self.is_array).then_some(DataType::Text)
    }
}

impl Column {
    /// The value of the text `text`, which is SQL, as `COPY` would read it.
    ///
    /// A cast is to the base type, since one to `varchar(n)` would cut what assignment refuses. But
    /// the fields of an interval's type say what a bare number means, and no cast heeds them.
    pub(super) fn value(&self, text: &str) -> String {
        let Self { base, exact, .. } = self;
        match self.kind == Type::Interval && base != exact {
            true => format!(
                "(SELECT v FROM json_to_record(json_build_object('v', {text}))
                 AS typed (v {exact}))"
            ),
            false => format!("{text}::{base}"),
        }
    }

    fn fit_one<'a>(&self, cell: Cell<'a>) -> Result<Fitted<'a>, String> {
        let content = match self.kind {
            Type::Holds(content) => content,
            _ => Content::Other,
        };
        Ok(match (self.kind, content.fit(cell), cell) {
            (Type::Time { has_zone }, Fitted::Same, Cell::Text(text, _)) => {
                self.locale.check(text, has_zone).map(|()| Fitted::Same)?
            }
            // As text, its backslashes would be read as escapes.
            (Type::Holds(Content::Bytes), Fitted::Same, Cell::Text(json, Form::Json)) => {
                Fitted::Cell(Cell::Bytes(json.as_bytes()))
            }
            // Digits suit booleans and numbers alike, and the words are for all else.
            (_, Fitted::Same, Cell::Bool(value)) if !self.reads_digits() => Fitted::Cell(
                Cell::Text(if value { "true" } else { "false" }, Form::Plain),
            ),
            (_, fitted, _) => fitted,
        })
    }

    /// Whether it is a boolean, an integer, a float, a numeric or a bit.
    fn reads_digits(&self) -> bool {
        matches!(self.oid.0, 16 | 20 | 21 | 23 | 700 | 701 | 1560 | 1700)
    }

    /// Writes a JSON array as an array's text. Within it, an array is another dimension, unless the
    /// elements are JSON or bytes.
    fn write_array(&self, json: &str, literal: &mut String) -> Result<(), String> {
        let elements: Vec<&RawValue> = serde_json::from_str(json).map_err(|it| it.to_string())?;
        literal.push('{');
        for (index, element) in elements.into_iter().map(RawValue::get).enumerate() {
            if index > 0 {
                literal.push(',');
            }
            let string = serde_json::from_str::<String>(element);
            let cell = match (&string, self.kind, element.starts_with('[')) {
                (_, Type::Holds(Content::Json), _) => Cell::Text(element, Form::Json),
                (_, Type::Holds(Content::Bytes), true) => Cell::Text(element, Form::JsonBytes),
                (_, _, true) => {
                    self.write_array(element, literal)?;
                    continue;
                }
                (Ok(string), ..) => Cell::Text(string, Form::JsonString),
                (Err(_), ..) => Cell::Text(element, Form::Json),
            };
            let fitted = self.fit_one(cell)?;
            fitted.or(cell).check(Vendor::Postgres)?;
            let quote =
                |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
            literal.push_str(as_text(fitted.or(cell), quote).as_deref().unwrap_or("NULL"));
        }
        literal.push('}');
        Ok(())
    }
}
