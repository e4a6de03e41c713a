//! A column's value and a row's key, in forms that JSON keeps exactly.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One column of one row. It is stored in positions and rejects, so its JSON must stay readable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a value of a column")]
#[expect(missing_docs)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Real(f64),
    /// Also whatever has no other form here, such as a decimal, a time or a UUID.
    Text(String),
    /// A float that JSON has no number for.
    NotFinite {
        float: String,
    },
    Json {
        json: String,
    },
    Bytes {
        #[serde(with = "as_hex")]
        hex: Vec<u8>,
    },
}

impl Value {
    pub(super) fn real(value: f64) -> Self {
        let float = match value {
            f64::INFINITY => "Infinity",
            f64::NEG_INFINITY => "-Infinity",
            _ if value.is_nan() => "NaN",
            _ => return Self::Real(value),
        };
        let float = float.to_owned();
        Self::NotFinite { float }
    }

    /// As PostgreSQL reads it.
    pub(super) fn text(&self) -> String {
        match self {
            Self::Null => "NULL".to_owned(),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Real(value) => value.to_string(),
            Self::Text(text) | Self::NotFinite { float: text } | Self::Json { json: text } => {
                text.clone()
            }
            Self::Bytes { hex } => format!("\\x{}", hex::encode(hex)),
        }
    }
}

mod as_hex {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&hex::encode(bytes))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        hex::decode(String::deserialize(from)?).map_err(D::Error::custom)
    }
}

/// A row's values in the columns by which a query is paged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredKey")]
pub struct Key(pub(super) Vec<Value>);

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredKey {
    Columns(Vec<Value>),
    /// As format 1 has it.
    Column(Value),
}

impl From<StoredKey> for Key {
    fn from(stored: StoredKey) -> Self {
        match stored {
            StoredKey::Columns(values) => Self(values),
            StoredKey::Column(value) => Self(vec![value]),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().map(|value| match value {
            Value::Text(text) => format!("{text:?}"),
            other => other.text(),
        });
        f.write_str(&Vec::from_iter(shown).join(", "))
    }
}
