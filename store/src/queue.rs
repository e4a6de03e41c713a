//! The verbs of the job queue.
//!
//! Every write that ends an attempt carries that attempt's [`Fence`], and changes nothing once the
//! job has passed to another.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::job::Address;
use crate::session::Link;
use crate::{AttemptError, Error, JobId, JobRow, JobState, Selection, Session};

/// How long before its time a job is made available, so that a claim finds it when it is due.
pub const SCHEDULE_AHEAD: Duration = Duration::from_secs(5);

/// The longest delay that every client of the schema can represent, about 292 years.
pub const MAX_DELAY: Duration = Duration::from_nanos(i64::MAX as u64);

/// The bytes of errors and metadata after which a batch of settlements goes on in a new statement.
/// Both databases refuse a statement of a gigabyte.
const STATEMENT_BYTES: usize = 32 * 1024 * 1024;

/// What tells one attempt at a job from every other. The number alone does not: an interrupted
/// attempt gives its number back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub(crate) job: JobId,
    pub(crate) owner: String,
    pub(crate) attempt: u16,
    pub(crate) attempted_at: Timestamp,
    pub(crate) address: Address,
}

impl Fence {
    /// The fence of the attempt for which `job` was claimed.
    pub fn of(job: &JobRow) -> Self {
        Self {
            job: job.id,
            owner: job.attempted_by.last().cloned().unwrap_or_default(),
            attempt: job.attempt,
            attempted_at: job.attempted_at.unwrap_or_default(),
            address: job.address,
        }
    }
}

/// How an attempt ends. A job that would run again is cancelled instead if that was asked for
/// while it ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    /// The job is done.
    Complete,
    /// The job runs again.
    Retry {
        /// How long from now, by the database's clock.
        delay: Duration,
        /// Why this attempt failed.
        error: AttemptError,
    },
    /// The job is given up.
    Discard {
        /// Why this attempt failed.
        error: AttemptError,
    },
    /// The job is called off.
    Cancel {
        /// Why.
        error: AttemptError,
    },
    /// The job runs again, and the attempt does not count.
    Snooze {
        /// How long from now, by the database's clock.
        delay: Duration,
    },
    /// The job is available again, and the attempt does not count.
    Release,
    /// The attempt never began. The job is available again, in its old place in the queue.
    Unclaim,
    /// The job is scheduled for when one of the waits that this attempt reached can end, and has
    /// all its attempts again. It must be settled in a transaction.
    Suspend,
    /// The job is pending until it is retried, and the attempt does not count.
    Park {
        /// Why it cannot go on.
        error: AttemptError,
    },
}

/// The end of one attempt, ready to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    /// The attempt.
    pub fence: Fence,
    /// How it ends.
    pub transition: Transition,
    /// Top-level keys to set in the job's metadata. Each is replaced whole.
    pub metadata: Map<String, Value>,
    /// Whether it still applies if the job was completed during this attempt. It then changes only
    /// the metadata.
    pub after_completion: bool,
    /// Whether the job's row is deleted, if this leaves the job completed.
    pub removal: Removal,
}

/// What becomes of the row of a completed job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// It stays.
    Never,
    /// It is completed and then deleted, so that a parent which awaits the job learns its outcome.
    AfterCompleting,
    /// It may be deleted as it stands, which saves a write.
    Direct,
}

/// A [`Settlement`] as the values that its statement binds.
pub(crate) struct Write<'a> {
    pub(crate) fence: &'a Fence,
    pub(crate) state: JobState,
    /// `None` for a final state.
    pub(crate) delay: Option<Duration>,
    /// Whether a job that runs again keeps its scheduled time.
    pub(crate) keeps_place: bool,
    pub(crate) next_attempt: u16,
    pub(crate) error: Option<String>,
    pub(crate) metadata: Option<String>,
    pub(crate) after_completion: bool,
}

impl Settlement {
    /// Ends the attempt for which `job` was claimed.
    pub fn new(job: &JobRow, transition: Transition) -> Self {
        Self {
            fence: Fence::of(job),
            transition,
            metadata: Map::new(),
            after_completion: false,
            removal: Removal::Never,
        }
    }

    /// Whether it only completes the job, and does that to its row. Most do, and a far simpler
    /// statement serves them.
    fn is_plain(&self, removal: Removal) -> bool {
        self.transition == Transition::Complete
            && self.metadata.is_empty()
            && self.removal == removal
    }

    fn write(&self) -> Write<'_> {
        let (state, delay, error) = match &self.transition {
            Transition::Complete => (JobState::Completed, None, None),
            Transition::Discard { error } => (JobState::Discarded, None, Some(error)),
            Transition::Cancel { error } => (JobState::Cancelled, None, Some(error)),
            Transition::Release | Transition::Unclaim => {
                (JobState::Available, Some(Duration::ZERO), None)
            }
            Transition::Snooze { delay } => (JobState::Scheduled, Some(*delay), None),
            Transition::Retry { delay, error } => (JobState::Retryable, Some(*delay), Some(error)),
            Transition::Suspend => (JobState::Scheduled, Some(MAX_DELAY), None),
            Transition::Park { error } => (JobState::Pending, Some(Duration::ZERO), Some(error)),
        };
        let soon = state != JobState::Pending && delay.is_some_and(|delay| delay <= SCHEDULE_AHEAD);
        let next_attempt = match self.transition {
            Transition::Suspend => 0,
            Transition::Release
            | Transition::Unclaim
            | Transition::Snooze { .. }
            | Transition::Park { .. } => self.fence.attempt.saturating_sub(1),
            _ => self.fence.attempt,
        };
        Write {
            fence: &self.fence,
            state: if soon { JobState::Available } else { state },
            delay: delay.map(|delay| delay.min(MAX_DELAY)),
            keeps_place: self.transition == Transition::Unclaim,
            next_attempt,
            error: error.map(to_json),
            metadata: (!self.metadata.is_empty()).then(|| to_json(&self.metadata)),
            after_completion: self.after_completion,
        }
    }
}

