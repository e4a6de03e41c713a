//! A job on its way into the table, and what became of it.

use std::ops::Deref;
use std::time::Duration;

use jiff::Timestamp;

use crate::job::row::Address;
use crate::{JobId, JobRow, JobState, JobStates};

/// A job as it is about to be written: its options resolved, and its unique key computed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewJob {
    /// See [`JobRow::kind`].
    pub kind: String,
    /// See [`JobRow::queue`].
    pub queue: String,
    /// Available, pending or scheduled.
    pub state: JobState,
    /// See [`JobRow::args`].
    pub args: String,
    /// See [`JobRow::metadata`].
    pub metadata: String,
    /// See [`JobRow::tags`].
    pub tags: Vec<String>,
    /// See [`JobRow::priority`].
    pub priority: u8,
    /// See [`JobRow::max_attempts`].
    pub max_attempts: u16,
    /// What becomes [`JobRow::scheduled_at`].
    pub due: Due,
    /// See [`JobRow::unique_key`].
    pub unique_key: Option<Vec<u8>>,
    /// See [`JobRow::unique_states`].
    pub unique_states: JobStates,
}

impl NewJob {
    /// A job that is available at once, with the schema's defaults. `args` is JSON.
    pub fn new(kind: impl Into<String>, queue: impl Into<String>, args: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            queue: queue.into(),
            state: JobState::Available,
            args: args.into(),
            metadata: "{}".to_owned(),
            tags: Vec::new(),
            priority: 1,
            max_attempts: 25,
            due: Due::Now,
            unique_key: None,
            unique_states: JobStates::default(),
        }
    }

    /// Its row, given what the database made of it. It has no unique key.
    pub(crate) fn stored(
        &self,
        Made {
            id,
            args,
            metadata,
            created_at,
            scheduled_at,
        }: Made,
    ) -> Inserted {
        let job = JobRow {
            id,
            kind: self.kind.clone(),
            queue: self.queue.clone(),
            state: self.state,
            args,
            metadata,
            tags: self.tags.clone(),
            priority: self.priority,
            attempt: 0,
            max_attempts: self.max_attempts,
            attempted_by: Vec::new(),
            errors: Vec::new(),
            created_at,
            scheduled_at,
            attempted_at: None,
            finalized_at: None,
            address: Address::default(),
            unique_key: None,
            unique_states: JobStates::default(),
        };
        Inserted {
            job,
            duplicate: false,
        }
    }

    /// The value of the column `unique_states`.
    pub(crate) fn unique_mask(&self) -> Option<u8> {
        self.unique_key.as_ref().map(|_| self.unique_states.bits())
    }
}

/// The columns of a new row that only the database knows. No others need be read back.
pub(crate) struct Made {
    pub(crate) id: JobId,
    pub(crate) args: String,
    pub(crate) metadata: String,
    pub(crate) created_at: Timestamp,
    pub(crate) scheduled_at: Timestamp,
}

/// The earliest time of a job's first attempt, by the database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// When it is inserted.
    Now,
    /// At this time.
    At(Timestamp),
    /// This long after it is inserted.
    After(Duration),
}

impl Due {
    pub(crate) fn time(self) -> Option<Timestamp> {
        match self {
            Self::At(time) => Some(time),
            Self::Now | Self::After(_) => None,
        }
    }

    pub(crate) fn delay(self) -> Option<Duration> {
        match self {
            Self::After(delay) => Some(delay),
            Self::Now | Self::At(_) => None,
        }
    }
}

/// What became of a job that was inserted. It dereferences to the stored row.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inserted {
    /// The new row or, for a duplicate, the one that holds the unique key. That one is of another
    /// kind if the key leaves the kind out.
    pub job: JobRow,
    /// Whether another job had the unique key, so that nothing was written.
    pub duplicate: bool,
}

impl Deref for Inserted {
    type Target = JobRow;

    fn deref(&self) -> &JobRow {
        &self.job
    }
}
