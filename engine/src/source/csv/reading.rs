//! Values whose spelling depends on the place where a file was saved.
//!
//! A number or a date is tried under both conventions. Most have one reading, and take it. One that
//! has two, as `1,234` and `03/04/2024` do, needs its column's [`Reading`].

use serde::{Deserialize, Serialize};

use super::dates::{DateForm, respell_date};
use super::numbers::respell_number;

/// What a field makes of its cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It is given the text as it was written.
    Text,
    Integer,
    Float,
    /// An exact number, which parses its own text.
    Decimal,
    Date(DateForm),
}

/// The convention of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reading {
    DecimalPoint,
    DecimalComma,
    DayFirst,
    MonthFirst,
}

/// Why a number or a date is not read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unclear {
    #[error("it can be read in two ways; set {0}")]
    Ambiguous(&'static str),
    #[error("the column is read with {0}, and this is written the other way")]
    Contrary(&'static str),
}

impl Reading {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::DecimalPoint => "a decimal point",
            Self::DecimalComma => "a decimal comma",
            Self::DayFirst => "the day first",
            Self::MonthFirst => "the month first",
        }
    }
}

impl Kind {
    pub(super) fn is_date(self) -> bool {
        matches!(self, Self::Date(_))
    }

    pub(super) fn readings(self) -> [Reading; 2] {
        match self {
            Self::Date(_) => [Reading::DayFirst, Reading::MonthFirst],
            _ => [Reading::DecimalPoint, Reading::DecimalComma],
        }
    }

    /// The settings that choose between those.
    pub(super) fn settings(self) -> &'static str {
        match self {
            Self::Date(_) => "`day_first` or `month_first`",
            _ => "`decimal_point` or `decimal_comma`",
        }
    }

    /// `text` as the field would have it written, if it fits this reading.
    fn spelling(self, text: &str, reading: Reading) -> Option<String> {
        match self {
            Self::Text => None,
            Self::Date(form) => respell_date(text.trim(), reading == Reading::DayFirst, form),
            _ => respell_number(text.trim(), reading == Reading::DecimalComma),
        }
    }

    /// That, under each of [`Self::readings`].
    pub(super) fn spellings(self, text: &str) -> [Option<String>; 2] {
        self.readings().map(|reading| self.spelling(text, reading))
    }

    /// That, under the column's reading or else the only one. `None` if it fits neither.
    pub(super) fn respell(
        self,
        text: &str,
        reading: Option<Reading>,
    ) -> Result<Option<String>, Unclear> {
        if let Some(spelling) = reading.and_then(|reading| self.spelling(text, reading)) {
            return Ok(Some(spelling));
        }
        match (self.spellings(text), reading) {
            ([None, None], _) => Ok(None),
            (_, Some(reading)) => Err(Unclear::Contrary(reading.describe())),
            ([Some(one), Some(other)], None) if one != other => {
                Err(Unclear::Ambiguous(self.settings()))
            }
            ([one, other], None) => Ok(one.or(other)),
        }
    }

    /// Whether a field that parses its own text is to have this as it is.
    #[inline]
    pub(super) fn takes_as_written(self, text: &str, reading: Option<Reading>) -> bool {
        match self {
            Self::Text | Self::Integer | Self::Float => true,
            Self::Decimal => reading != Some(Reading::DecimalComma) && text.parse::<f64>().is_ok(),
            Self::Date(form) => form.fits(text),
        }
    }
}
