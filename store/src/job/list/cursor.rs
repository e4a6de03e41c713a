//! The orders of a list of jobs, and cursors into it, in the form that River's clients exchange.

use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::JobRow;
use crate::json::to_json;

/// The first instant of the year 1, which a cursor holds in place of no time.
const NO_TIME: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// What a list of jobs is sorted by. Ties go by id, and a job without the time sorts as the latest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The id, which grows with each insert.
    #[default]
    Id,
    /// The earliest time of the next attempt.
    ScheduledAt,
    /// When the job reached a final state. The filter must be of final states only.
    FinalizedAt,
    /// The time that suits the filter's first state: `attempted_at` for running, `finalized_at` for
    /// a final state, and otherwise `scheduled_at`.
    Time,
}

/// The position of a job in a list, after which the next page starts.
///
/// Its text is safe in a URL's query once `=` is escaped or removed, and River's clients read and
/// write the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor(Members);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Members {
    id: i64,
    kind: String,
    queue: String,
    sort_field: Order,
    time: Timestamp,
}

/// Text that is not a [`Cursor`].
#[derive(Debug, thiserror::Error)]
#[error("this is not a list cursor ({0}); pass one that a page gave, unchanged")]
pub struct CursorError(String);

impl Cursor {
    pub(super) fn new(job: &JobRow, order: Order, time: Option<Timestamp>) -> Self {
        Self(Members {
            id: job.id.0,
            kind: job.kind.clone(),
            queue: job.queue.clone(),
            sort_field: order,
            time: time.unwrap_or(NO_TIME),
        })
    }

    /// The order of the list that it belongs to.
    pub fn order(&self) -> Order {
        self.0.sort_field
    }

    pub(super) fn id(&self) -> i64 {
        self.0.id
    }

    /// Its time, in a column that may or may not hold nulls.
    pub(super) fn time(&self, nullable: bool) -> Option<Timestamp> {
        Some(self.0.time).filter(|&time| !nullable || time != NO_TIME)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE.encode(to_json(&self.0)))
    }
}

impl FromStr for Cursor {
    type Err = CursorError;

    /// Reads either base64 alphabet, padded or not.
    fn from_str(text: &str) -> Result<Self, CursorError> {
        let refuse = |cause: &dyn fmt::Display| CursorError(cause.to_string());
        let text = text
            .trim_end_matches('=')
            .replace('+', "-")
            .replace('/', "_");
        let json = URL_SAFE_NO_PAD
            .decode(text)
            .map_err(|cause| refuse(&cause))?;
        let members = serde_json::from_slice(&json).map_err(|cause| refuse(&cause))?;
        Ok(Self(members))
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

    use super::*;

    #[test]
    fn a_cursor_is_read_in_any_base64_and_written_in_one() {
        let json = r#"{"id":7,"kind":"???>>>~~","queue":"q","sort_field":"id","time":"0001-01-01T00:00:00Z"}"#;
        let forms = [URL_SAFE, URL_SAFE_NO_PAD, STANDARD, STANDARD_NO_PAD].map(|b| b.encode(json));
        assert_eq!(std::collections::HashSet::from(forms.clone()).len(), 4);

        for form in &forms {
            let cursor: Cursor = form.parse().unwrap();
            assert_eq!((cursor.id(), cursor.time(true)), (7, None));
            assert_eq!(cursor.to_string(), forms[0]);
        }
        for text in ["", "not base64!", &URL_SAFE.encode("{}")] {
            assert!(text.parse::<Cursor>().is_err(), "{text}");
        }
    }
}
