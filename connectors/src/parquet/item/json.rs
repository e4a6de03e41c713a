//! Data as JSON: plain for a JSON column, and *tagged* for a record, which must read back as it was.
//!
//! In a record, a value for which JSON has no type is an object of one member, such as
//! `{"$date":"2024-03-21"}`. A name of the file's own that begins with `$` gets another.

use std::fmt::{self, Display};
use std::io::Write;

use braidway::source::{ColumnType, Value};
use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::value::RawValue;

use super::unfit::Unfit;
use crate::parquet::datum::{Datum, Members, hex, widen};

/// Each level of a file's column takes at most three.
const MAX_DEPTH: usize = 128;

struct Writer {
    out: Vec<u8>,
    is_tagged: bool,
    /// Why the text is not plain JSON for the data.
    fault: Option<String>,
}

impl Writer {
    fn new(is_tagged: bool) -> Self {
        Self {
            out: Vec::with_capacity(256),
            is_tagged,
            fault: None,
        }
    }

    fn json(&mut self, value: &(impl Serialize + ?Sized)) {
        // Neither a vector nor these types can fail.
        let _ = serde_json::to_writer(&mut self.out, value);
    }

    fn list<T>(
        &mut self,
        ends: &[u8; 2],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.out.push(ends[0]);
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            write(self, item);
        }
        self.out.push(ends[1]);
    }

    fn member(&mut self, name: &str, value: &Datum) {
        match self.is_tagged && name.starts_with('$') {
            true => self.json(&format!("${name}")),
            false => self.json(name),
        }
        self.out.push(b':');
        self.datum(value);
    }

    fn tagged(&mut self, tag: &str, write: impl FnOnce(&mut Self)) {
        if !self.is_tagged {
            return write(self);
        }
        for part in ["{\"$", tag, "\":"] {
            self.out.extend_from_slice(part.as_bytes());
        }
        write(self);
        self.out.push(b'}');
    }

    /// For a value whose text needs no escapes.
    fn text(&mut self, tag: &str, value: impl Display) {
        self.tagged(tag, |to| drop(write!(to.out, "\"{value}\"")));
    }

    fn datum(&mut self, datum: &Datum) {
        match datum {
            Datum::Scalar(value) => self.scalar(value),
            Datum::Int96(time) => self.text("int96", time),
            Datum::List(elements) => self.list(b"[]", elements, Self::datum),
            Datum::Struct(members) => {
                let members = members.names.iter().zip(&members.values);
                self.list(b"{}", members, |to, (name, value)| to.member(name, value));
            }
            Datum::Map(entries) if self.is_tagged => self.tagged("map", |to| {
                let entry = |to: &mut Self, (key, value): &(_, _)| {
                    to.list(b"[]", [key, value], Self::datum)
                };
                to.list(b"[]", entries, entry);
            }),
            Datum::Map(entries) => self.list(b"{}", entries, |to, (key, value)| {
                let name = match key {
                    Datum::Scalar(key) => Ok(key.to_string()),
                    Datum::Int96(key) => Ok(key.to_string()),
                    nested => plain(nested),
                };
                match name {
                    Ok(name) => to.member(&name, value),
                    Err(unfit) => to.fault = Some(unfit.to_string()),
                }
            }),
            Datum::Invalid(reason) => {
                self.tagged("invalid", |to| to.json(reason));
                self.fault = Some(reason.clone());
            }
        }
    }

    fn scalar(&mut self, value: &Value) {
        match value {
            Value::Float(float) if !float.is_finite() => {
                self.text("float", float);
                self.fault = Some(format!("JSON has no number for `{float}`"));
            }
            Value::Decimal(text) | Value::Json(text) if !self.is_tagged => {
                self.out.extend_from_slice(text.as_bytes());
            }
            Value::Bytes(_) if !self.is_tagged => self.json(&value.to_string()),
            Value::Bytes(bytes) => self.text("bytes", hex(bytes)),
            Value::Json(text) => self.tagged("json", |to| to.json(text)),
            Value::Decimal(text) => self.text("decimal", text),
            Value::Date(date) => self.text("date", date),
            Value::Time(time) => self.text("time", time),
            Value::DateTime(time) => self.text("datetime", time),
            Value::Timestamp(time) => self.text("timestamp", time),
            Value::Uuid(text) => self.text("uuid", text),
            _ => self.json(value),
        }
    }
}

/// JSON with exact numbers, in which times, UUIDs and bytes are their text.
pub(super) fn plain(datum: &Datum) -> Result<String, Unfit> {
    let mut writer = Writer::new(false);
    writer.datum(datum);
    match writer.fault {
        Some(fault) => Err(Unfit::Value(fault)),
        None => String::from_utf8(writer.out).map_err(|error| Unfit::Value(error.to_string())),
    }
}

/// One line, from which [`parse_record`] makes the same columns.
pub(in crate::parquet) fn record<'a>(
    columns: impl Iterator<Item = (&'a String, Datum)>,
) -> Vec<u8> {
    let mut writer = Writer::new(true);
    writer.list(b"{}", columns, |to, (name, value)| to.member(name, &value));
    writer.out
}

/// Bytes that stay the same when a value is written again in a wider type, as `1`, `1.0` and `1.00` are.
pub(in crate::parquet) fn comparable(mut datum: Datum) -> Vec<u8> {
    narrow(&mut datum);
    match datum {
        Datum::Scalar(Value::Text(text)) => text.into(),
        Datum::Scalar(Value::Decimal(text)) if text.contains('.') => {
            text.trim_end_matches('0').trim_end_matches('.').into()
        }
        Datum::Scalar(Value::Date(date)) => format!("{date}T00:00:00").into(),
        Datum::Scalar(Value::Timestamp(time)) => time.to_string().trim_end_matches('Z').into(),
        Datum::Scalar(value) => value.to_string().into(),
        Datum::Int96(time) => time.to_string().into(),
        nested => {
            let mut writer = Writer::new(false);
            writer.datum(&nested);
            writer.out
        }
    }
}

