//! Where the pages of runs are.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use braidway::pipeline::RunId;

use crate::ui::page::Problem;
use crate::ui::state::Ui;

pub(super) const SECTION: &str = "/runs";

/// The run that a request's path names.
pub(super) struct Id(pub(super) RunId);

impl FromRequestParts<Ui> for Id {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, ui: &Ui) -> Result<Self, Problem> {
        match Path::from_request_parts(parts, ui).await {
            Ok(Path(id)) => Ok(Self(RunId(id))),
            Err(_) => Err(Problem::not_found("A run's id is a number.")),
        }
    }
}
