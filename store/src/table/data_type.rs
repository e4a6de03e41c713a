//! What a column holds, in terms that both databases share.

/// What the values of a column are. Each means what the engine's column type of that name does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum DataType {
    Bool,
    Integer,
    Decimal,
    BigDecimal,
    Float,
    Date,
    Time,
    DateTime,
    Timestamp,
    Uuid,
    Bytes,
    Json,
    Text,
}

#[cfg(feature = "sqlite")]
impl DataType {
    /// The type that we declare on SQLite. One with `TEXT` in its name makes no number of its text, and
    /// only `INTEGER` would make a key the row's id.
    pub(crate) fn on_sqlite(self) -> &'static str {
        match self {
            Self::Bool => "BOOLEAN",
            Self::Integer => "BIGINT",
            Self::Decimal => "DECIMAL",
            Self::BigDecimal => "DECIMAL_TEXT",
            Self::Float => "REAL",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::DateTime => "DATETIME",
            Self::Timestamp => "TIMESTAMPTZ",
            Self::Uuid => "UUID",
            Self::Bytes => "BLOB",
            Self::Json => "JSON_TEXT",
            Self::Text => "TEXT",
        }
    }

    /// What is meant by a type that is declared on SQLite, unless the column takes anything.
    pub(crate) fn of_sqlite(declared: &str) -> Option<Self> {
        let name = declared.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        Some(match name.split([' ', '(']).next().unwrap_or_default() {
            "" | "ANY" => return None,
            "DECIMAL_TEXT" => Self::BigDecimal,
            _ if has(&["JSON"]) => Self::Json,
            _ if has(&["BLOB", "BYTEA", "BINARY"]) => Self::Bytes,
            "BOOL" | "BOOLEAN" => Self::Bool,
            "INT" | "INTEGER" | "TINYINT" | "SMALLINT" | "MEDIUMINT" | "BIGINT" | "UNSIGNED"
            | "INT2" | "INT4" | "INT8" => Self::Integer,
            "DEC" | "DECIMAL" | "NUMERIC" | "NUMBER" => Self::Decimal,
            "REAL" | "FLOAT" | "FLOAT4" | "FLOAT8" | "DOUBLE" => Self::Float,
            "DATE" => Self::Date,
            "TIME" if !has(&["WITH TIME ZONE"]) => Self::Time,
            "TIMESTAMPTZ" => Self::Timestamp,
            "TIMESTAMP" if has(&["WITH TIME ZONE"]) => Self::Timestamp,
            "DATETIME" | "TIMESTAMP" => Self::DateTime,
            "UUID" => Self::Uuid,
            _ => Self::Text,
        })
    }
}
