//! One value of a file, exactly as the file has it.

use std::io::Cursor;
use std::sync::Arc;

use braidway::source::Value;
use jiff::civil::DateTime;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Datum {
    Scalar(Value),
    /// A timestamp of the old kind, which does not say whether it is in UTC or has no zone.
    Int96(DateTime),
    List(Vec<Datum>),
    Map(Vec<(Datum, Datum)>),
    Struct(Box<Members>),
    /// Why no value can stand for what the file has.
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Members {
    pub(super) names: Arc<[String]>,
    pub(super) values: Vec<Datum>,
}

impl Datum {
    pub(super) const NULL: Self = Self::Scalar(Value::Null);

    pub(super) fn of_members(names: Arc<[String]>, values: Vec<Self>) -> Self {
        Self::Struct(Box::new(Members { names, values }))
    }
}

/// The number that a float's shortest text spells, so that `0.1_f32` is `0.1`. A whole number that could
/// become an integer stays as it is.
#[inline]
pub(super) fn widen(float: f32) -> f64 {
    let whole = float as i64;
    if whole as f32 == float && whole.unsigned_abs() <= 1 << 53 {
        return float.into();
    }
    let mut text = Cursor::new([0; 32]);
    let _ = serde_json::to_writer(&mut text, &float);
    let text = str::from_utf8(&text.get_ref()[..text.position() as usize]);
    (text.ok().and_then(|text| text.parse().ok())).unwrap_or(float.into())
}

pub(super) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    String::from_iter(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])))
}

pub(super) fn uuid(bytes: &[u8; 16]) -> Value {
    let mut text = hex(bytes);
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    Value::Uuid(text)
}
