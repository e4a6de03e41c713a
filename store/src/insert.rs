//! Inserting jobs, and telling new rows from those that held their unique key.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::time::Duration;

use jiff::Timestamp;

use crate::job::Address;
use crate::session::Link;
use crate::{Access, Error, JobId, JobRow, JobState, JobStates, Notification, Session, Store};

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
    /// Whether another job held the unique key, so that nothing was written.
    pub duplicate: bool,
}

impl Deref for Inserted {
    type Target = JobRow;

    fn deref(&self) -> &JobRow {
        &self.job
    }
}

impl Store {
    /// [`Session::insert_and_notify`] on a connection of its own. It waits out a busy SQLite file as
    /// a transaction does.
    pub async fn insert(&self, jobs: &[NewJob]) -> Result<Vec<Inserted>, Error> {
        let mut session = self.session(Access::Write).await?;
        match session.insert_and_notify(jobs).await {
            Err(error) if error.is_busy() => drop(session),
            inserted => return inserted,
        }
        let mut tx = self.atomic(None, Access::Write).await?;
        let rows = tx.insert_and_notify(jobs).await?;
        tx.commit().await.map(|()| rows)
    }
}

impl Session<'_> {
    /// Inserts all of `jobs` or none, in one statement, and returns their rows in the same order.
    /// The caller has checked their values. Of jobs that share a unique key, only the first is tried,
    /// and the others are duplicates of the row that it gives.
    ///
    /// A row that holds one of the keys is unchanged, and locked until the transaction ends.
    pub async fn insert(&mut self, jobs: &[NewJob]) -> Result<Vec<Inserted>, Error> {
        let mut firsts = HashMap::new();
        // For each job, the place among `distinct` of the first with its key.
        let (mut distinct, mut places) = (Vec::new(), Vec::new());
        for job in jobs {
            let next = distinct.len();
            let key = job.unique_key.as_deref();
            let place = key.map_or(next, |key| *firsts.entry(key).or_insert(next));
            if place == next {
                distinct.push(job);
            }
            places.push(place);
        }
        if distinct.len() == jobs.len() {
            return self.insert_distinct(jobs, firsts.len()).await;
        }
        let distinct = Vec::from_iter(distinct.into_iter().cloned());
        let mut rows = self.insert_distinct(&distinct, firsts.len()).await?;
        let row = |place: usize| {
            let row = rows[place].clone();
            rows[place].duplicate = true;
            row
        };
        Ok(places.into_iter().map(row).collect())
    }

    /// `keys` of the jobs have a unique key, and no two the same.
    async fn insert_distinct(
        &mut self,
        jobs: &[NewJob],
        keys: usize,
    ) -> Result<Vec<Inserted>, Error> {
        if keys == 0 {
            return self.insert_plain(jobs, &[]).await;
        }
        let mut rows =
            on_database!(&mut self.link, Link(link) => link.insert_unique(jobs, keys).await)?;
        // Ids are drawn in the order of the batch, but a duplicate has an older one.
        rows.sort_unstable_by_key(|row| row.id);
        Ok(in_order_of(jobs, rows))
    }

    /// Like [`Self::insert`], and notifies each queue in which one of the rows is available. It needs
    /// no transaction.
    pub async fn insert_and_notify(&mut self, jobs: &[NewJob]) -> Result<Vec<Inserted>, Error> {
        if jobs.iter().all(|job| job.unique_key.is_none()) {
            let news = news(jobs.iter().map(|job| (job.state, &*job.queue)));
            return self.insert_plain(jobs, &news).await;
        }
        let mut tx = self.begin().await?;
        let rows = tx.insert(jobs).await?;
        let news = news(rows.iter().map(|row| (row.state, &*row.job.queue)));
        tx.notify(&news).await?;
        tx.commit().await.map(|()| rows)
    }

    async fn insert_plain(
        &mut self,
        jobs: &[NewJob],
        news: &[Notification],
    ) -> Result<Vec<Inserted>, Error> {
        let mut made =
            on_database!(&mut self.link, Link(link) => link.insert_plain(jobs, news).await)?;
        made.sort_unstable_by_key(|made| made.id);
        Ok(jobs
            .iter()
            .zip(made)
            .map(|(job, made)| job.stored(made))
            .collect())
    }
}

fn news<'a>(jobs: impl Iterator<Item = (JobState, &'a str)>) -> Vec<Notification> {
    let ready = jobs.filter_map(|(state, queue)| (state == JobState::Available).then_some(queue));
    let mut queues = BTreeSet::new();
    queues.extend(ready);
    let announce = |queue: &str| Notification::Insert {
        queue: queue.to_owned(),
    };
    queues.into_iter().map(announce).collect()
}

/// Puts rows that are in order of id into the order of their jobs.
fn in_order_of(jobs: &[NewJob], rows: Vec<Inserted>) -> Vec<Inserted> {
    let by_key = |(place, job): (usize, &NewJob)| Some((job.unique_key.clone()?, place));
    let places: HashMap<_, _> = jobs.iter().enumerate().filter_map(by_key).collect();
    let mut plain = (0..jobs.len()).filter(|&place| jobs[place].unique_key.is_none());
    let place = |row: Inserted| match &row.unique_key {
        Some(key) => (places.get(key).copied(), row),
        None => (plain.next(), row),
    };
    let mut rows: Vec<_> = rows.into_iter().map(place).collect();
    rows.sort_unstable_by_key(|(place, _)| *place);
    rows.into_iter().map(|(_, row)| row).collect()
}
