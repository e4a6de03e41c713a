//! The list of jobs, newest first, with its filters.

use std::time::Duration;

use askama::Template;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use braidway::job::{Cursor, Filter};
use braidway::{DatabaseError, Error, JobId, JobRow, JobState};
use serde::Deserialize;

use super::page::{Frame, Problem, Reply, render};
use super::state::Ui;
use super::text::{brief, when};
use crate::jobs::view;

const PAGE: usize = 50;

/// Within the request's deadline, so that the filters can be shown with the advice.
const SEARCH: Duration = Duration::from_secs(4);

/// The form's fields. One that is empty is no condition.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    state: String,
    queue: String,
    kind: String,
    tag: String,
    id: String,
    after: String,
}

impl Search {
    /// The conditions that were given.
    fn conditions(&self) -> Vec<(&str, &str)> {
        let mut all = vec![
            ("state", &*self.state),
            ("queue", &self.queue),
            ("kind", &self.kind),
            ("tag", &self.tag),
            ("id", &self.id),
        ];
        all.retain(|(_, value)| !value.is_empty());
        all
    }

    fn filter(&self) -> Result<Filter, Problem> {
        let mut filter = Filter::new().abridged().descending().limit(PAGE as u32);
        for (name, value) in self.conditions() {
            let unknown = || Problem::invalid(format!("{:?} is not a job's {name}.", brief(value)));
            filter = match name {
                "state" => {
                    let states = [view::state_named(value).ok_or_else(unknown)?];
                    filter.states(states).order(view::usual_order(&states))
                }
                "queue" => filter.queues([value]),
                "kind" => filter.kinds([value]),
                "tag" => filter.any_tag([value]),
                _ => filter.ids([JobId(value.trim().parse().map_err(|_| unknown())?)]),
            };
        }
        if !self.after.is_empty() {
            filter = filter.after(self.after.parse().map_err(Problem::invalid)?);
        }
        Ok(filter.timeout(SEARCH))
    }
}

#[derive(Template)]
#[template(path = "jobs.html")]
struct JobsPage {
    frame: Frame,
    search: Search,
    jobs: Vec<JobRow>,
    /// Where the next page begins, if this one is full.
    older: Option<Cursor>,
    timed_out: bool,
}

impl JobsPage {
    /// The last error, unless the job got over it.
    fn trouble(&self, job: &JobRow) -> Option<String> {
        let last = job.errors.last().map(|failure| brief(&failure.error));
        last.filter(|_| job.state != JobState::Completed)
    }
}

pub(super) async fn list(State(ui): State<Ui>, Query(search): Query<Search>) -> Reply {
    let (status, jobs, cursor) = match ui.engine.jobs(search.filter()?).await {
        Ok(page) => (StatusCode::OK, page.jobs, page.cursor),
        Err(Error::Database(DatabaseError::TimedOut { .. })) => {
            (StatusCode::SERVICE_UNAVAILABLE, Vec::new(), None)
        }
        Err(error) => return Err(error.into()),
    };
    let page = render(JobsPage {
        frame: ui.frame("/jobs"),
        search,
        older: cursor.filter(|_| jobs.len() == PAGE),
        jobs,
        timed_out: status != StatusCode::OK,
    })?;
    Ok((status, page).into_response())
}
