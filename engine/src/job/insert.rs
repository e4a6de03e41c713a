//! Inserting jobs.

use std::fmt;

use braidway_store::{Access, NewJob};
use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::limits;
use crate::{Connection, DEFAULT_QUEUE, Engine, Error, JobArgs, JobRow};

/// Where and when a job runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct InsertOptions {
    queue: Option<String>,
    priority: Option<u8>,
    max_attempts: Option<u16>,
    scheduled_at: Option<Timestamp>,
}

impl InsertOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the queue, [`DEFAULT_QUEUE`] by default.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.queue = Some(name.into());
        self
    }

    /// Sets the priority, from 1 (the default, claimed first) to 4.
    pub fn priority(mut self, priority: u8) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Sets how often the job is tried, 25 times by default.
    pub fn max_attempts(mut self, attempts: u16) -> Self {
        self.max_attempts = Some(attempts);
        self
    }

    /// Holds the job back until `time`, by the database's clock.
    pub fn scheduled_at(mut self, time: Timestamp) -> Self {
        self.scheduled_at = Some(time);
        self
    }

    /// The checked row of a job with these options, without its arguments.
    fn row(self, kind: &str) -> Result<NewJob, Error> {
        let row = NewJob {
            kind: kind.to_owned(),
            queue: self.queue.unwrap_or_else(|| DEFAULT_QUEUE.to_owned()),
            args: String::new(),
            priority: self.priority.unwrap_or(1),
            max_attempts: self.max_attempts.unwrap_or(25),
            scheduled_at: self.scheduled_at,
        };
        limits::kind(&row.kind)?;
        limits::queue(&row.queue)?;
        limits::priority(row.priority)?;
        limits::max_attempts(row.max_attempts)?;
        Ok(row)
    }
}

impl Engine {
    /// Inserts a job, and returns its row. Its arguments may take up to 16 MiB as JSON.
    pub fn insert<A: JobArgs>(&self, args: A) -> Insert<'_, JobRow> {
        Insert::new(self, [args], |mut rows| rows.swap_remove(0))
    }

    /// Inserts all the jobs or none, in one statement, and returns their rows in order.
    pub fn insert_many<A: JobArgs>(
        &self,
        jobs: impl IntoIterator<Item = A>,
    ) -> Insert<'_, Vec<JobRow>> {
        Insert::new(self, jobs, |rows| rows)
    }
}

/// An insert that happens when it is awaited.
///
/// # Cancel safety
///
/// If the future is dropped, the jobs may or may not have been inserted.
#[must_use = "nothing is inserted until this is awaited"]
pub struct Insert<'a, Rows> {
    engine: &'a Engine,
    kind: &'static str,
    args: Result<Vec<String>, Error>,
    options: InsertOptions,
    connection: Option<Connection<'a>>,
    finish: fn(Vec<JobRow>) -> Rows,
}

impl<'a, Rows> Insert<'a, Rows> {
    fn new<A: JobArgs>(
        engine: &'a Engine,
        jobs: impl IntoIterator<Item = A>,
        finish: fn(Vec<JobRow>) -> Rows,
    ) -> Self {
        Self {
            engine,
            kind: A::KIND,
            args: jobs.into_iter().map(|args| encode(&args)).collect(),
            options: InsertOptions::default(),
            connection: None,
            finish,
        }
    }

    /// Sets where and when the jobs run.
    pub fn options(mut self, options: InsertOptions) -> Self {
        self.options = options;
        self
    }

    /// Inserts inside the caller's transaction, so that the jobs exist only if it commits.
    pub fn tx(mut self, transaction: impl Into<Connection<'a>>) -> Self {
        self.connection = Some(transaction.into());
        self
    }

    async fn run(self) -> Result<Rows, Error> {
        let row = self.options.row(self.kind)?;
        let jobs = self.args?.into_iter().map(|args| NewJob {
            args,
            ..row.clone()
        });
        let jobs: Vec<_> = jobs.collect();
        let store = self.engine.store();
        let mut session = match self.connection {
            Some(connection) => store.join(connection)?,
            None => store.session(Access::Write).await?,
        };
        let rows = session.insert(&jobs).await?;
        self.engine.wake(&row.queue);
        Ok((self.finish)(rows))
    }
}

impl<'a, Rows: 'a> IntoFuture for Insert<'a, Rows> {
    type Output = Result<Rows, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl<Rows> fmt::Debug for Insert<'_, Rows> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut insert = f.debug_struct("Insert");
        insert.field("kind", &self.kind).finish_non_exhaustive()
    }
}

fn encode<A: JobArgs>(args: &A) -> Result<String, Error> {
    let json = serde_json::to_string(args).map_err(|error| {
        let what = format!("the arguments of a `{}` job", A::KIND);
        Error::invalid(what, format!("cannot be written as JSON: {error}"))
    })?;
    limits::args(A::KIND, &json)?;
    Ok(json)
}
