//! Sending a signal to a job, and waiting for one.

use std::time::Duration;

use braidway_store::{NewWait, Notification, Session};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::wait::Json;
use crate::bounds::require;
use crate::job::{AnyJob, Attempt, Prepared};
use crate::replay::Terms;
use crate::{Engine, Error, JobError, JobId, Operation, json};

const MAX_NAME: usize = 255;
const MAX_PAYLOAD: usize = 1024 * 1024;

/// The most signals that a job may have been sent and not have received.
const MAX_UNRECEIVED: u32 = 1000;

pub(super) fn check_name(name: &str) -> Result<&str, Error> {
    let fits = (1..=MAX_NAME).contains(&name.len()) && !name.contains('\0');
    let what = || {
        format!(
            "the signal name {:?}",
            String::from_iter(name.chars().take(40))
        )
    };
    require(fits, what, "must have from 1 to 255 bytes, and no NUL")?;
    Ok(name)
}

fn check_payload(name: &str, payload: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    let refuse = |problem| Error::invalid(format!("the payload of signal {name:?}"), problem);
    let json = json::write(payload).map_err(refuse)?;
    if json.len() > MAX_PAYLOAD {
        let size = json.len();
        return Err(refuse(format!(
            "takes {size} bytes, over the limit of {MAX_PAYLOAD}; send a reference to the data"
        )));
    }
    Ok(json)
}

/// Keeps a signal, and gives the news of the job that it has woken.
async fn send(
    session: &mut Session<'_>,
    job: JobId,
    name: &str,
    payload: &str,
) -> Result<Option<Notification>, Error> {
    let row = session.jobs().lock_job(job).await?;
    let row = row.ok_or(Error::JobNotFound(job))?;
    if row.finalized_at.is_some() {
        let state = row.state;
        return Err(Error::JobFinished { id: job, state });
    }
    if !session
        .workflows()
        .add_signal(job, name, payload, MAX_UNRECEIVED)
        .await?
    {
        let problem = format!(
            "has {MAX_UNRECEIVED} signals that it has not received, which is the \
             limit; send this one when it has caught up"
        );
        return Err(Error::invalid(format!("job {job}"), problem));
    }
    let woken = session.workflows().wake(&[job]).await?.pop();
    Ok(woken.map(|queue| Notification::Insert { queue }))
}

