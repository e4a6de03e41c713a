//! Reading and changing jobs from outside their attempts.

use braidway_store::{Access, Notification, Session};
use serde_json::{Map, Value};

use super::{Filter, JobCount, Page, StagedLimit, Unserved};
use crate::json::object;
use crate::{Engine, Error, JobArgs, JobId, JobRow, JobState, Operation};

/// A stored job with its arguments decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TypedJob<A> {
    /// The job's arguments.
    pub args: A,
    /// Its row.
    pub row: JobRow,
}

/// What [`Engine::update_job`] sets. As JSON, it must fit
/// [`max_staged_bytes`](crate::Builder::max_staged_bytes), 32 MiB by default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Update {
    metadata: Option<Value>,
    output: Option<Value>,
}

impl Update {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets each member of this JSON object in the job's metadata. A member replaces the stored
    /// one whole, null is stored as null, and the others stay.
    pub fn metadata(mut self, object: impl Into<Value>) -> Self {
        self.metadata = Some(object.into());
        self
    }

    /// Sets the job's output, which is the member `output` of its metadata.
    pub fn output(mut self, output: impl Into<Value>) -> Self {
        self.output = Some(output.into());
        self
    }

    fn keys(self, id: JobId, limit: usize) -> Result<Map<String, Value>, Error> {
        let what = format!("the metadata for job {id}");
        let metadata = self.metadata.map(|json| object(&what, json));
        let mut keys = metadata.transpose()?.unwrap_or_default();
        keys.extend(self.output.map(|output| ("output".to_owned(), output)));
        let json = Value::Object(keys);
        match json.to_string().len() {
            size if size <= limit => object(&what, json),
            size => {
                let problem = format!(
                    "takes {size} bytes, over the limit of {limit}; \
                     store a reference, or raise `max_staged_bytes`"
                );
                Err(Error::invalid(what, problem))
            }
        }
    }
}

