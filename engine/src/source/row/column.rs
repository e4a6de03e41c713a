//! A column of untyped rows.

use super::{ColumnType, Value};

/// A column that a [`Row`](super::Row) may have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Column {
    /// Its name, and then its aliases.
    pub(crate) names: Vec<String>,
    pub(crate) column_type: ColumnType,
    pub(crate) is_required: bool,
    pub(crate) is_guessed: bool,
    /// Whether it is one of SQLite's that has no type, and so keeps numbers beside text.
    pub(crate) is_typeless: bool,
    /// Below zero if it rounds to tens, hundreds and so on.
    pub(crate) decimals: Option<i32>,
    /// Its type in the PostgreSQL table that it was read from, if every such database has that type.
    pub(crate) declared: Option<String>,
}

impl Column {
    /// A column that an input may lack. Its rows then lack it too, so a table gives it its default.
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self {
            names: vec![name.into()],
            column_type,
            is_required: false,
            is_guessed: false,
            is_typeless: false,
            decimals: None,
            declared: None,
        }
    }

    /// Adds another name that the input may have for it.
    pub fn alias(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// Gives it another name in the rows. The one that it had becomes an alias.
    pub fn rename(mut self, name: impl Into<String>) -> Self {
        self.names.insert(0, name.into());
        self
    }

    /// Refuses an input that lacks it.
    pub fn required(mut self) -> Self {
        self.is_required = true;
        self
    }

    /// Says that its type is only a guess, as one that was [inferred](crate::source::Tabular::infer) is.
    /// A value that the type does not [hold](ColumnType::holds), such as `1.5` or `007` among integers, is
    /// then given with a type of its own, so that the column can be [widened](Self::widen).
    ///
    /// In CSV and JSON that type is text unless a wider type holds both, except that a `DateTime` gives
    /// way to a timestamp and to a number.
    pub fn guessed(mut self) -> Self {
        self.is_guessed = true;
        self
    }

    /// Says how many digits after the point it keeps, of a number or of a time's seconds.
    pub fn with_decimals(mut self, decimals: u32) -> Self {
        self.decimals = Some(decimals.try_into().unwrap_or(i32::MAX));
        self
    }

    /// Its name in the rows.
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// Its type.
    #[inline]
    pub fn column_type(&self) -> ColumnType {
        self.column_type
    }

    /// Whether its type is only [guessed](Self::guessed).
    #[inline]
    pub fn is_guessed(&self) -> bool {
        self.is_guessed
    }

    /// Whether a reader rejects no text for it.
    pub(crate) fn takes_any_text(&self) -> bool {
        self.is_guessed || matches!(self.column_type, ColumnType::Text | ColumnType::Bytes)
    }

    /// How many digits after the point it keeps, if it has a limit of its own.
    pub fn decimals(&self) -> Option<u32> {
        self.decimals.map(|it| it.max(0).unsigned_abs())
    }

    /// Whether the value has digits that the column does not keep: after its point, or before it in a
    /// type such as `numeric(5,-2)`.
    #[inline]
    pub fn would_round(&self, value: &Value) -> bool {
        (self.decimals).is_some_and(|kept| value.decimals().is_some_and(|it| it > kept))
    }

    /// Makes it [hold](ColumnType::holds) the values of this type too.
    pub fn widen(&mut self, other: ColumnType) {
        self.column_type = self.column_type.widen(other);
        (self.decimals, self.declared) = (None, None);
    }
}
