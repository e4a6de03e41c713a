//! The queues, and pausing them.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Form, State};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use braidway::JobState;
use braidway::inspect::{Count, QueueStats, Throughput};
use serde::Deserialize;

use super::chart::{self, Chart};
use super::page::{Frame, Problem, Reply, render};
use super::state::Ui;
use crate::human;

pub(super) fn routes() -> Router<Ui> {
    Router::new()
        .route("/queues", get(list))
        .route("/queues/pause", post(pause))
        .route("/queues/resume", post(resume))
}

/// What the table of queues shows, here and in the overview.
pub(super) struct Queues {
    pub(super) stats: Arc<Vec<QueueStats>>,
    throughput: Arc<Throughput>,
}

impl Queues {
    pub(super) const COLUMNS: [JobState; 5] = [
        JobState::Available,
        JobState::Running,
        JobState::Scheduled,
        JobState::Retryable,
        JobState::Discarded,
    ];

    pub(super) async fn read(ui: &Ui) -> Result<Self, Problem> {
        let throughput = ui.engine.throughput(chart::WINDOW, chart::BUCKETS);
        Ok(Self {
            stats: ui.readings.queues.get(ui.engine.queue_stats()).await?,
            throughput: ui.readings.throughput.get(throughput).await?,
        })
    }

    pub(super) fn chart(&self) -> Chart {
        Chart::of_all(&self.throughput)
    }

    pub(super) fn chart_of(&self, queue: &QueueStats) -> Chart {
        Chart::of_queue(&self.throughput, &queue.name)
    }

    /// The jobs in a state, in all queues.
    pub(super) fn total(&self, state: JobState) -> String {
        let counts = || self.stats.iter().map(|queue| queue.count(state));
        human::capped(Count {
            jobs: counts().map(|count| count.jobs).sum(),
            capped: self.is_cut() || counts().any(|count| count.capped),
        })
    }

    /// Whether there may be more queues than these.
    pub(super) fn is_cut(&self) -> bool {
        self.stats.len() >= crate::queues::MOST
    }
}

#[derive(Template)]
#[template(path = "queues.html")]
struct QueuesPage {
    frame: Frame,
    queues: Queues,
}

async fn list(State(ui): State<Ui>) -> Reply {
    let (frame, queues) = (ui.frame("/queues"), Queues::read(&ui).await?);
    render(QueuesPage { frame, queues })
}

/// In the body, since another client may have given a queue a name that no path can hold.
#[derive(Deserialize)]
struct Chosen {
    queue: String,
}

impl Chosen {
    fn name(self) -> Result<String, Problem> {
        match &*self.queue {
            braidway::queue::ALL => Err(Problem::invalid("`*` would mean every queue; name one.")),
            _ => Ok(self.queue),
        }
    }
}

async fn pause(State(ui): State<Ui>, Form(chosen): Form<Chosen>) -> Reply {
    ui.engine.pause_queue(chosen.name()?).await?;
    changed(&ui).await
}

async fn resume(State(ui): State<Ui>, Form(chosen): Form<Chosen>) -> Reply {
    ui.engine.resume_queue(chosen.name()?).await?;
    changed(&ui).await
}

async fn changed(ui: &Ui) -> Reply {
    ui.readings.queues.forget().await;
    Ok(Redirect::to("/queues").into_response())
}
