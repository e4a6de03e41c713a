//! The name of a PostgreSQL schema, checked and quoted once.

use crate::MigrateError;

/// A notification channel is named after its schema, and PostgreSQL allows it 63 bytes.
const MAX_BYTES: usize = 63 - ".river_leadership".len();

/// The PostgreSQL schema that holds River's tables and Braidway's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    name: String,
    quoted: String,
}

impl Schema {
    /// Takes `name` literally, with its case and punctuation.
    ///
    /// # Errors
    ///
    /// The name must have 1 to 46 bytes and no control characters, and not begin with `pg_`.
    pub fn new(name: impl Into<String>) -> Result<Self, MigrateError> {
        let name = name.into();
        let rule = if name.is_empty() || name.len() > MAX_BYTES {
            "is 1 to 46 bytes long"
        } else if name.contains(char::is_control) {
            "has no control characters"
        } else if name.starts_with("pg_") {
            "does not begin with `pg_`, which PostgreSQL reserves"
        } else {
            let quoted = format!("\"{}\"", name.replace('"', "\"\""));
            return Ok(Self { name, quoted });
        };
        Err(MigrateError::InvalidSchema { name, rule })
    }

    /// The name as it was given, for binding as a value.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name as a quoted identifier, for writing into a statement.
    pub fn quoted(&self) -> &str {
        &self.quoted
    }
}
