//! One job, and retrying or cancelling it.

use askama::Template;
use axum::Router;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use braidway::extension::{AttemptLog, JobLog};
use braidway::replay::{Entry, Recorded};
use braidway::workflow::{Awaited, Wait};
use braidway::{Error, JobId, JobRow, JobState};

use super::page::{Frame, Problem, Reply, render};
use super::state::Ui;
use super::text::{Excerpt, brief, when};
use crate::human;
use crate::jobs::view::{self, Metadata};

/// The most bytes of the arguments, the output, the metadata, an error or an attempt's log.
const MAX_TEXT: usize = 32 * 1024;
const MAX_STEP_TEXT: usize = 2 * 1024;

/// The most errors and logs, and the most steps and waits.
const MAX_ATTEMPTS: usize = 25;
const MAX_STEPS: usize = 200;

pub(super) fn routes() -> Router<Ui> {
    Router::new()
        .route("/jobs/{id}", get(show))
        .route("/jobs/{id}/retry", post(retry))
        .route("/jobs/{id}/cancel", post(cancel))
}

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    frame: Frame,
    job: JobRow,
    output: Option<Excerpt>,
    /// The members that have no place of their own on the page.
    metadata: Option<Excerpt>,
    cancelling: bool,
    logs: Vec<AttemptLog>,
    steps: Vec<Entry>,
    waits: Vec<Wait>,
}

impl JobPage {
    /// The button's word, if the job is not running or in line already.
    fn retry(&self) -> Option<&str> {
        match self.job.state {
            JobState::Running | JobState::Available => None,
            JobState::Scheduled | JobState::Pending => Some("Run now"),
            JobState::Completed => Some("Run again"),
            _ => Some("Retry"),
        }
    }

    fn last_steps(&self) -> &[Entry] {
        &self.steps[self.steps.len().saturating_sub(MAX_STEPS)..]
    }

    /// A badge's class and word, and what the step came to.
    fn outcome(&self, step: &Entry) -> (&str, &str, Excerpt) {
        let (word, json) = view::outcome(&step.recorded);
        let tone = match step.recorded {
            Recorded::Value(_) => "good",
            Recorded::Version(_) | Recorded::Branch(_) => "",
            _ => "bad",
        };
        // A label or an error reads better without its quotes and escapes.
        let text = match step.recorded {
            Recorded::Value(_) => json,
            _ => serde_json::from_str(&json).unwrap_or(json),
        };
        (tone, word, Excerpt::start(&text, MAX_STEP_TEXT))
    }
}

fn job_id(text: &str) -> Result<JobId, Problem> {
    let id = text.parse().map(JobId);
    id.map_err(|_| Problem::not_found("A job's id is a number."))
}

async fn show(State(ui): State<Ui>, Path(id): Path<String>) -> Reply {
    let id = job_id(&id)?;
    let job = ui.engine.job(id).await?.ok_or(Error::JobNotFound(id))?;
    let (steps, waits) = (ui.engine.steps(id).await?, ui.engine.waits(id).await?);

    let Metadata { output, others } = Metadata::of(&job);
    let cancelling = job.state == JobState::Running && others.contains_key("cancel_attempted_at");
    let rest = serde_json::to_string(&others).map_err(Problem::internal)?;
    render(JobPage {
        frame: ui.frame("/jobs"),
        output: output.map(|json| Excerpt::json(json.get(), MAX_TEXT)),
        metadata: (!others.is_empty()).then(|| Excerpt::json(&rest, MAX_TEXT)),
        cancelling,
        logs: JobLog::read(&job),
        job,
        steps,
        waits,
    })
}

async fn retry(State(ui): State<Ui>, Path(id): Path<String>) -> Reply {
    changed(ui.engine.retry_job(job_id(&id)?).await?)
}

async fn cancel(State(ui): State<Ui>, Path(id): Path<String>) -> Reply {
    changed(ui.engine.cancel_job(job_id(&id)?).await?)
}

fn changed(job: JobRow) -> Reply {
    Ok(Redirect::to(&format!("/jobs/{}", job.id)).into_response())
}
