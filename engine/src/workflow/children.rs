//! Starting jobs and waiting for their outputs.

use braidway_store::{ChildOutcomes, ChildRow, MAX_DELAY, NewWait, Session};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::wait::Json;
use crate::job::{AnyJob, Attempt, Prepared, name_parent};
use crate::replay::{StepLimits, Terms};
use crate::{Error, InsertOptions, JobError, JobId, JobState};

/// The most children of one step.
const MAX_CHILDREN: usize = 100_000;

/// Why a [child](Attempt::children) gave no output.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChildError {
    /// It was given up.
    #[error("child job {id} was discarded: {error}")]
    Discarded {
        /// The child.
        id: JobId,
        /// Its last error, or nothing.
        error: String,
    },
    /// It was called off.
    #[error("child job {0} was cancelled")]
    Cancelled(JobId),
    /// Its row was deleted before it had finished.
    #[error("child job {0} was deleted before it finished")]
    Vanished(JobId),
}

/// How a child ended, as it is recorded after its id.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Ending {
    Completed(Json),
    Discarded(String),
    Cancelled,
    Vanished,
}

fn ending(child: ChildRow) -> Result<(i64, Ending), JobError> {
    let ending = match (child.state, child.outcome) {
        (Some(JobState::Completed), None) => Ending::Completed(RawValue::NULL.to_owned()),
        (Some(JobState::Completed), Some(json)) => Ending::Completed(RawValue::from_string(json)?),
        (Some(JobState::Cancelled), _) => Ending::Cancelled,
        (Some(_), error) => Ending::Discarded(error.unwrap_or_default()),
        (None, _) => Ending::Vanished,
    };
    Ok((child.id.0, ending))
}

impl Attempt {
    /// Starts `jobs`, once however often the worker runs, and waits for all of them to end,
    /// using no worker. It gives the [output](Self::set_output) of each, in the order of `jobs`,
    /// or why it has none. A child that sets no output gives null, which `()` reads.
    ///
    /// They are inserted like any others, with their options and the insert hooks. If one is a
    /// unique duplicate, the job that holds its key is waited for in its place. Cancelling this job
    /// cancels those that no other job awaits.
    ///
    /// `T` parses each output's JSON, whatever wrote it, so a `Deserialize` that converts does so
    /// here. An output that is not a `T` parks this job.
    ///
    /// Return its error with `?`, since that is how the job is suspended.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, either all the children have been started or none.
    pub async fn children<T: DeserializeOwned>(
        &self,
        step: &str,
        jobs: impl IntoIterator<Item: Into<AnyJob>>,
    ) -> Result<Vec<Result<T, ChildError>>, JobError> {
        let jobs = Vec::from_iter(jobs.into_iter().take(MAX_CHILDREN + 1).map(Into::into));
        let wait = NewWait {
            step,
            kind: "children",
            signal: None,
            limit: MAX_DELAY,
        };
        let terms = Terms {
            wait,
            signals: &[],
            lapse: None,
        };
        let endings = self.wait(terms, move |session, standing| {
            Box::pin(async move {
                if standing.is_new {
                    self.start_children(session, step, jobs).await?;
                }
                let limit = self.engine().part::<StepLimits>().step_bytes;
                match session
                    .workflows()
                    .children(self.row().id, step, limit)
                    .await?
                {
                    ChildOutcomes::Unfinished => Ok(None),
                    ChildOutcomes::TooLarge(size) => Err(JobError::park(format!(
                        "its children gave {size} bytes, over the limit of \
                         {limit}; raise `max_step_bytes`, and retry the job"
                    ))),
                    ChildOutcomes::Finished(rows) => {
                        let endings = rows.into_iter().map(ending);
                        endings.collect::<Result<Vec<_>, _>>().map(Some)
                    }
                }
            })
        });
        let outcome = |(id, ending)| {
            let id = JobId(id);
            Ok(match ending {
                Ending::Completed(output) => Ok(self.decode(
                    step,
                    format_args!("the output of child job {id}"),
                    output.get(),
                )?),
                Ending::Discarded(error) => Err(ChildError::Discarded { id, error }),
                Ending::Cancelled => Err(ChildError::Cancelled(id)),
                Ending::Vanished => Err(ChildError::Vanished(id)),
            })
        };
        endings.await?.into_iter().map(outcome).collect()
    }

    async fn start_children(
        &self,
        session: &mut Session<'_>,
        step: &str,
        jobs: Vec<AnyJob>,
    ) -> Result<(), Error> {
        let refuse = |problem| Err(Error::invalid(format!("the step {step:?}"), problem));
        let (engine, parent) = (self.engine(), self.row().id);
        if jobs.len() > MAX_CHILDREN {
            return refuse("has over 100,000 children; split them among several steps");
        }
        if jobs.is_empty() {
            return Ok(());
        }
        let jobs = engine.prepare_all(jobs, &InsertOptions::new())?;
        let mut jobs = Prepared::date(jobs, session).await?;
        jobs.iter_mut().for_each(|job| name_parent(job, parent));
        let rows = engine.insert_on(session, jobs).await?;
        let children = Vec::from_iter(rows.iter().map(|row| row.id));
        if children.contains(&parent) {
            return refuse("would wait for its own job, whose unique key one of its children has");
        }
        Ok(session.workflows().adopt(parent, step, &children).await?)
    }
}
