//! The processes, and whether they live.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use braidway::inspect::{Leader, Liveness, ProcessInfo};

use super::page::{Frame, Reply, render};
use super::state::Ui;
use super::text::when;
use crate::human;

#[derive(Template)]
#[template(path = "processes.html")]
struct ProcessesPage {
    frame: Frame,
    processes: Arc<Vec<ProcessInfo>>,
    leader: Option<Leader>,
}

impl ProcessesPage {
    const MAX_NAMES: usize = 8;

    fn alive(&self) -> usize {
        let processes = self.processes.iter();
        processes.filter(|p| p.liveness == Liveness::Alive).count()
    }

    /// A badge's class, its word and what that means.
    fn health(&self, process: &ProcessInfo) -> (&str, &str, &str) {
        match process.liveness {
            Liveness::Alive => ("good", "alive", ""),
            Liveness::LeaseExpired => ("warn", "lease expired", "It is frozen, cut off or gone."),
            _ => ("bad", "dead", "Another process will recover its jobs."),
        }
    }
}

pub(super) async fn list(State(ui): State<Ui>) -> Reply {
    render(ProcessesPage {
        frame: ui.frame("/processes"),
        processes: ui.readings.processes.get(ui.engine.processes()).await?,
        leader: ui.engine.leader().await?,
    })
}
