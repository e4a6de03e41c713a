//! A value for one column.

use std::ops::BitOr;

use crate::dialect::Vendor;

/// A value for one column.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cell<'a> {
    /// The row leaves the column out. No statement stores this, and to a lookup it is null.
    Absent,
    Null,
    Bool(bool),
    Integer(i64),
    /// The digits of an integer outside the range of `i64`.
    WideInteger(&'a str),
    Real(f64),
    Text(&'a str, Form),
    Bytes(&'a [u8]),
}

/// What a cell's text was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// A string, which its column reads as its own type. For a JSON column it is JSON text.
    Plain,
    /// A string that is itself a JSON value: one of `serde_json`'s, or the name of a variant.
    JsonString,
    /// Any other JSON value, as JSON.
    Json,
    /// A sequence of `u8`, as JSON.
    JsonBytes,
    /// The default of its column, as the database gave it.
    Default,
}

/// A set of kinds of cell.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Kinds(u8);

impl Kinds {
    pub(crate) const NULL: Self = Self(1);

    pub(crate) const BOOL: Self = Self(2);

    pub(crate) const REAL: Self = Self(4);

    /// Plain text, other than the next.
    pub(crate) const TEXT: Self = Self(8);

    /// Plain text in the shape of `2013-01-31T05:00:00Z`, which is no number and needs no locale.
    pub(crate) const INSTANT: Self = Self(32);

    /// Text of any other form.
    pub(crate) const JSON: Self = Self(16);

    pub(crate) const ABSENT: Self = Self(64);

    pub(crate) const BYTES: Self = Self(128);

    #[inline(always)]
    pub(super) fn of(cell: Cell<'_>) -> Self {
        match cell {
            Cell::Absent => Self::ABSENT,
            Cell::Null => Self::NULL,
            Cell::Bool(_) => Self::BOOL,
            Cell::Real(_) => Self::REAL,
            Cell::Text(text, Form::Plain) if is_instant(text) => Self::INSTANT,
            Cell::Text(_, Form::Plain) => Self::TEXT,
            Cell::Text(..) => Self::JSON,
            Cell::Bytes(_) => Self::BYTES,
            Cell::Integer(_) | Cell::WideInteger(_) => Self(0),
        }
    }

    pub(super) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Kinds {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[inline(always)]
fn is_instant(text: &str) -> bool {
    let (year, rest) = text.as_bytes().split_at_checked(4).unwrap_or_default();
    matches!(rest, [b'-', _, _, b'-', _, _, b'T', .., b'Z']) && year.iter().all(u8::is_ascii_digit)
}

impl Cell<'_> {
    #[inline]
    pub(super) fn is_absent(self) -> bool {
        matches!(self, Self::Absent)
    }

    /// Fails if the database cannot store it faithfully.
    #[inline(always)]
    pub(super) fn check(self, vendor: Vendor) -> Result<(), String> {
        let has_nul = |text: &str| text.bytes().fold(false, |nul, byte| nul | (byte == 0));
        match (self, vendor) {
            (Self::Text(text, _), Vendor::Postgres) if has_nul(text) => {
                Err("PostgreSQL cannot store text that contains a NUL".into())
            }
            (Self::WideInteger(digits), Vendor::Sqlite) => Err(format!(
                "SQLite would round {digits}, which is beyond 64 signed bits"
            )),
            (Self::Real(value), Vendor::Sqlite) if value.is_nan() => {
                Err("SQLite would store NaN as null".into())
            }
            _ => Ok(()),
        }
    }
}
