//! `braidway jobs retry`, `cancel`, `signal` and `withdraw-signal`.

use braidway::workflow::Awaited;
use braidway::{Engine, Error, JobId, JobRow, JobState};
use serde::Serialize;
use serde_json::{Value, json};

use super::arguments;
use super::json::{Given, Job};
use crate::escape;
use crate::failure::Failure;
use crate::human;
use crate::output::{self, Output};

#[derive(Clone, Copy)]
pub(super) enum Change {
    Retry,
    Cancel,
}

impl Change {
    /// Changes each job by itself, so that one that cannot be changed holds up no other.
    pub(super) async fn run(
        self,
        engine: &Engine,
        ids: &[JobId],
        output: Output,
    ) -> Result<(), Failure> {
        #[derive(Serialize)]
        struct Json<'a> {
            jobs: Vec<Job<'a>>,
            failed: Vec<Value>,
        }
        let (mut rows, mut failed, mut outage) = (Vec::new(), Vec::new(), false);
        for &id in ids {
            let outcome = match self {
                // Each would wait as long again.
                _ if outage => Err(None),
                Self::Retry => engine.retry_job(id).await.map_err(Some),
                Self::Cancel => engine.cancel_job(id).await.map_err(Some),
            };
            match outcome {
                Ok(row) => rows.push(row),
                Err(error) => {
                    outage = error.as_ref().is_none_or(Error::is_transient);
                    let failure = explain(id, error);
                    output::report(&failure);
                    failed.push(json!({ "id": id.0, "error": failure.to_string() }));
                }
            }
        }
        let jobs = rows.iter().map(Job::from).collect();
        let json = Json { jobs, failed };
        output.show(&json, || {
            String::from_iter(rows.iter().map(|row| self.sentence(row)))
        })?;
        match json.failed.len() {
            0 => Ok(()),
            count => Err(Failure::new(format!(
                "{count} of {} could not be changed",
                human::counted(ids.len() as u64, "job")
            ))),
        }
    }

    fn sentence(self, job: &JobRow) -> String {
        let JobRow { id, state, .. } = job;
        match (self, state) {
            (Self::Retry, JobState::Available) | (Self::Cancel, JobState::Cancelled) => {
                format!("Job {id} is {state}.\n")
            }
            (Self::Cancel, JobState::Running) => {
                format!("Job {id} is running, and its attempt has been asked to end.\n")
            }
            _ => format!("Job {id} is {state}, and was left as it is.\n"),
        }
    }
}

/// Why a job was not changed. Without an error, it was not tried.
fn explain(id: JobId, error: Option<Error>) -> Failure {
    Failure::new(match error {
        None => format!("job {id} was not tried; run this again once the database answers"),
        Some(error) if error.is_unique_violation() => {
            format!(
                "job {id} is unique, and another job has its key; cancel or delete that one first"
            )
        }
        Some(error @ Error::Database(_)) => format!("job {id}: {}", Failure::from(error)),
        Some(error) => return error.into(),
    })
}

#[derive(clap::Args)]
pub(crate) struct Signal {
    /// The job
    #[arg(value_parser = arguments::id)]
    id: JobId,
    /// The signal's name
    name: String,
    /// What the job's wait gives
    #[arg(value_name = "PAYLOAD_JSON", value_parser = Given::argument)]
    #[arg(default_value = "null", allow_negative_numbers = true)]
    payload: Given,
}

impl Signal {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let Self { id, name, payload } = self;
        let waits = engine.waits(id).await?.into_iter();
        let awaited = Vec::from_iter(waits.filter_map(|wait| match wait.awaited {
            Awaited::Signal { name, .. } => Some(name),
            _ => None,
        }));
        engine.signal(id, &name, &payload.text).await?;
        let text = || {
            let mut text = format!("Sent the signal {} to job {id}.", escape::visible(&name));
            if !awaited.is_empty() && !awaited.contains(&name) {
                let others = awaited.join(" and ");
                let others = escape::visible(&others);
                text += &format!(" It is kept for later, since the job waits for {others}.");
            }
            text
        };
        output.show(&json!({ "id": id.0, "signal": name }), text)
    }
}

#[derive(clap::Args)]
pub(crate) struct Withdraw {
    /// The job
    #[arg(value_parser = arguments::id)]
    id: JobId,
    /// The signal's name
    name: String,
}

impl Withdraw {
    pub(super) async fn run(self, engine: &Engine, output: Output) -> Result<(), Failure> {
        let Self { id, name } = self;
        let shown = escape::visible(&name);
        if engine.withdraw_signal(id, &name).await?.is_none() {
            let problem = format!("job {id} has no unreceived signal {name:?}; check the name");
            return Err(Failure::new(problem));
        }
        let text = || format!("Withdrew the signal {shown} from job {id}.");
        output.show(&json!({ "id": id.0, "signal": name }), text)
    }
}
