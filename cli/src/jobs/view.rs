//! What the command and the dashboard both tell of a job, so that they tell it alike.

use std::collections::BTreeMap;

use braidway::job::Order;
use braidway::replay::Recorded;
use braidway::{JobRow, JobState};
use jiff::Timestamp;
use serde_json::json;
use serde_json::value::RawValue;

pub(crate) fn state_named(name: &str) -> Option<JobState> {
    let mut states = JobState::ALL.into_iter();
    states.find(|state| state.as_str() == name)
}

/// The order of a listing of jobs in these states, unless another is asked for.
pub(crate) fn usual_order(states: &[JobState]) -> Order {
    match states {
        // An index has this order, however many newer jobs wait.
        [state] if state.is_final() => Order::FinalizedAt,
        _ => Order::Id,
    }
}

/// The event that tells most about a job in its state, and its time.
pub(crate) fn moment(job: &JobRow) -> (&'static str, Timestamp) {
    match (job.state, job.finalized_at, job.attempted_at) {
        (_, Some(ended), _) => ("ended", ended),
        (JobState::Running, _, Some(started)) => ("started", started),
        (JobState::Pending, ..) => ("inserted", job.created_at),
        _ => ("due", job.scheduled_at),
    }
}

/// A job's metadata, without its logs.
pub(crate) struct Metadata {
    pub(crate) output: Option<Box<RawValue>>,
    pub(crate) others: BTreeMap<String, Box<RawValue>>,
}

impl Metadata {
    pub(crate) fn of(job: &JobRow) -> Self {
        let mut others: BTreeMap<_, _> = serde_json::from_str(&job.metadata).unwrap_or_default();
        others.remove("river:log");
        let output = others.remove("output");
        Self { output, others }
    }
}

/// What a step came to: a word, and JSON.
pub(crate) fn outcome(recorded: &Recorded) -> (&'static str, String) {
    match recorded {
        Recorded::Value(json) => ("done", json.clone()),
        Recorded::Failure(error) => ("failed", json!(error.to_string()).to_string()),
        Recorded::Version(version) => ("version", version.to_string()),
        Recorded::Branch(label) => ("branch", json!(label).to_string()),
        _ => ("unreadable", "null".to_owned()),
    }
}
