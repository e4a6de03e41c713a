//! Reading the arguments that several commands take.

use braidway::{JobId, JobState};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::view;

pub(super) fn id(text: &str) -> Result<JobId, &'static str> {
    let problem = "a job's id is a number, as `braidway jobs list` shows";
    text.parse().map(JobId).map_err(|_| problem)
}

pub(super) fn state() -> impl TypedValueParser<Value = JobState> {
    let names = PossibleValuesParser::new(JobState::ALL.map(JobState::as_str));
    names.try_map(|name| view::state_named(&name).ok_or("no such state"))
}
