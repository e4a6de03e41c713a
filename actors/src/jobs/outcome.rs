//! What the end of an attempt means for its job. These are plain functions of the row.

use std::time::Duration;

use braidway_store::{
    AttemptError, JobId, JobRow, MAX_DELAY, Removal, Settlement, Transition, UNBEGUN,
};
use serde_json::{Map, Value};

const SNOOZES: &str = "snoozes";
/// How many of a job's errors came before its latest suspension, and no longer lengthen its delays.
const FORGIVEN: &str = "braidway:forgiven";
/// The key of a child's metadata that holds the id of the job that started it.
pub const PARENT: &str = "braidway:parent";
pub(crate) const RESCUE_COUNT: &str = "river:rescue_count";

/// The error of a rescued attempt, in the words that River's clients use.
pub(crate) const RESCUED: &str = "Stuck job rescued by JobRescuer";

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The job is done.
    Success,
    /// The job runs again if it has attempts left.
    Failure {
        /// What went wrong.
        error: String,
        /// When to try again. `None`, or a delay too long to store, is n⁴ seconds, give or take a
        /// tenth, at the nth failure.
        retry_after: Option<Duration>,
    },
    /// The job is given up, whatever attempts it has left.
    Discard {
        /// What went wrong.
        error: String,
    },
    /// The job is called off.
    Cancel {
        /// The whole text to record.
        error: String,
    },
    /// The job runs again after this delay, and the attempt does not count.
    Snooze(Duration),
    /// The attempt was asked to end for a reason that is not the job's fault, and does not count.
    Interrupted,
    /// The job runs again when one of its waits can end, and its failures so far are forgiven.
    Suspend,
    /// The job is pending until it is retried, and the attempt does not count.
    Park {
        /// Why it cannot go on.
        error: String,
    },
}

/// All that an attempt leaves to be stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// How it ended.
    pub outcome: Outcome,
    /// Where it panicked, or nothing.
    pub trace: String,
    /// See [`Settlement::metadata`].
    pub metadata: Map<String, Value>,
    /// See [`Settlement::after_completion`].
    pub after_completion: bool,
    /// Whether the job's row is deleted, if the job is completed.
    pub delete_completed: bool,
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            trace: String::new(),
            metadata: Map::new(),
            after_completion: false,
            delete_completed: false,
        }
    }
}

impl Report {
    /// What to write for the attempt for which `job` was claimed.
    pub fn settlement(mut self, job: &JobRow) -> Settlement {
        if let Outcome::Snooze(_) = self.outcome {
            let snoozes = count(&job.metadata, SNOOZES).saturating_add(1);
            self.metadata.insert(SNOOZES.to_owned(), snoozes.into());
        }
        if self.outcome == Outcome::Suspend && !job.errors.is_empty() {
            let errors = job.errors.len().into();
            self.metadata.insert(FORGIVEN.to_owned(), errors);
        }
        let removal = match self.delete_completed {
            false => Removal::Never,
            // A parent adopts a unique job without marking it.
            true if job.unique_key.is_some() || parent(job).is_some() => Removal::AfterCompleting,
            true => Removal::Direct,
        };
        Settlement {
            removal,
            metadata: self.metadata,
            after_completion: self.after_completion,
            ..Settlement::new(job, self.outcome.transition(job, &self.trace))
        }
    }
}

/// A counter in a job's metadata, read as leniently as River reads it.
fn count(metadata: &str, key: &str) -> i64 {
    let metadata: Value = serde_json::from_str(metadata).unwrap_or_default();
    let count = match &metadata[key] {
        Value::Number(count) => count.as_i64().or(count.as_f64().map(|count| count as i64)),
        Value::String(count) => count.parse().ok(),
        Value::Bool(count) => Some((*count).into()),
        _ => None,
    };
    count.unwrap_or(0)
}

/// The job that started `job` as its child. Other jobs are spared the parsing.
pub(crate) fn parent(job: &JobRow) -> Option<JobId> {
    let is_child = job.metadata.contains(PARENT);
    is_child.then(|| JobId(count(&job.metadata, PARENT)))
}

impl Outcome {
    /// A failure with the default delay.
    pub fn failure(error: impl Into<String>) -> Self {
        Self::Failure {
            error: error.into(),
            retry_after: None,
        }
    }

    pub(crate) fn transition(self, job: &JobRow, trace: &str) -> Transition {
        let entry = |error: String| AttemptError::new(job, &error).with_trace(trace);
        match self {
            Self::Snooze(delay) => Transition::Snooze { delay },
            Self::Cancel { error } => Transition::Cancel {
                error: entry(error),
            },
            Self::Success => Transition::Complete,
            Self::Interrupted => Transition::Release,
            Self::Suspend => Transition::Suspend,
            Self::Park { error } => Transition::Park {
                error: entry(error),
            },
            Self::Failure { error, retry_after } if !job.is_last_attempt() => Transition::Retry {
                delay: delay_or_default(job, retry_after),
                error: entry(error),
            },
            Self::Failure { error, .. } | Self::Discard { error } => Transition::Discard {
                error: entry(error),
            },
        }
    }
}

/// How long `job` waits after the failure of its current attempt.
pub(crate) fn delay_or_default(job: &JobRow, chosen: Option<Duration>) -> Duration {
    let default = || {
        let forgiven = usize::try_from(count(&job.metadata, FORGIVEN)).unwrap_or(0);
        let failures = job.errors.len().saturating_sub(forgiven) + 1;
        retry_delay(failures, fastrand::f64())
    };
    chosen
        .filter(|delay| *delay <= MAX_DELAY)
        .unwrap_or_else(default)
}

/// The delay after the nth failure. `chance`, from 0 to 1, picks the jitter.
fn retry_delay(failures: usize, chance: f64) -> Duration {
    let seconds = (failures as f64).powi(4);
    if seconds >= MAX_DELAY.as_secs_f64() {
        return MAX_DELAY;
    }
    Duration::from_secs_f64(seconds * (0.9 + 0.2 * chance)).min(MAX_DELAY)
}

/// Ends an attempt whose process died. It counts, since the job may be what killed the process,
/// but the job runs again at once the first time, and within three seconds after that. One that is
/// known not to have begun is given back.
pub(crate) fn rescue(job: &JobRow) -> Settlement {
    let metadata: Value = serde_json::from_str(&job.metadata).unwrap_or_default();
    let unbegun = metadata[UNBEGUN]
        .as_str()
        .and_then(|time| time.parse().ok());
    if unbegun.is_some() && unbegun == job.attempted_at {
        return Settlement::new(job, Transition::Unclaim);
    }
    let rescues = metadata[RESCUE_COUNT].as_u64().unwrap_or(0);
    let outcome = Outcome::Failure {
        error: RESCUED.to_owned(),
        retry_after: Some(Duration::from_secs(rescues.min(3))),
    };
    let mut settlement = Report::from(outcome).settlement(job);
    let count = rescues.saturating_add(1).into();
    settlement.metadata.insert(RESCUE_COUNT.to_owned(), count);
    settlement
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_delay_is_the_fourth_power_give_or_take_a_tenth() {
        let millis = |failures, chance| (retry_delay(failures, chance).as_secs_f64() * 1e3).round();
        assert_eq!([millis(1, 0.0), millis(1, 1.0)], [900.0, 1100.0]);
        assert_eq!([millis(2, 0.5), millis(10, 0.5)], [16e3, 10_000e3]);
        assert_eq!(retry_delay(usize::MAX, 0.5), MAX_DELAY);
    }
}