impl Engine {
    /// Sends a signal to a job, and wakes the job if it [waits](Attempt::wait_for_signal) for one of
    /// that name. Otherwise the signal is kept until it does. Signals of one name are received in
    /// the order in which they were sent, one by each wait.
    ///
    /// With [`tx`](Operation::tx), the job's row is locked until that transaction ends, and the job
    /// makes no progress meanwhile.
    ///
    /// Fails if the job is [missing](Error::JobNotFound) or [finished](Error::JobFinished), if it
    /// has 1,000 signals that it has not received, or if the payload's JSON is over 1 MiB.
    pub fn signal(
        &self,
        job: JobId,
        name: &str,
        payload: &(impl Serialize + ?Sized),
    ) -> Operation<'_, ()> {
        let signal =
            check_name(name).and_then(|name| Ok((name.to_owned(), check_payload(name, payload)?)));
        self.change(signal, move |session, (name, payload)| {
            Box::pin(async move { Ok(((), send(session, job, &name, &payload).await?)) })
        })
    }

    /// Like [`Self::signal`], for the job that `job` would be a [duplicate](crate::job::Unique) of
    /// if it were inserted now. It returns that job's id.
    ///
    /// Fails with [`Error::NoKeyHolder`] if there is none.
    ///
    /// ```
    /// # use braidway::{Engine, Error, InsertOptions, JobArgs, job::Unique};
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Pay {
    ///     order: i64,
    /// }
    ///
    /// impl JobArgs for Pay {
    ///     const KIND: &'static str = "pay";
    ///
    ///     fn insert_options(&self) -> InsertOptions {
    ///         InsertOptions::new().unique(Unique::new().by_field("order"))
    ///     }
    /// }
    ///
    /// async fn approve(engine: &Engine, order: i64) -> Result<(), Error> {
    ///     engine.signal_unique(Pay { order }, "approval", &true).await.map(drop)
    /// }
    /// ```
    pub fn signal_unique(
        &self,
        job: impl Into<AnyJob>,
        name: &str,
        payload: &(impl Serialize + ?Sized),
    ) -> Operation<'_, JobId> {
        let signal = check_name(name).and_then(|name| {
            Ok((
                self.prepare(job.into())?,
                name.to_owned(),
                check_payload(name, payload)?,
            ))
        });
        self.change(signal, move |session, (job, name, payload)| {
            Box::pin(async move {
                let job = Prepared::date(vec![job], session).await?.swap_remove(0);
                let Some(key) = job.unique_key else {
                    let problem = "is not unique, so it names no job; give it the `unique` option";
                    return Err(Error::invalid(
                        format!("the `{}` job to signal", job.kind),
                        problem,
                    ));
                };
                let id = session.jobs().key_holder(&key).await?;
                let id = id.ok_or(Error::NoKeyHolder { kind: job.kind })?;
                Ok((id, send(session, id, &name, &payload).await?))
            })
        })
    }

    /// Takes back the oldest signal of this name that a job has not received, and returns its
    /// payload as JSON. Use it on a signal whose payload has parked the job.
    pub fn withdraw_signal(&self, job: JobId, name: &str) -> Operation<'_, Option<String>> {
        self.change(check_name(name).map(str::to_owned), move |session, name| {
            Box::pin(async move {
                session
                    .jobs()
                    .lock_job(job)
                    .await?
                    .ok_or(Error::JobNotFound(job))?;
                Ok((session.workflows().take_signal(job, &name).await?, None))
            })
        })
    }
}

impl Attempt {
    /// Waits for a [signal](Engine::signal), using no worker, and gives its payload. It gives
    /// `None` if there is none when `timeout` has passed since the job first came here.
    ///
    /// This is a step named after the signal, so calling it again gives the same answer. To
    /// receive several of one name, use [`Self::wait_for_signal_as`].
    ///
    /// `T` parses the payload's JSON, whatever wrote it, so a `Deserialize` that converts does so
    /// here. A payload that is not a `T` parks the job, and stays unreceived.
    ///
    /// Return its error with `?`, since that is how the job is suspended.
    ///
    /// # Cancel safety
    ///
    /// A signal is taken in the transaction that records it, so dropping the future loses none.
    pub async fn wait_for_signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<T>, JobError> {
        self.wait_for_signal_as(name, name, timeout).await
    }

    /// Like [`Self::wait_for_signal`], as a step with a name of its own.
    pub async fn wait_for_signal_as<T: DeserializeOwned>(
        &self,
        step: &str,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<T>, JobError> {
        let wait = NewWait {
            step,
            kind: "signal",
            signal: Some(check_name(name)?),
            limit: timeout,
        };
        let job = self.row().id;
        // A list of one or none, since a payload may itself be null.
        let terms = Terms {
            wait,
            signals: &[],
            lapse: Some(Vec::new()),
        };
        let received = self.wait(terms, move |session, standing| {
            Box::pin(async move {
                let Some(payload) = session.workflows().take_signal(job, name).await? else {
                    return Ok(standing.expired.then(Vec::<Json>::new));
                };
                self.check_signal::<T>(step, &payload)?;
                Ok(Some(vec![RawValue::from_string(payload)?]))
            })
        });
        let payload = received.await?.pop();
        let decode = |payload: Json| self.decode(step, "its signal", payload.get());
        payload.map(decode).transpose()
    }

    /// Parks the job if the payload of the signal that `step` is about to take is not a `T`.
    pub(super) fn check_signal<T: DeserializeOwned>(
        &self,
        step: &str,
        payload: &str,
    ) -> Result<(), JobError> {
        let what = "the oldest unreceived signal, which can be withdrawn,";
        self.decode::<T>(step, what, payload).map(drop)
    }
}