/// Gives each float that may have been cast from one of 32 bits the value that it had as such.
fn narrow(datum: &mut Datum) {
    match datum {
        Datum::Scalar(Value::Float(float)) if f64::from(*float as f32) == *float => {
            *float = widen(*float as f32);
        }
        Datum::List(values) => values.iter_mut().for_each(narrow),
        Datum::Struct(members) => members.values.iter_mut().for_each(narrow),
        Datum::Map(entries) => {
            (entries.iter_mut().flat_map(|(key, it)| [key, it])).for_each(narrow)
        }
        _ => {}
    }
}

pub(super) fn parse_record(bytes: &[u8]) -> Result<Members, Unfit> {
    let json = serde_json::from_slice(bytes).map_err(malformed)?;
    match read(json, true, 0)? {
        Datum::Struct(members) => Ok(*members),
        _ => Err(Unfit::Type(
            "an object with a member for each column".into(),
        )),
    }
}

/// What the text of a JSON column holds.
pub(super) fn parse_plain(text: &str) -> Result<Datum, Unfit> {
    read(serde_json::from_str(text).map_err(malformed)?, false, 0)
}

fn malformed(error: serde_json::Error) -> Unfit {
    Unfit::Value(format!("it is no JSON: {error}"))
}

/// Takes JSON apart a level at a time, since only its text has a number's digits.
fn read(json: &RawValue, is_tagged: bool, depth: usize) -> Result<Datum, Unfit> {
    if depth > MAX_DEPTH {
        return Err(Unfit::Value(format!(
            "its JSON is over {MAX_DEPTH} levels deep"
        )));
    }
    let (text, inner) = (json.get(), |json| read(json, is_tagged, depth + 1));
    Ok(match text.as_bytes() {
        [b'[', ..] => {
            let elements: Vec<_> = serde_json::from_str(text).map_err(malformed)?;
            Datum::List(Result::from_iter(elements.into_iter().map(inner))?)
        }
        [b'{', ..] => {
            let members = serde_json::Deserializer::from_str(text).deserialize_map(RawMembers);
            let (mut names, values): (Vec<_>, Vec<_>) = members.map_err(malformed)?;
            let values: Vec<_> = Result::from_iter(values.into_iter().map(inner))?;
            for name in names
                .iter_mut()
                .filter(|name| is_tagged && name.starts_with('$'))
            {
                name.remove(0);
                if !name.starts_with('$') {
                    let value = <[Datum; 1]>::try_from(values).ok();
                    let unknown = || Unfit::Value(format!("`{text}` is no `${name}`"));
                    return value.and_then(|[it]| untag(name, it)).ok_or_else(unknown);
                }
            }
            Datum::of_members(names.into(), values)
        }
        [b'-' | b'0'..=b'9', ..] => Datum::Scalar(number(text)),
        _ => Datum::Scalar(serde_json::from_str(text).map_err(malformed)?),
    })
}

fn number(text: &str) -> Value {
    if let Ok(integer) = text.parse() {
        return Value::Integer(integer);
    }
    let exact = Value::Decimal(text.to_owned());
    let is_float = text.contains(['.', 'e', 'E']) && ColumnType::Decimal.holds(&exact);
    // Writers differ in the last of a float's 17 digits, where two are as near.
    let is_ours = |float: &f64| serde_json::to_string(float).is_ok_and(|ours| ours == text);
    let float = text.parse().ok().filter(|float| is_float || is_ours(float));
    float.map_or(exact, Value::Float)
}

fn untag(tag: &str, content: Datum) -> Option<Datum> {
    let text = match content {
        Datum::Scalar(Value::Text(text)) => text,
        Datum::List(entries) if tag == "map" => {
            let pair = |entry| match entry {
                Datum::List(pair) => <[Datum; 2]>::try_from(pair).ok().map(Into::into),
                _ => None,
            };
            return Option::from_iter(entries.into_iter().map(pair)).map(Datum::Map);
        }
        _ => return None,
    };
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let json = serde_json::from_str::<&RawValue>(&text).map(RawValue::get);
    let is_number = json.as_ref().is_ok_and(|it| *it == text) && text.parse::<f64>().is_ok();
    Some(Datum::Scalar(match tag {
        "invalid" => return Some(Datum::Invalid(text)),
        "int96" => return text.parse().ok().map(Datum::Int96),
        "float" => Value::Float(text.parse().ok()?),
        "decimal" if is_number => Value::Decimal(text),
        "json" if json.is_ok() => Value::Json(text),
        "bytes" if text.len() % 2 == 0 => {
            Value::Bytes(Option::from_iter(text.as_bytes().chunks(2).map(byte))?)
        }
        "date" if !text.contains(':') => Value::Date(text.parse().ok()?),
        "time" => Value::Time(text.parse().ok()?),
        "datetime" => Value::DateTime(text.parse().ok()?),
        "timestamp" => Value::Timestamp(text.parse().ok()?),
        "uuid" => Value::Uuid(text),
        _ => return None,
    }))
}

/// Gives an object's names and values, in its order.
struct RawMembers;

impl<'de> Visitor<'de> for RawMembers {
    type Value = (Vec<String>, Vec<&'de RawValue>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry::<String, &RawValue>().transpose()).collect()
    }
}
