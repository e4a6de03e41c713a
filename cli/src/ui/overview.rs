//! The first page: what is wrong, and how much is going on.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use braidway::JobState;
use braidway::inspect::{Finding, Severity};

use super::page::{Frame, Reply, render};
use super::queues::Queues;
use super::runs::RunTable;
use super::state::Ui;
use super::text::sentence;
use crate::human;

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    frame: Frame,
    findings: Arc<Vec<Finding>>,
    queues: Queues,
    runs: RunTable,
}

impl OverviewPage {
    const MAX_QUEUES: usize = 10;

    /// The findings that ask for something, problems first, each with its badge's class and word.
    fn concerns(&self) -> Vec<(&Finding, &str, &str)> {
        let concerns = self.findings.iter().filter_map(|f| match f.severity {
            Severity::Problem => Some((f, "bad", "problem")),
            Severity::Warning => Some((f, "warn", "warning")),
            Severity::Ok => None,
        });
        let mut concerns = Vec::from_iter(concerns);
        concerns.sort_by_key(|(finding, ..)| finding.severity != Severity::Problem);
        concerns
    }
}

pub(super) async fn show(State(ui): State<Ui>) -> Reply {
    render(OverviewPage {
        frame: ui.frame("/"),
        findings: ui.readings.findings.get(ui.engine.diagnose()).await?,
        queues: Queues::read(&ui).await?,
        runs: RunTable::read(&ui.engine, None, 5).await?,
    })
}
