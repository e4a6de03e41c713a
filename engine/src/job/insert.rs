//! Inserting jobs.

use std::collections::BTreeSet;
use std::fmt;

use braidway_store::{Access, Inserted, NewJob, Session};
use futures_util::future::BoxFuture;

use super::options::option_setters;
use super::{AnyJob, InsertOptions, Prepared};
use crate::telemetry::count_inserted;
use crate::{Connection, Engine, Error};

impl Engine {
    /// Inserts a job, and returns its row.
    ///
    /// ```
    /// # use braidway::{Engine, JobArgs};
    /// # #[derive(serde::Serialize, serde::Deserialize)]
    /// # struct SendReceipt { order: i64 }
    /// # impl JobArgs for SendReceipt { const KIND: &'static str = "send_receipt"; }
    /// # async fn example(engine: Engine) -> Result<(), braidway::Error> {
    /// let mut tx = engine.begin().await?;
    /// let job = engine.insert(SendReceipt { order: 7 }).queue("mail").tx(&mut tx).await?;
    /// tx.commit().await?;
    /// println!("inserted job {}", job.id);
    /// # Ok(())
    /// # }
    /// ```
    pub fn insert(&self, job: impl Into<AnyJob>) -> Insert<'_, Inserted> {
        Insert::new(self, vec![job.into()], |mut rows| rows.swap_remove(0))
    }

    /// Inserts all the jobs or none, in one statement, and returns their rows in order. An empty
    /// batch is an error. Of jobs that share a unique key, all but the first are
    /// [duplicates](Inserted::duplicate).
    ///
    /// To mix kinds, or to give each job its own options, pass [`AnyJob`]s.
    pub fn insert_many(
        &self,
        jobs: impl IntoIterator<Item: Into<AnyJob>>,
    ) -> Insert<'_, Vec<Inserted>> {
        let jobs = jobs.into_iter().map(Into::into).collect();
        Insert::new(self, jobs, |rows| rows)
    }

    /// Runs the insert extensions, writes [prepared](Self::prepare) jobs and announces them.
    ///
    /// `session` is in a transaction or savepoint, which the caller rolls back after an error.
    pub(crate) async fn insert_on(
        &self,
        session: &mut Session<'_>,
        jobs: Vec<NewJob>,
    ) -> Result<Vec<Inserted>, Error> {
        self.extend_insert(jobs, |jobs| async move {
            let rows = session.jobs().insert_and_notify(&jobs).await?;
            count_inserted(&rows);
            Ok(rows)
        })
        .await
    }

    /// Without middleware, nothing can fail after the write, so that needs no transaction.
    async fn insert_alone(&self, jobs: Vec<Prepared>) -> Result<Vec<Inserted>, Error> {
        let jobs = match Prepared::timeless(jobs) {
            Ok(rows) => rows,
            Err(jobs) => {
                let mut session = self.store().session(Access::Read).await?;
                Prepared::date(jobs, &mut session).await?
            }
        };
        self.extend_insert(jobs, |jobs| async move {
            if let ([job], Some(wakes)) = (&*jobs, self.wakes())
                && self.store().inserts_claimed()
                && let Some(started) = wakes.insert_and_start(job).await?
            {
                let rows = vec![started];
                count_inserted(&rows);
                return Ok(rows);
            }
            let rows = self.store().insert(&jobs).await?;
            self.wake_for(&rows);
            count_inserted(&rows);
            Ok(rows)
        })
        .await
    }

    /// Scheduled jobs count too, since their time may come before the next poll.
    fn wake_for(&self, rows: &[Inserted]) {
        let mut queues = BTreeSet::new();
        queues.extend(rows.iter().map(|row| &*row.job.queue));
        queues.into_iter().for_each(|queue| self.wake(queue));
    }
}

/// An insert, which happens when it is awaited. Its options apply to each of its jobs.
///
/// Every job is checked before anything is written. The insert takes effect whole or not at all.
///
/// # Cancel safety
///
/// If the future is dropped, the jobs may or may not have been inserted. Roll back a transaction
/// that it had joined.
#[must_use = "nothing is inserted until this is awaited"]
pub struct Insert<'a, T> {
    engine: &'a Engine,
    jobs: Vec<AnyJob>,
    options: InsertOptions,
    connection: Option<Connection<'a>>,
    finish: fn(Vec<Inserted>) -> T,
}

impl<'a, T> Insert<'a, T> {
    fn new(engine: &'a Engine, jobs: Vec<AnyJob>, finish: fn(Vec<Inserted>) -> T) -> Self {
        Self {
            engine,
            jobs,
            options: InsertOptions::new(),
            connection: None,
            finish,
        }
    }

    /// Joins the caller's transaction, so that the jobs exist only if it commits. If the insert
    /// fails, the transaction is as it was before, and stays usable.
    pub fn tx(mut self, transaction: impl Into<Connection<'a>>) -> Self {
        self.connection = Some(transaction.into());
        self
    }

    /// Sets every option that `options` sets.
    pub fn options(mut self, options: InsertOptions) -> Self {
        self.options = options.or(&self.options);
        self
    }

    option_setters!();

    fn options_mut(&mut self) -> &mut InsertOptions {
        &mut self.options
    }

    async fn run(self) -> Result<T, Error> {
        let engine = self.engine;
        let jobs = engine.prepare_all(self.jobs, &self.options)?;
        let rows = if self.connection.is_none() && !engine.has_insert_middleware() {
            engine.insert_alone(jobs).await?
        } else {
            let insert = engine.atomically(self.connection, Access::Write, |session| {
                Box::pin(async move {
                    let jobs = Prepared::date(jobs, session).await?;
                    engine.insert_on(session, jobs).await
                })
            });
            insert.await.inspect(|rows| engine.wake_for(rows))?
        };
        Ok((self.finish)(rows))
    }
}

impl<'a, T: 'a> IntoFuture for Insert<'a, T> {
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl<T> fmt::Debug for Insert<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Insert")
            .field("jobs", &self.jobs.len())
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
