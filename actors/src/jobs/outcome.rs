//! What the end of an attempt means for its job. These are plain functions of the row.

use std::time::Duration;

use braidway_store::{AttemptError, JobRow, Settlement, Transition};
use serde_json::Value;

const RESCUE_COUNT: &str = "river:rescue_count";

/// Kinds with this prefix are the engine's own. They save their progress, so nothing is gained by
/// waiting before they go on.
const OWN_KINDS: &str = "braidway.";

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The job is done.
    Success,
    /// The job runs again if it has attempts left.
    Failure {
        /// What went wrong.
        error: String,
        /// When to try again. `None` is n⁴ seconds, give or take a tenth, at the nth failure.
        retry_after: Option<Duration>,
    },
    /// The job is given up, whatever attempts it has left.
    Discard {
        /// What went wrong.
        error: String,
    },
    /// The attempt was asked to end for a reason that is not the job's fault, and does not count.
    Interrupted,
}

impl Outcome {
    /// A failure with the default delay.
    pub fn failure(error: impl Into<String>) -> Self {
        Self::Failure {
            error: error.into(),
            retry_after: None,
        }
    }

    pub(crate) fn transition(self, job: &JobRow) -> Transition {
        match self {
            Self::Success => Transition::Complete,
            Self::Interrupted => Transition::Release,
            Self::Failure { error, retry_after } if job.attempt < job.max_attempts => {
                let default = || retry_delay(job.errors.len() + 1, fastrand::f64());
                Transition::Retry {
                    delay: retry_after.unwrap_or_else(default),
                    error: AttemptError::new(job, &error),
                }
            }
            Self::Failure { error, .. } | Self::Discard { error } => Transition::Discard {
                error: AttemptError::new(job, &error),
            },
        }
    }
}

/// The delay after the nth failure. `chance`, from 0 to 1, picks the jitter.
fn retry_delay(failures: usize, chance: f64) -> Duration {
    let seconds = (failures as f64).powi(4) * (0.9 + 0.2 * chance);
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

/// Ends an attempt whose process died. It counts, since the job may be what killed the process,
/// but the first time, the job runs again at once.
pub(crate) fn rescue(job: &JobRow) -> Settlement {
    let metadata: Value = serde_json::from_str(&job.metadata).unwrap_or_default();
    let rescues = metadata[RESCUE_COUNT].as_u64().unwrap_or(0);
    let at_once = rescues == 0 || job.kind.starts_with(OWN_KINDS);
    let outcome = Outcome::Failure {
        error: "Stuck job rescued by JobRescuer".to_owned(),
        retry_after: at_once.then_some(Duration::ZERO),
    };
    let mut settlement = Settlement::new(job, outcome.transition(job));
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
        assert_eq!(retry_delay(usize::MAX, 0.5), Duration::MAX);
    }
}
