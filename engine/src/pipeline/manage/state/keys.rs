//! The keys that a reader asks for, spelt as keyed stages store theirs.

use std::ops::{Bound, RangeBounds};

use serde::Serialize;

use crate::pipeline::state::encode_key;

pub(super) struct Keys {
    pub(super) from: Vec<u8>,
    /// The first that is not among them.
    pub(super) to: Option<Vec<u8>>,
}

impl Keys {
    pub(super) const ALL: Self = Self {
        from: Vec::new(),
        to: None,
    };

    pub(super) fn one(key: &(impl Serialize + ?Sized)) -> Result<Self, String> {
        let from = stored(key)?;
        let to = Some(after(&from));
        Ok(Self { from, to })
    }

    pub(super) fn range<K: Serialize>(keys: impl RangeBounds<K>) -> Result<Self, String> {
        Ok(Self {
            from: match keys.start_bound() {
                Bound::Included(key) => stored(key)?,
                Bound::Excluded(key) => after(&stored(key)?),
                Bound::Unbounded => Vec::new(),
            },
            to: match keys.end_bound() {
                Bound::Included(key) => Some(after(&stored(key)?)),
                Bound::Excluded(key) => Some(stored(key)?),
                Bound::Unbounded => None,
            },
        })
    }

    /// The key, if there is only one.
    pub(super) fn only(&self) -> Option<&[u8]> {
        (self.to == Some(after(&self.from))).then_some(&self.from)
    }

    pub(super) fn end_by(&self, key: &[u8]) -> bool {
        self.to.as_deref().is_some_and(|to| to <= key)
    }

    pub(super) fn contain(&self, key: &[u8]) -> bool {
        *self.from <= *key && !self.end_by(key)
    }
}

/// The least bytes that sort after these.
pub(super) fn after(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0]].concat()
}

/// It goes by way of JSON, so that raw JSON stands for the key that it spells.
fn stored(key: &(impl Serialize + ?Sized)) -> Result<Vec<u8>, String> {
    let json = serde_json::to_string(key).map_err(|error| error.to_string());
    (json.and_then(|json| respell(&json))).map_err(|error| format!("cannot be one: {error}"))
}

/// The stored form of the key with this JSON. An object's fields keep their order.
pub(super) fn respell(mut json: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::with_capacity(json.len());
    while let Some(first) = json.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '"' => {
                let mut texts = serde_json::Deserializer::from_str(json).into_iter::<String>();
                let text = texts.next().ok_or("it ends too soon")?;
                encode_key(&text.map_err(|error| error.to_string())?, &mut bytes)?;
                length = texts.byte_offset();
            }
            '-' | '0'..='9' => {
                let is_past = |it: char| !it.is_ascii_digit() && !"+-.eE".contains(it);
                length = json.find(is_past).unwrap_or(json.len());
                let number = &json[..length];
                match (number.parse::<i128>(), number.parse::<u128>()) {
                    (Ok(integer), _) => encode_key(&integer, &mut bytes)?,
                    (_, Ok(integer)) => encode_key(&integer, &mut bytes)?,
                    _ => bytes.extend(number.as_bytes()),
                }
            }
            _ if first.is_whitespace() => {}
            _ => bytes.extend(&json.as_bytes()[..length]),
        }
        json = &json[length..];
    }
    Ok(bytes)
}
