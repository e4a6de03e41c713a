//! Values whose spelling depends on the place where a file was saved.
//!
//! A number or a date is tried under both conventions. Most have one reading, and take it. One that
//! has two, as `1,234` and `03/04/2024` do, needs its column's [`Reading`]. So does any number with a
//! comma: a survey gives a reading to every column that has one, so a column without is read as plain.

use serde::{Deserialize, Serialize};

use super::dates::{DateForm, Written, respell_date};
use super::numbers::respell_number;

/// What a field makes of its cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) enum Kind {
    /// It is given the text as it was written.
    Text,
    Integer,
    Float,
    /// An exact number, which parses its own text.
    Decimal,
    Date(DateForm),
    /// A date that must have an offset.
    Instant(DateForm),
}

/// The convention of one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::source) enum Reading {
    DecimalPoint,
    DecimalComma,
    DayFirst,
    MonthFirst,
    /// Of numbers that were listed as something else, in a file where a point may group thousands.
    #[serde(skip)]
    Unsurveyed,
}

/// The readings that a value fits, of the two that its [`Kind`] has.
pub(in crate::source) enum Fit {
    First,
    Second,
    /// Both, with different results.
    Both,
    /// Neither, or both alike.
    Indifferent,
}

impl Fit {
    fn of<V: PartialEq>(values: [Option<V>; 2]) -> Self {
        match values {
            [Some(_), None] => Self::First,
            [None, Some(_)] => Self::Second,
            [one, other] if one == other => Self::Indifferent,
            _ => Self::Both,
        }
    }
}

/// Why a number or a date is not read.
#[derive(Debug, thiserror::Error)]
pub(in crate::source) enum Unclear {
    #[error("it can be read in two ways; set {0}")]
    Ambiguous(&'static str),
    #[error("the column is read with {0}, and this is written the other way")]
    Contrary(&'static str),
    #[error("the file was listed without proof of how this column marks decimals; set {0}")]
    Unproven(&'static str),
}

impl Reading {
    pub(in crate::source) fn describe(self) -> &'static str {
        match self {
            Self::DecimalPoint => "a decimal point",
            Self::DecimalComma => "a decimal comma",
            Self::DayFirst => "the day first",
            Self::MonthFirst => "the month first",
            Self::Unsurveyed => "no known notation",
        }
    }

    /// Whether a number that parses as it is written may mean something else, or be refused.
    #[inline]
    pub(in crate::source) fn doubts_points(self) -> bool {
        matches!(self, Self::DecimalComma | Self::Unsurveyed)
    }
}

impl Kind {
    pub(super) const DAY_SETTINGS: &str = "`day_first` or `month_first`";

    pub(in crate::source) fn is_date(self) -> bool {
        matches!(self, Self::Date(_) | Self::Instant(_))
    }

    pub(in crate::source) fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Float | Self::Decimal)
    }

    pub(in crate::source) fn readings(self) -> [Reading; 2] {
        match self {
            Self::Date(_) | Self::Instant(_) => [Reading::DayFirst, Reading::MonthFirst],
            _ => [Reading::DecimalPoint, Reading::DecimalComma],
        }
    }

    /// The settings that choose between those.
    pub(in crate::source) fn settings(self) -> &'static str {
        match self {
            Self::Date(_) | Self::Instant(_) => Self::DAY_SETTINGS,
            _ => "`decimal_point` or `decimal_comma`",
        }
    }

    /// `text` as the field would have it written, if it fits this reading.
    fn spelling(self, text: &str, reading: Reading) -> Option<String> {
        match self {
            Self::Text => None,
            Self::Date(form) | Self::Instant(form) => {
                respell_date(text.trim(), reading == Reading::DayFirst, form)
            }
            _ => respell_number(text.trim(), reading == Reading::DecimalComma),
        }
    }

    /// That, under each of [`Self::readings`].
    pub(in crate::source) fn spellings(self, text: &str) -> [Option<String>; 2] {
        self.readings().map(|reading| self.spelling(text, reading))
    }

    /// Which of those there are. A date is not spelt for this, so it allocates nothing.
    pub(in crate::source) fn fit(self, text: &str) -> Fit {
        let month = |day_first| {
            let date = Written::parse(text.trim(), day_first).filter(Written::has_century);
            date.map(|date| date.month)
        };
        match self.is_date() {
            true => Fit::of([true, false].map(month)),
            false => Fit::of(self.spellings(text)),
        }
    }

    /// Its spelling under the column's reading, or else the one that needs none. `None` if it fits neither.
    pub(in crate::source) fn respell(
        self,
        text: &str,
        reading: Option<Reading>,
    ) -> Result<Option<String>, Unclear> {
        if self.is_number() && matches!(reading, None | Some(Reading::Unsurveyed)) {
            return match self.spellings(text) {
                [None, None] => Ok(None),
                [Some(point), comma]
                    if !text.contains(',')
                        && (reading.is_none() || comma.as_ref().is_none_or(|it| *it == point)) =>
                {
                    Ok(Some(point))
                }
                _ => Err(Unclear::Unproven(self.settings())),
            };
        }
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
    pub(in crate::source) fn takes_as_written(self, text: &str, reading: Option<Reading>) -> bool {
        match self {
            Self::Text | Self::Integer | Self::Float => true,
            Self::Decimal => {
                !reading.is_some_and(Reading::doubts_points) && text.parse::<f64>().is_ok()
            }
            Self::Date(form) | Self::Instant(form) => form.fits(text),
        }
    }
}
