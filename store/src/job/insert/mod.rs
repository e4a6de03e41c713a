//! Inserting jobs, and telling new rows from those that had their unique key.

mod new_job;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::collections::HashMap;

pub(crate) use self::new_job::Made;
pub use self::new_job::{Due, Inserted, NewJob};
use super::Jobs;
use crate::{Access, Error, JobState, Notification, Store};

impl Store {
    /// [`insert_and_notify`](crate::Jobs::insert_and_notify) on a connection of its own. It waits
    /// out a busy SQLite file as a transaction does.
    pub async fn insert(&self, jobs: &[NewJob]) -> Result<Vec<Inserted>, Error> {
        let mut session = self.session(Access::Write).await?;
        match session.jobs().insert_and_notify(jobs).await {
            Err(error) if error.is_busy() => drop(session),
            inserted => return inserted,
        }
        let mut tx = self.atomic(None, Access::Write).await?;
        let rows = tx.jobs().insert_and_notify(jobs).await?;
        tx.commit().await.map(|()| rows)
    }
}

impl Jobs<'_, '_> {
    /// Inserts all of `jobs` or none, in one statement, and returns their rows in the same order.
    /// The caller has checked their values. Of jobs that share a unique key, only the first is tried,
    /// and the others are duplicates of the row that it gives.
    ///
    /// A row that holds one of the keys is unchanged, and locked until the transaction ends.
    pub async fn insert(mut self, jobs: &[NewJob]) -> Result<Vec<Inserted>, Error> {
        let mut firsts = HashMap::new();
        // For each job, the index among `distinct` of the first with its key.
        let (mut distinct, mut indexes) = (Vec::new(), Vec::new());
        for job in jobs {
            let next = distinct.len();
            let key = job.unique_key.as_deref();
            let index = key.map_or(next, |key| *firsts.entry(key).or_insert(next));
            if index == next {
                distinct.push(job);
            }
            indexes.push(index);
        }
        if distinct.len() == jobs.len() {
            return self.insert_distinct(jobs, firsts.len()).await;
        }
        let distinct = Vec::from_iter(distinct.into_iter().cloned());
        let mut rows = self.insert_distinct(&distinct, firsts.len()).await?;
        let row = |index: usize| {
            let row = rows[index].clone();
            rows[index].duplicate = true;
            row
        };
        Ok(indexes.into_iter().map(row).collect())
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
        let mut rows = by_database!(self.session, insert_unique(jobs, keys))?;
        // Ids are drawn in the order of the batch, but a duplicate has an older one.
        rows.sort_unstable_by_key(|row| row.id);
        Ok(in_order_of(jobs, rows))
    }

    /// Like [`Self::insert`], and notifies each queue in which one of the rows is available. It needs
    /// no transaction.
    pub async fn insert_and_notify(mut self, jobs: &[NewJob]) -> Result<Vec<Inserted>, Error> {
        if jobs.iter().all(|job| job.unique_key.is_none()) {
            let news = news(jobs.iter().map(|job| (job.state, &*job.queue)));
            return self.insert_plain(jobs, &news).await;
        }
        let mut tx = self.session.begin().await?;
        let rows = tx.jobs().insert(jobs).await?;
        let news = news(rows.iter().map(|row| (row.state, &*row.job.queue)));
        tx.notify(&news).await?;
        tx.commit().await.map(|()| rows)
    }

    async fn insert_plain(
        &mut self,
        jobs: &[NewJob],
        news: &[Notification],
    ) -> Result<Vec<Inserted>, Error> {
        let mut made = by_database!(self.session, insert_plain(jobs, news))?;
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
    Notification::inserts(ready)
}

/// Puts rows that are in order of id into the order of their jobs.
fn in_order_of(jobs: &[NewJob], rows: Vec<Inserted>) -> Vec<Inserted> {
    let by_key = |(index, job): (usize, &NewJob)| Some((job.unique_key.clone()?, index));
    let indexes: HashMap<_, _> = jobs.iter().enumerate().filter_map(by_key).collect();
    let mut plain = (0..jobs.len()).filter(|&index| jobs[index].unique_key.is_none());
    let index = |row: Inserted| match &row.unique_key {
        Some(key) => (indexes.get(key).copied(), row),
        None => (plain.next(), row),
    };
    let mut rows: Vec<_> = rows.into_iter().map(index).collect();
    rows.sort_unstable_by_key(|(index, _)| *index);
    rows.into_iter().map(|(_, row)| row).collect()
}