/// The writes of `settlements`, a list for each statement.
fn statements<'a>(settlements: impl IntoIterator<Item = &'a Settlement>) -> Vec<Vec<Write<'a>>> {
    let (mut full, mut open, mut bytes) = (Vec::new(), Vec::new(), 0);
    for write in settlements.into_iter().map(Settlement::write) {
        if bytes > STATEMENT_BYTES {
            full.push(std::mem::take(&mut open));
            bytes = 0;
        }
        let texts = write.error.iter().chain(&write.metadata);
        bytes += texts.map(String::len).sum::<usize>();
        open.push(write);
    }
    full.extend((!open.is_empty()).then_some(open));
    full
}

/// The jobs whose rows go if they are completed.
fn unwanted<'a>(settlements: impl IntoIterator<Item = &'a Settlement>) -> Vec<i64> {
    let unwanted = settlements
        .into_iter()
        .filter(|each| each.removal != Removal::Never);
    unwanted.map(|each| each.fence.job.0).collect()
}

fn suspended(settlements: &[Settlement]) -> Vec<JobId> {
    let suspends = |settlement: &&Settlement| matches!(settlement.transition, Transition::Suspend);
    let suspensions = settlements.iter().filter(suspends);
    suspensions.map(|settlement| settlement.fence.job).collect()
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the store's own values have string keys")
}

impl Session<'_> {
    /// Reads one job.
    pub async fn job(&mut self, id: JobId) -> Result<Option<JobRow>, Error> {
        Ok(on_database!(&mut self.link, Link(link) => link.job(id).await)?)
    }

    /// Ends attempts, and returns how many of them were still current.
    pub async fn settle(&mut self, settlements: &[Settlement]) -> Result<u64, Error> {
        let (mut current, mut rest) = (0, Vec::from_iter(settlements));
        for removal in [Removal::Never, Removal::Direct] {
            let plain = Vec::from_iter(rest.extract_if(.., |each| each.is_plain(removal)));
            for plain in plain.chunk_by(|a, b| a.fence.owner == b.fence.owner) {
                let fences = Vec::from_iter(plain.iter().map(|each| &each.fence));
                let ended = match removal {
                    Removal::Never => {
                        on_database!(&mut self.link, Link(link) => link.complete(&fences).await)
                    }
                    _ => on_database!(&mut self.link, Link(link) => link.remove(&fences).await),
                };
                current += ended?;
            }
        }
        for writes in statements(rest.iter().copied()) {
            current += on_database!(&mut self.link, Link(link) => link.settle(&writes).await)?;
        }
        self.remove_completed(unwanted(rest)).await?;
        self.rouse(&suspended(settlements)).await?;
        Ok(current)
    }

    /// Like [`Self::settle`], but returns the rows that it changed, in no order.
    pub async fn settle_returning(
        &mut self,
        settlements: &[Settlement],
    ) -> Result<Vec<JobRow>, Error> {
        let mut rows = Vec::new();
        for writes in statements(settlements) {
            rows.extend(on_database!(&mut self.link, Link(link) => {
                link.settle_returning(&writes).await
            })?);
        }
        self.remove_completed(unwanted(settlements)).await?;
        let mut moved = suspended(settlements);
        if !self.rouse(&moved).await?.is_empty() {
            moved.sort_unstable();
            let stale = rows.extract_if(.., |row| moved.binary_search(&row.id).is_ok());
            let stale = Selection {
                ids: Some(stale.map(|row| row.id).collect()),
                ..Selection::default()
            };
            rows.extend(self.jobs(&stale, u32::MAX).await?);
        }
        Ok(rows)
    }

    async fn remove_completed(&mut self, ids: Vec<i64>) -> Result<(), Error> {
        if !ids.is_empty() {
            on_database!(&mut self.link, Link(link) => link.remove_completed(&ids).await)?;
        }
        Ok(())
    }

    /// Sets top-level keys in the metadata of a running job. Returns `false`, and changes nothing,
    /// if the attempt has been superseded.
    pub async fn checkpoint(
        &mut self,
        fence: &Fence,
        keys: &Map<String, Value>,
    ) -> Result<bool, Error> {
        let keys = to_json(keys);
        Ok(on_database!(&mut self.link, Link(link) => link.checkpoint(fence, &keys).await)?)
    }

    /// Makes the open transaction fail when it commits, whatever is done in it meanwhile.
    pub async fn veto(&mut self) -> Result<(), Error> {
        let sql = "INSERT INTO {schema}.braidway_veto VALUES ($1, 0)";
        self.query(sql).bind(fastrand::i32(1..)).execute().await?;
        Ok(())
    }

    /// Allows a job `attempts` more after the current one, and locks its row until the transaction
    /// ends. Returns `false` if the attempt has been superseded.
    pub async fn extend(&mut self, fence: &Fence, attempts: u16) -> Result<bool, Error> {
        let max_attempts = fence.attempt.saturating_add(attempts).min(i16::MAX as u16);
        Ok(on_database!(&mut self.link, Link(link) => link.extend(fence, max_attempts).await)?)
    }
}
