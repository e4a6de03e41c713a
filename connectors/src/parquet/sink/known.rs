//! The types of other crates that serde sees only as text.

use std::any::type_name;

use serde::de::{Expected, Visitor};

use super::shape::{DEFAULT_SCALE, Leaf, Unit};

/// What a visitor reads, if it is one of the libraries' own. They are known by what they say they
/// expect. Their times can have nanoseconds, so the columns must too.
pub(super) fn leaf_of<'de, V: Visitor<'de>>(visitor: &V) -> Option<Leaf> {
    let library = type_name::<V>().trim_start_matches('<').split("::").next();
    Some(match library? {
        "jiff" | "chrono" | "time" => match &*(visitor as &dyn Expected).to_string() {
            "a date string" | "a formatted date string" => Leaf::Date,
            "a time string" | "a formatted time string" => Leaf::Time(Unit::Nanos),
            "a datetime string" | "a formatted date and time string" => Leaf::DateTime(Unit::Nanos),
            "a timestamp string"
            | "an RFC 3339 formatted date and time string"
            | "an RFC3339-formatted `OffsetDateTime`" => Leaf::Timestamp(Unit::Nanos),
            _ => Leaf::Text,
        },
        "rust_decimal" => Leaf::Decimal(DEFAULT_SCALE),
        "uuid" => Leaf::Uuid,
        _ => return None,
    })
}
