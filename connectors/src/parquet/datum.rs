//! One value of a file, exactly as the file has it.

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

/// The number that a float's shortest text spells, so that `0.1_f32` is `0.1`.
pub(super) fn widen(float: f32) -> f64 {
    if float.fract() == 0.0 && float.abs() <= 16_777_216.0 {
        return float.into();
    }
    format!("{float:e}").parse().unwrap_or(float.into())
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
