//! The options of `jobs insert`. The library checks their values.

use std::time::Duration;

use braidway::job::Unique;
use braidway::{InsertOptions, JobState};
use jiff::Timestamp;
use serde_json::Value;

use super::arguments;
use super::json::Given;
use crate::failure::Failure;

const UNIQUE: &str = "What makes a job a duplicate of another of its kind";

#[derive(clap::Args)]
pub(super) struct Options {
    /// The queue [default: default]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// From 1, which is claimed first, to 4 [default: 1]
    #[arg(long, value_name = "NUMBER")]
    priority: Option<u8>,
    /// How often the job is tried [default: 25]
    #[arg(long, value_name = "NUMBER")]
    max_attempts: Option<u16>,
    /// Hold the job back for this long, such as 90s, 15m or 2d
    #[arg(long, value_name = "DURATION", value_parser = crate::human::read_duration)]
    delay: Option<Duration>,
    /// Hold the job back until this time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "delay")]
    scheduled_at: Option<Timestamp>,
    /// Hold the job back until it is retried
    #[arg(long)]
    pending: bool,
    /// Labels to find the job by
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// A JSON object of facts about the job
    #[arg(long, value_name = "JSON", value_parser = Given::argument)]
    metadata: Option<Given>,
    /// The same arguments
    #[arg(long, help_heading = UNIQUE)]
    unique_by_args: bool,
    /// The same value in these fields of the arguments, such as account.id
    #[arg(long, value_name = "PATH", value_delimiter = ',', help_heading = UNIQUE)]
    unique_by_field: Vec<String>,
    /// Being due in the same period of this length, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = crate::human::read_duration, help_heading = UNIQUE)]
    unique_by_period: Option<Duration>,
    /// The same queue
    #[arg(long, help_heading = UNIQUE)]
    unique_by_queue: bool,
    /// The other being in one of these states [default: all but cancelled and discarded]
    #[arg(long, value_name = "STATE", value_delimiter = ',', value_parser = arguments::state())]
    #[arg(help_heading = UNIQUE)]
    unique_by_state: Vec<JobState>,
    /// Compare jobs of other kinds too
    #[arg(long, help_heading = UNIQUE)]
    unique_exclude_kind: bool,
}

/// `value` with `setter` applied, if its setting was given.
pub(super) fn set<T, S>(value: T, setting: Option<S>, setter: impl FnOnce(T, S) -> T) -> T {
    match setting {
        Some(setting) => setter(value, setting),
        None => value,
    }
}

/// A list that was given.
pub(super) fn given<T: Clone>(list: &[T]) -> Option<Vec<T>> {
    (!list.is_empty()).then(|| list.to_vec())
}

impl Options {
    pub(super) fn for_library(&self) -> InsertOptions {
        let mut options = InsertOptions::new().pending(self.pending);
        options = set(options, self.queue.clone(), InsertOptions::queue);
        options = set(options, self.priority, InsertOptions::priority);
        options = set(options, self.max_attempts, InsertOptions::max_attempts);
        options = set(options, self.delay, InsertOptions::delay);
        options = set(options, self.scheduled_at, InsertOptions::scheduled_at);
        let metadata = self.metadata.as_ref().map(|json| &json.text);
        options = set(options, metadata, InsertOptions::metadata);
        options.tags(&self.tags).unique(self.unique())
    }

    fn unique(&self) -> Unique {
        let fields = self.unique_by_field.iter();
        let mut unique = fields.fold(Unique::new(), |unique, path| unique.by_field(path));
        unique = set(unique, self.unique_by_period, Unique::by_period);
        unique = set(unique, given(&self.unique_by_state), Unique::by_state);
        if self.unique_by_args {
            unique = unique.by_args();
        }
        if self.unique_by_queue {
            unique = unique.by_queue();
        }
        if self.unique_exclude_kind {
            unique = unique.exclude_kind();
        }
        unique
    }

    /// Refuses arguments with none of the unique fields. All such jobs would be duplicates of the
    /// first, and the likely cause is a misspelling.
    pub(super) fn check_fields(&self, args: &Value) -> Result<(), Failure> {
        let has = |path: &String| path.split('.').try_fold(args, Value::get).is_some();
        match &self.unique_by_field[..] {
            paths if paths.is_empty() || paths.iter().any(has) => Ok(()),
            paths => Err(Failure::new(format!(
                "the arguments have no field {}; check --unique-by-field",
                paths.join(" or ")
            ))),
        }
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let remedy =
        "write a time with its offset, such as 2030-01-31T09:00:00Z or 2030-01-31T10:00+01:00";
    text.parse().map_err(|_| remedy)
}
