//! Records as people read them.

use jiff::Timestamp;

use super::{Error, Record, RecordKind, payload};

/// One line of the history of a scope or a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// A step's id. A gate's are `{change}::version` and `{change}::branch`.
    pub id: String,
    /// What it came to.
    pub recorded: Recorded,
    /// When.
    pub recorded_at: Timestamp,
}

/// What an [`Entry`] says.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Recorded {
    /// A step gave this JSON.
    Value(String),
    /// A step failed for good.
    Failure(Error),
    /// A gate decided on this version.
    Version(i32),
    /// A gate chose the branch with this label.
    Branch(String),
    /// The record is damaged.
    Unreadable,
}

impl Entry {
    pub(crate) fn all(records: Vec<(String, Record)>) -> Vec<Self> {
        let entry = |(id, record): (String, Record)| Self {
            id,
            recorded: read(&record).unwrap_or(Recorded::Unreadable),
            recorded_at: record.recorded_at,
        };
        records.into_iter().map(entry).collect()
    }
}

fn read(record: &Record) -> Option<Recorded> {
    Some(match record.kind {
        RecordKind::Version => Recorded::Version(record.version),
        RecordKind::Branch => Recorded::Branch(str::from_utf8(&record.payload).ok()?.to_owned()),
        RecordKind::Effect => match payload::open(&record.payload)?.outcome {
            Ok(json) => Recorded::Value(json.to_owned()),
            Err(failure) => Recorded::Failure(failure),
        },
    })
}
