//! Checking that a value reads back as it was written, before it is stored.
//!
//! A type made for parsing an input often does not: its `deserialize_with` turns dollars into cents,
//! and would do so again. Values need not be comparable, so the one that is read back is written once
//! more, and the two encodings are compared.

use std::any::type_name;
use std::fmt::{self, Display};

use braidway_store::count_some_none;
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::json;

/// A way of storing values.
pub(crate) trait Encoding {
    fn append(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), String>;
    fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String>;
}

/// As [`json::encode()`] writes it.
pub(crate) struct Json;

impl Encoding for Json {
    fn append(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), String> {
        let json = json::encode(value).map_err(|error| error.to_string())?;
        match bytes.is_empty() {
            true => *bytes = json.into_bytes(),
            false => bytes.extend(json.as_bytes()),
        }
        Ok(())
    }

    fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
        serde_json::from_slice(bytes).map_err(|error| error.to_string())
    }
}

/// The JSON of a value that reads back from it, or else the problem, worded to follow the value's name.
pub(crate) fn to_json<T: Serialize + DeserializeOwned>(value: &T) -> Result<String, String> {
    let json = json::write(value)?;
    let checked = check::<T, Json>(value, json.as_bytes(), &mut Vec::new());
    checked.map_err(|unfit| format!("cannot be stored: {unfit}"))?;
    Ok(json)
}

/// Fails, with the remedy, unless `bytes` give `value`, from which they were made. `again` is only room
/// to work in.
pub(crate) fn check<T: Serialize + DeserializeOwned, E: Encoding>(
    value: &T,
    bytes: &[u8],
    again: &mut Vec<u8>,
) -> Result<(), String> {
    again.clear();
    let copy = E::read::<T>(bytes).and_then(|copy| E::append(&copy, again).map(|()| copy));
    let copy =
        copy.map_err(|error| unfit::<T>(format_args!("cannot read what it writes ({error})")))?;
    let is_alike = || E::read::<Digest>(bytes).is_ok_and(|first| E::read(again) == Ok(first));
    if bytes != again.as_slice() && !is_alike() {
        return Err(unfit::<T>("reads back another value than it writes"));
    }
    match count_some_none(value) {
        written if written > 0 && count_some_none(&copy) < written => Err(format!(
            "`{}` has a `Some(None)` or a `Some(())`, which is written as `None` is; use an enum \
             with a variant for each case",
            type_name::<T>()
        )),
        _ => Ok(()),
    }
}

#[cold]
fn unfit<T>(problem: impl Display) -> String {
    format!(
        "`{}` {problem}; make its `Deserialize` undo its `Serialize`, or map it to a type that \
         only derives both",
        type_name::<T>()
    )
}

/// A hash of any value that leaves out the order within its maps and sequences, since that of a hash
/// map or set differs from copy to copy.
#[derive(PartialEq)]
struct Digest(u64);

impl Digest {
    fn of<E>(kind: u64, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(xxh3_64_with_seed(bytes, kind)))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(Self(0))
    }
}

impl<'de> Visitor<'de> for Digest {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Self::of(0, &[])
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Self::of(1, &[value.into()])
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Self::of(2, &value.to_le_bytes())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Self::of(3, &value.to_le_bytes())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Self::of(4, &value.to_le_bytes())
    }

    fn visit_str<E>(self, value: &str) -> Result<Self, E> {
        Self::of(5, value.as_bytes())
    }

    fn visit_bytes<E>(self, value: &[u8]) -> Result<Self, E> {
        Self::of(6, value)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        while let Some(Self(element)) = elements.next_element()? {
            self.0 = self.0.wrapping_add(element);
        }
        Self::of(7, &self.0.to_le_bytes())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let null = Self(0).visit_unit()?;
        while let Some((Self(key), value)) = entries.next_entry::<_, Self>()? {
            // A field that is written as null may well be left out the next time.
            if value != null {
                self.0 = (self.0).wrapping_add(xxh3_64_with_seed(&value.0.to_le_bytes(), key));
            }
        }
        Self::of(8, &self.0.to_le_bytes())
    }
}
