//! The sorts of value that a column has had, and the narrowest type for them all.

use std::ops::{BitOr, BitOrAssign};

use crate::source::row::{ColumnType, Value};

/// A set of sorts of value. Sets from parts of an input may be joined in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::source) struct Classes(u16);

impl Classes {
    pub(in crate::source) const NONE: Self = Self(0);
    /// A word that means no value, unless the column is text.
    pub(in crate::source) const NULL: Self = Self(1);
    pub(in crate::source) const TEXT: Self = Self(1 << 1);
    pub(in crate::source) const JSON: Self = Self(1 << 2);
    pub(in crate::source) const UUID: Self = Self(1 << 3);
    const BOOL: Self = Self(1 << 4);
    const TIME: Self = Self(1 << 5);
    const TIMESTAMP: Self = Self(1 << 6);
    const DATE: Self = Self(1 << 7);
    const DATE_TIME: Self = Self(1 << 8);
    /// Digits in groups, as in `555 123 456` or `192.168.100.200`. They are a number only among others.
    pub(in crate::source) const GROUPS: Self = Self(1 << 9);
    /// `NaN` or an infinity, which is a number only among others.
    const NON_FINITE: Self = Self(1 << 10);
    const INTEGER: Self = Self(1 << 11);
    /// An integer that a float may not hold.
    const WIDE: Self = Self(1 << 12);
    /// An integer beyond 64 bits, which is an identifier unless it is among fractions.
    const LONG: Self = Self(1 << 13);
    const DECIMAL: Self = Self(1 << 14);
    pub(in crate::source) const BIG: Self = Self(1 << 15);

    const DAYS: Self = Self(Self::DATE.0 | Self::DATE_TIME.0);
    const NUMBERS: Self = Self(!0 << 9);

    #[inline]
    pub(in crate::source) fn of_integer(number: i64) -> Self {
        match number.unsigned_abs() < 10_u64.pow(15) {
            true => Self::INTEGER,
            false => Self::WIDE,
        }
    }

    pub(in crate::source) fn of(value: &Value) -> Self {
        let is_whole = |text: &str| text.bytes().all(|it| it.is_ascii_digit() || it == b'-');
        match value {
            Value::Integer(number) => Self::of_integer(*number),
            Value::Decimal(text) if is_whole(text) => Self::LONG,
            Value::Decimal(text) if text.ends_with(char::is_alphabetic) => Self::NON_FINITE,
            _ => match value.column_type() {
                None => Self::NONE,
                Some(ColumnType::Bool) => Self::BOOL,
                Some(ColumnType::Decimal) => Self::DECIMAL,
                Some(ColumnType::BigDecimal) => Self::BIG,
                Some(ColumnType::Date) => Self::DATE,
                Some(ColumnType::Time) => Self::TIME,
                Some(ColumnType::DateTime) => Self::DATE_TIME,
                Some(ColumnType::Timestamp) => Self::TIMESTAMP,
                Some(_) => Self::TEXT,
            },
        }
    }

    /// The same, where digits are known to be a number however many they are.
    pub(in crate::source) fn as_number(self) -> Self {
        if self == Self::LONG { Self::BIG } else { self }
    }

    #[inline]
    fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    #[inline]
    fn is_within(self, all: Self) -> bool {
        self.0 & !(all | Self::NULL).0 == 0
    }

    pub(in crate::source) fn is_number(self) -> bool {
        self.has(Self::NUMBERS) && self.is_within(Self::NUMBERS)
    }

    pub(in crate::source) fn is_date(self) -> bool {
        self.has(Self::DAYS | Self::TIMESTAMP) && !self.is_text()
    }

    /// Whether no further scalar could make it anything but text.
    #[inline]
    pub(in crate::source) fn is_text(self) -> bool {
        let families = [
            Self::NUMBERS,
            Self::DAYS,
            Self::TIMESTAMP,
            Self::TIME,
            Self::BOOL,
            Self::UUID,
        ];
        !families.into_iter().any(|family| self.is_within(family))
    }

    pub(in crate::source) fn column_type(self) -> ColumnType {
        let has_fraction = self.has(Self::DECIMAL | Self::BIG);
        let types = [
            (self.has(Self::JSON), ColumnType::Json),
            (self.is_text(), ColumnType::Text),
            (
                self.is_within(Self::GROUPS | Self::NON_FINITE),
                ColumnType::Text,
            ),
            (self.has(Self::LONG) && !has_fraction, ColumnType::Text),
            (
                self.has(Self::BIG | Self::LONG | Self::NON_FINITE),
                ColumnType::BigDecimal,
            ),
            (self.has(Self::WIDE) && has_fraction, ColumnType::BigDecimal),
            (has_fraction, ColumnType::Decimal),
            (self.has(Self::NUMBERS), ColumnType::Integer),
            (self.has(Self::DATE_TIME), ColumnType::DateTime),
            (self.has(Self::DATE), ColumnType::Date),
            (self.has(Self::TIMESTAMP), ColumnType::Timestamp),
            (self.has(Self::TIME), ColumnType::Time),
            (self.has(Self::BOOL), ColumnType::Bool),
        ];
        let first = types.into_iter().find(|(applies, _)| *applies);
        first.map_or(ColumnType::Uuid, |(_, column_type)| column_type)
    }
}

impl BitOr for Classes {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Classes {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
