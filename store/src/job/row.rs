//! A row of `river_job`, and the values stored in it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::json::from_stored_json;
use crate::{JobId, diagnostic};

/// How long before its time a job is made available, so that a claim finds it when it is due.
pub const SCHEDULE_AHEAD: Duration = Duration::from_secs(5);

/// The longest delay that every client of the schema can represent, about 292 years.
pub const MAX_DELAY: Duration = Duration::from_nanos(i64::MAX as u64);

/// The key in a throttled job's metadata that tells it from other pending jobs.
pub(crate) const THROTTLED_MARK: &str = "braidway:held";

/// The states in which a job waits only for its time and a worker.
pub(crate) const WAITING: [JobState; 3] = [
    JobState::Available,
    JobState::Retryable,
    JobState::Scheduled,
];

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobState {
    /// May be claimed once its scheduled time has come.
    Available,
    /// Final: called off.
    Cancelled,
    /// Final: an attempt succeeded.
    Completed,
    /// Final: failed, and will not be tried again.
    Discarded,
    /// Kept from running until something releases it.
    Pending,
    /// Failed, and waits for its next attempt.
    Retryable,
    /// Claimed by an engine.
    Running,
    /// Waits for its scheduled time.
    Scheduled,
}

impl JobState {
    /// Every state.
    pub const ALL: [Self; 8] = [
        Self::Available,
        Self::Cancelled,
        Self::Completed,
        Self::Discarded,
        Self::Pending,
        Self::Retryable,
        Self::Running,
        Self::Scheduled,
    ];

    /// The label that the database stores.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Available => "available",
            Self::Cancelled => "cancelled",
            Self::Completed => "completed",
            Self::Discarded => "discarded",
            Self::Pending => "pending",
            Self::Retryable => "retryable",
            Self::Running => "running",
            Self::Scheduled => "scheduled",
        }
    }

    /// Whether a job in this state is done with: cancelled, completed or discarded.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Cancelled | Self::Completed | Self::Discarded)
    }

    pub(crate) fn from_label(label: &str) -> Result<Self, sqlx::Error> {
        let known = Self::ALL.into_iter().find(|state| state.as_str() == label);
        known.ok_or_else(|| sqlx::Error::Decode(format!("unknown job state `{label}`").into()))
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A set of [`JobState`]s.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct JobStates(pub(crate) u8);

impl JobStates {
    /// Whether it has `state`.
    pub fn contains(self, state: JobState) -> bool {
        self.0 & 1 << state as u8 != 0
    }

    /// Whether it has no state.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The stored form: one bit for each of [`JobState::ALL`], from the lowest.
    pub fn bits(self) -> u8 {
        self.0
    }
}

impl FromIterator<JobState> for JobStates {
    fn from_iter<I: IntoIterator<Item = JobState>>(states: I) -> Self {
        let bits = states.into_iter().map(|state| 1 << state as u8);
        Self(bits.fold(0, |all, bit| all | bit))
    }
}

impl fmt::Debug for JobStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let states = JobState::ALL.iter().filter(|&&state| self.contains(state));
        f.debug_set().entries(states).finish()
    }
}

/// A job as it was stored when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobRow {
    /// The job's id.
    pub id: JobId,
    /// The name that selects its worker.
    pub kind: String,
    /// The queue that it waits in.
    pub queue: String,
    /// Where it is in its life.
    pub state: JobState,
    /// Its arguments, as JSON.
    pub args: String,
    /// A JSON object of facts about it.
    pub metadata: String,
    /// Labels for finding it.
    pub tags: Vec<String>,
    /// From 1, which is claimed first, to 4.
    pub priority: u8,
    /// The number of its latest attempt; 0 before the first.
    pub attempt: u16,
    /// The attempt after which a failure discards it.
    pub max_attempts: u16,
    /// The ids of the engines that claimed it, oldest first.
    pub attempted_by: Vec<String>,
    /// Its failures, oldest first.
    pub errors: Vec<AttemptError>,
    /// When it was inserted.
    pub created_at: Timestamp,
    /// The earliest time of its next attempt.
    pub scheduled_at: Timestamp,
    /// When its latest attempt was claimed.
    pub attempted_at: Option<Timestamp>,
    /// When it reached a final state.
    pub finalized_at: Option<Timestamp>,
    /// The hash that it shares with its duplicates, if it is unique.
    pub unique_key: Option<Vec<u8>>,
    /// The states in which it keeps its duplicates out.
    pub unique_states: JobStates,
    pub(crate) address: Address,
}

impl JobRow {
    /// Whether a failure of its latest attempt discards it.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt >= self.max_attempts
    }
}

/// Where PostgreSQL kept a row when it was claimed, which is the quickest way back to it. It is a
/// hint, and no part of the job, so all are equal.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub(crate) struct Address(
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))] pub(crate) Option<[u8; 6]>,
);

impl PartialEq for Address {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The record of one failed attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AttemptError {
    /// When the attempt started.
    pub at: Timestamp,
    /// The attempt's number.
    pub attempt: u16,
    /// What went wrong, cut to 16 KiB.
    pub error: String,
    /// A stack trace, if the client that failed recorded one.
    pub trace: String,
}

impl AttemptError {
    /// The failure of `job`'s current attempt, with `error` made fit to store.
    pub fn new(job: &JobRow, error: &str) -> Self {
        Self {
            at: job.attempted_at.unwrap_or_default(),
            attempt: job.attempt,
            error: diagnostic::abridge(error),
            trace: String::new(),
        }
    }

    /// Adds the stack trace of a panic, made fit to store.
    pub fn with_trace(self, trace: &str) -> Self {
        let trace = diagnostic::abridge(trace);
        Self { trace, ..self }
    }

    /// Reads a stored JSON array. Other clients write it too, so whatever is missing or ill-typed
    /// becomes a zero value, and a bare string is the message.
    pub(crate) fn from_stored(array: Option<&str>) -> Vec<Self> {
        let entries: Vec<Value> = from_stored_json(array);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let read = |entry: &Value| Self {
            at: text(&entry["at"]).parse().unwrap_or_default(),
            attempt: saturate(entry["attempt"].as_i64().unwrap_or_default()),
            error: text(entry.get("error").unwrap_or(entry)),
            trace: text(&entry["trace"]),
        };
        entries.iter().map(read).collect()
    }
}

/// Reads a count that no constraint keeps in range.
pub(crate) fn saturate(stored: i64) -> u16 {
    stored.clamp(0, u16::MAX.into()) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_written_by_other_clients_are_read_leniently() {
        let stored =
            r#"["boom", {"at": "2026-01-02T03:04:05+01:00", "attempt": "x", "error": "late"}, 7]"#;
        let errors = AttemptError::from_stored(Some(stored));

        let read: Vec<_> = errors.iter().map(|e| (&*e.error, e.attempt)).collect();
        assert_eq!(read, [("boom", 0), ("late", 0), ("", 0)]);
        assert_eq!(errors[1].at.to_string(), "2026-01-02T02:04:05Z");
    }
}
