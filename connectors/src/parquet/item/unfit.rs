//! Why a value is not given to a field or a column.

use std::any::type_name;
use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

#[derive(Debug, thiserror::Error)]
pub(in crate::parquet) enum Unfit {
    /// No value of its type fits what is expected.
    #[error("expected {0}")]
    Type(String),
    /// Another value of its type might fit.
    #[error("{0}")]
    Value(String),
    #[error("field `{0}` is missing")]
    Missing(&'static str),
}

/// Whether a visitor is of the crate with this path. Some crates' types would change a value in silence.
#[inline]
pub(super) fn is_from<V>(path: &str) -> bool {
    type_name::<V>().trim_start_matches('<').starts_with(path)
}

impl Unfit {
    pub(super) fn inexact(value: impl Display, wanted: impl Display) -> Self {
        Self::Value(format!("`{value}` is not exactly {wanted}"))
    }

    #[cold]
    pub(super) fn in_column(self, name: &str) -> Self {
        Self::Value(format!("column `{name}`: {self}"))
    }
}

impl de::Error for Unfit {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::Value(message.to_string())
    }

    #[cold]
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::Type(match found {
            Unexpected::Unit => format!("{expected}; make the field an `Option` to allow no value"),
            _ => expected.to_string(),
        })
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }
}
