//! What every page has: the frame around it, and the page that takes its place when it fails.

use std::fmt::Display;

use askama::Template;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use braidway::Error;

use super::text::sentence;
use crate::password;

/// What a handler returns. `?` turns the engine's errors into a page.
pub(super) type Reply = Result<Response, Problem>;

/// What `base.html` needs. Each page's template has one, in a field named `frame`.
pub(super) struct Frame {
    /// The path of the current entry of the navigation, such as `/jobs`.
    pub(super) section: &'static str,
    /// Whether to leave out the buttons that change something.
    pub(super) read_only: bool,
    /// The database's name, unless the visitor has not been let in.
    pub(super) database: Option<String>,
    pub(super) signed_in: bool,
}

impl Frame {
    const SECTIONS: [(&str, &str); 5] = [
        ("/", "Overview"),
        ("/runs", "Runs"),
        ("/queues", "Queues"),
        ("/jobs", "Jobs"),
        ("/processes", "Processes"),
    ];

    /// A frame that tells nothing.
    pub(super) const BLANK: Self = Self {
        section: "",
        read_only: false,
        database: None,
        signed_in: false,
    };

    pub(super) fn sections(&self) -> [(&'static str, &'static str); 5] {
        Self::SECTIONS
    }
}

pub(super) fn render(page: impl Template) -> Reply {
    Ok(Html(page.render().map_err(Problem::internal)?).into_response())
}

/// Why a request was refused or failed.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    status: StatusCode,
    title: &'static str,
    detail: String,
    /// Whether following a link to the same address would be allowed.
    may_continue: bool,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    frame: Frame,
    problem: Problem,
}

impl Problem {
    pub(super) fn new(status: StatusCode, title: &'static str, detail: impl Display) -> Self {
        Self {
            status,
            title,
            detail: sentence(&password::scrub(&detail.to_string())),
            may_continue: false,
        }
    }

    pub(super) fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not found", detail)
    }

    pub(super) fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That cannot be done", detail)
    }

    pub(super) fn internal(detail: impl Display) -> Self {
        let title = "Something went wrong";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, title, detail)
    }

    pub(super) fn may_continue(self, may_continue: bool) -> Self {
        Self {
            may_continue,
            ..self
        }
    }

    /// Gives a response that stands for a problem its page. Handlers and guards leave that to this,
    /// so that they need no frame.
    pub(super) fn dress(mut response: Response, frame: impl FnOnce() -> Frame) -> Response {
        let Some(problem) = response.extensions_mut().remove::<Self>() else {
            return response;
        };
        let (head, _) = response.into_parts();
        let frame = frame();
        (head, render(ProblemPage { frame, problem })).into_response()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let conflict = |detail| Self::new(StatusCode::CONFLICT, "That cannot be done", detail);
        match error {
            Error::JobNotFound(_) | Error::QueueNotFound(_) | Error::RunNotFound(_) => {
                Self::not_found(error)
            }
            Error::Invalid { .. } => Self::invalid(error),
            Error::Run { .. } => conflict(error.to_string()),
            _ if error.is_unique_violation() => {
                conflict("Another job holds this job's unique key. Cancel that one first.".into())
            }
            _ if error.is_transient() => {
                let title = "The database is not answering";
                Self::new(StatusCode::SERVICE_UNAVAILABLE, title, error)
            }
            _ => Self::internal(error),
        }
    }
}
