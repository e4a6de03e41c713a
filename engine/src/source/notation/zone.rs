//! The time zone of times that are written with no offset.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::exact::moment;
use super::reading::Reading;
use crate::source::row::Value;

/// A zone as the user has named it. A setter cannot fail, so it keeps the fault of a wrong name.
#[derive(Clone, Debug)]
pub(in crate::source) struct Zone(Result<TimeZone, ZoneError>);

#[derive(Clone, Debug, thiserror::Error)]
pub(in crate::source) enum ZoneError {
    #[error(
        "{0:?} is no known time zone; set `time_zone` to a name such as `Europe/Paris` or `UTC`, and \
         check that `tzdata` is installed"
    )]
    Unknown(String),
    #[error("the time zone skips that time, as its clocks go forward; correct the time")]
    Skipped,
    #[error("the time zone has that time twice, as its clocks go back; add its offset")]
    Repeated,
}

impl Zone {
    pub(in crate::source) fn named(name: &str) -> Self {
        Self(TimeZone::get(name).map_err(|_| ZoneError::Unknown(name.to_owned())))
    }

    pub(in crate::source) fn rules(&self) -> Result<&TimeZone, ZoneError> {
        self.0.as_ref().map_err(ZoneError::clone)
    }

    /// The instant of a time that has no offset, or of a date's midnight. None for any other text.
    pub(in crate::source) fn read(
        &self,
        text: &str,
        reading: Option<Reading>,
    ) -> Result<Option<Timestamp>, ZoneError> {
        let time = match moment(text.trim(), reading) {
            Ok(Some(Value::Date(day))) => day.into(),
            Ok(Some(Value::DateTime(time))) => time,
            _ => return Ok(None),
        };
        match self.rules()?.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(offset.to_timestamp(time).ok()),
            AmbiguousOffset::Gap { .. } => Err(ZoneError::Skipped),
            AmbiguousOffset::Fold { .. } => Err(ZoneError::Repeated),
        }
    }
}