/// Jobs. A change to one that does not exist is [`Error::JobNotFound`].
impl Engine {
    /// Reads a job, if it exists.
    pub fn job(&self, id: JobId) -> Operation<'_, Option<JobRow>> {
        self.read(Ok(id), |session, id| {
            Box::pin(async move { Ok(session.jobs().job(id).await?) })
        })
    }

    /// Reads a job and decodes its arguments, if it exists. A job that has neither `A`'s kind nor
    /// one of its aliases is [`Error::WrongKind`].
    pub fn job_as<A: JobArgs>(&self, id: JobId) -> Operation<'_, Option<TypedJob<A>>> {
        self.read(Ok(id), |session, id| {
            Box::pin(async move {
                let typed = |row| decode(&row).map(|args| TypedJob { args, row });
                session.jobs().job(id).await?.map(typed).transpose()
            })
        })
    }

    /// Lists one page of jobs.
    ///
    /// By id, or by `finalized_at` within one state, its time grows with the lesser of two numbers:
    /// the jobs that have the states and queues, or the kinds; and the jobs that come before the
    /// page's end. So it is quick for rare jobs and for common ones. Any other order sorts all the
    /// jobs that match. [`Filter::timeout`] sets a limit.
    pub fn jobs(&self, filter: Filter) -> Operation<'_, Page> {
        Operation::new(move |connection| async move {
            let timeout = filter.timeout.filter(|_| connection.is_none());
            let (selection, limit) = filter.check()?;
            let selection = &selection;
            let jobs = match timeout {
                Some(timeout) => {
                    let store = self.store();
                    (store.read_within(timeout, |session| {
                        Box::pin(session.jobs().list(selection, limit))
                    }))
                    .await?
                }
                None => {
                    let mut session = self.store().atomic(connection, Access::Read).await?;
                    let jobs = session.jobs().list(selection, limit).await?;
                    session.commit().await?;
                    jobs
                }
            };
            let cursor = jobs.last().map(|job| selection.cursor(job));
            Ok(Page { jobs, cursor })
        })
    }

    /// Counts all the jobs that match, whatever the filter's limit, by queue and then by state.
    ///
    /// With a filter of only queues and states, it needs just an index, and its time grows with
    /// the number of jobs in those states.
    pub fn count_jobs(&self, filter: Filter) -> Operation<'_, Vec<JobCount>> {
        self.read(filter.check(), |session, (selection, _)| {
            Box::pin(async move { Ok(session.jobs().count_jobs(&selection).await?) })
        })
    }

    /// Finds the jobs that are available, retryable or scheduled in a queue where no living engine
    /// has a worker for their kind, by queue and then by kind. They wait until one does.
    ///
    /// River's clients do not record what they serve, so the kinds that only they work are listed.
    ///
    /// It reads up to 10,000 jobs at the front of each queue and of each kind. So a count may be
    /// [capped](Unserved::capped), and a common kind far back in a long queue is found only as the
    /// queue drains.
    pub fn unserved_jobs(&self) -> Operation<'_, Vec<Unserved>> {
        self.read(Ok(self.store()), |session, store| {
            Box::pin(async move {
                let dead = |process: &_| store.locks().is_released(process);
                Ok(session.inspection().unserved_without(dead).await?)
            })
        })
    }

    /// Cancels a job, and returns its row. One that is final already is left as it is.
    ///
    /// A running job stays so until its attempt ends, which it is asked to do, in whichever process
    /// it is. It is then cancelled, unless the attempt succeeded.
    ///
    /// Once it is cancelled, so are the [children](super::Attempt::children) that no other job
    /// awaits, and its [compensations](crate::replay::Step::compensate) run.
    pub fn cancel_job(&self, id: JobId) -> Operation<'_, JobRow> {
        self.change(Ok(id), |session, id| {
            Box::pin(async move {
                let job = lock(session, id).await?;
                if job.state.is_final() {
                    return Ok((job, None));
                }
                let queue = job.queue.clone();
                let news = Notification::Cancel { job: id, queue };
                Ok((session.jobs().cancel_job(job).await?, Some(news)))
            })
        })
    }

    /// Makes a job available now, with one more attempt if it had none left, and returns its row.
    /// One that is running, or available and due, is left as it is.
    ///
    /// If the job is unique and another now holds its key, the error
    /// [is a unique violation](Error::is_unique_violation).
    pub fn retry_job(&self, id: JobId) -> Operation<'_, JobRow> {
        self.change(Ok(id), |session, id| {
            Box::pin(async move {
                let job = lock(session, id).await?;
                let job = session.jobs().retry_job(job).await?;
                let queue = job.queue.clone();
                let available = job.state == JobState::Available;
                Ok((job, available.then_some(Notification::Insert { queue })))
            })
        })
    }

    /// Sets metadata or the output of a job in any state, and returns its row.
    pub fn update_job(&self, id: JobId, update: Update) -> Operation<'_, JobRow> {
        self.change(
            update.keys(id, self.part::<StagedLimit>().0),
            move |session, keys| {
                Box::pin(async move {
                    let job = lock(session, id).await?;
                    Ok((session.jobs().update_job(job, &keys).await?, None))
                })
            },
        )
    }

    /// Completes a running job of `A`'s kind, whichever attempt has it. That attempt goes on, but
    /// its result no longer changes the job's state. Any other job is [`Error::WrongKind`] or
    /// [`Error::JobNotRunning`].
    ///
    /// A worker completes its own job through its [`Job`](crate::Job), which also checks that the
    /// attempt is still the current one.
    pub fn complete_job<A: JobArgs>(&self, id: JobId) -> Operation<'_, TypedJob<A>> {
        self.change(Ok(id), |session, id| {
            Box::pin(async move {
                let job = lock(session, id).await?;
                let (args, state) = (decode(&job)?, job.state);
                if state != JobState::Running {
                    return Err(Error::JobNotRunning { id, state });
                }
                let row = session.jobs().complete_job(job).await?;
                Ok((TypedJob { args, row }, None))
            })
        })
    }

    /// Deletes a job, and returns its row. A running one is [`Error::JobRunning`].
    pub fn delete_job(&self, id: JobId) -> Operation<'_, JobRow> {
        self.change(
            Filter::new().ids([id]).check(),
            move |session, (selection, _)| {
                Box::pin(async move {
                    lock(session, id).await?;
                    let deleted = session.jobs().delete_jobs(&selection, 1).await?.pop();
                    Ok((deleted.ok_or(Error::JobRunning(id))?, None))
                })
            },
        )
    }

    /// Deletes the first jobs that match, up to the filter's limit, and returns them in its order.
    /// It passes over running jobs, and those that another transaction has locked.
    ///
    /// The filter must have a condition, or come from [`Filter::all`].
    pub fn delete_jobs(&self, filter: Filter) -> Operation<'_, Vec<JobRow>> {
        let problem = "has no condition; add one, or use `Filter::all()` if every job is meant";
        let checked = match filter.is_deliberate() {
            true => filter.check(),
            false => Err(Error::invalid("the filter of jobs to delete", problem)),
        };
        self.change(checked, |session, (selection, limit)| {
            Box::pin(
                async move { Ok((session.jobs().delete_jobs(&selection, limit).await?, None)) },
            )
        })
    }
}

async fn lock(session: &mut Session<'_>, id: JobId) -> Result<JobRow, Error> {
    session
        .jobs()
        .lock_job(id)
        .await?
        .ok_or(Error::JobNotFound(id))
}

fn decode<A: JobArgs>(job: &JobRow) -> Result<A, Error> {
    if job.kind != A::KIND && !A::ALIASES.contains(&&*job.kind) {
        return Err(Error::WrongKind {
            id: job.id,
            expected: A::KIND,
            found: job.kind.clone(),
        });
    }
    serde_json::from_str(&job.args).map_err(|cause| {
        let problem = format!("do not fit `{}`: {cause}", std::any::type_name::<A>());
        Error::invalid(format!("the arguments of job {}", job.id), problem)
    })
}
