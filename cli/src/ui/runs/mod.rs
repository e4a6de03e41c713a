//! Pipeline runs: the list, each run with its graph, and its rejects.

mod graph;
mod grid;
mod layout;
mod path;
mod rejects;

use askama::Template;
use askama::filters::HtmlSafe;
use axum::Router;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use braidway::pipeline::{RunId, RunInfo, RunState};
use braidway::{Engine, Error};
use serde::Deserialize;

use self::graph::Graph;
use self::path::{Id, SECTION};
use self::rejects::RejectTable;
use super::page::{Frame, Problem, Reply, render};
use super::state::Ui;
use super::text::{file_name, when};
use crate::human;
use crate::runs::{has_absorbed, is_over, page};

pub(super) const STYLE: &str = include_str!("../../../assets/runs.css");

const PAGE: usize = 25;

/// The rejects on a run's own page.
const LATEST_REJECTS: usize = 5;

pub(super) fn routes() -> Router<Ui> {
    Router::new()
        .route("/runs", get(list))
        .route("/runs/{id}", get(show))
        .route("/runs/{id}/pause", post(pause))
        .route("/runs/{id}/resume", post(resume))
        .route("/runs/{id}/cancel", get(ask_to_cancel).post(cancel))
        .route("/runs/{id}/retry-rejects", post(retry_rejects))
        .route("/runs/{id}/rejects", get(rejects::list))
        .route("/runs/{id}/rejects.csv", get(rejects::download))
}

/// Some runs, newest first. A page that has it also needs `runs.css`.
#[derive(Template)]
#[template(path = "runs/table.html")]
pub(super) struct RunTable {
    runs: Vec<RunInfo>,
    /// The last of them, if there are older ones.
    older: Option<RunId>,
}

impl HtmlSafe for RunTable {}

impl RunTable {
    pub(super) async fn read(
        engine: &Engine,
        before: Option<i64>,
        most: usize,
    ) -> Result<Self, Error> {
        let (runs, older) = page(engine, None, before.map(RunId), most).await?;
        Ok(Self { runs, older })
    }
}

#[derive(Deserialize)]
struct Paging {
    before: Option<i64>,
}

#[derive(Template)]
#[template(path = "runs/list.html")]
struct ListPage {
    frame: Frame,
    table: RunTable,
    is_first: bool,
}

async fn list(State(ui): State<Ui>, Query(Paging { before }): Query<Paging>) -> Reply {
    render(ListPage {
        frame: ui.frame(SECTION),
        table: RunTable::read(&ui.engine, before, PAGE).await?,
        is_first: before.is_none(),
    })
}

#[derive(Template)]
#[template(path = "runs/run.html")]
struct RunPage {
    frame: Frame,
    run: RunInfo,
    graph: Graph,
    /// Whether it is running, and was seen to commit nothing lately.
    is_still: bool,
    rejects: RejectTable,
}

async fn show(State(ui): State<Ui>, Id(id): Id) -> Reply {
    let run = ui.engine.run_info(id).await?;
    let pace = ui.rates.observe(&run);
    let mut rejects = ui.engine.reject_page(run.id, None, None).await?.rejects;
    rejects.truncate(LATEST_REJECTS);
    render(RunPage {
        frame: ui.frame(SECTION),
        graph: Graph::new(&run, pace.rates.as_deref()),
        is_still: pace.is_still,
        rejects: RejectTable(rejects),
        run,
    })
}

#[derive(Template)]
#[template(path = "runs/cancel.html")]
struct CancelPage {
    frame: Frame,
    run: RunInfo,
}

async fn ask_to_cancel(State(ui): State<Ui>, Id(id): Id) -> Reply {
    let run = ui.engine.run_info(id).await?;
    if ui.read_only || is_over(&run) {
        return back_to(id);
    }
    let frame = ui.frame(SECTION);
    render(CancelPage { frame, run })
}

async fn cancel(State(ui): State<Ui>, Id(id): Id) -> Reply {
    ui.engine.cancel_run(id).await?;
    back_to(id)
}

async fn pause(State(ui): State<Ui>, Id(id): Id) -> Reply {
    ui.engine.pause_run(id).await?;
    back_to(id)
}

async fn resume(State(ui): State<Ui>, Id(id): Id) -> Reply {
    ui.engine.resume_run(id).await?;
    back_to(id)
}

async fn retry_rejects(State(ui): State<Ui>, Id(id): Id) -> Reply {
    // Millions of rejects take longer to mark than a request may last.
    let retry = tokio::spawn(async move { ui.engine.retry_rejects(id).await });
    retry.await.map_err(Problem::internal)??;
    back_to(id)
}

fn back_to(id: RunId) -> Reply {
    Ok(Redirect::to(&format!("/runs/{id}")).into_response())
}

/// The class that colours a run's state.
fn tone(run: &RunInfo) -> &'static str {
    match run.state {
        RunState::Running => "busy",
        RunState::Paused => "warn",
        RunState::Finished => "good",
        RunState::Failed(_) => "bad",
        RunState::Cancelled => "over",
    }
}
