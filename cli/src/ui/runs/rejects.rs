//! A run's rejects: by cause, in pages, and all of them as a file.

use std::time::Duration;

use askama::Template;
use askama::filters::HtmlSafe;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use braidway::pipeline::{Cause, ExportFormat, Reject, RunId, RunInfo};
use braidway::{BoxError, Engine};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::path::{Id, SECTION};
use crate::human;
use crate::ui::page::{Frame, Problem, Reply, render};
use crate::ui::state::Ui;
use crate::ui::text::{Excerpt, brief, file_name};

/// The most bytes of a reason or a record that a page shows.
const EXCERPT: usize = 2000;

/// The most causes that a page shows.
const CAUSES: usize = 5;

/// Counting reads every reject, so the page goes without causes if that takes longer than this.
const COUNTING: Duration = Duration::from_secs(2);

/// A download outlasts its request's turn at the database, so it has a limit of its own.
static DOWNLOADS: Semaphore = Semaphore::const_new(4);

/// How far an export may be ahead of its client.
const BUFFER_BYTES: usize = 64 * 1024;

#[derive(Template)]
#[template(path = "runs/reject_table.html")]
pub(super) struct RejectTable(pub(super) Vec<Reject>);

impl HtmlSafe for RejectTable {}

#[derive(Deserialize)]
pub(super) struct Choice {
    stage: Option<String>,
    before: Option<i64>,
}

#[derive(Template)]
#[template(path = "runs/rejects.html")]
struct RejectsPage {
    frame: Frame,
    run: RunInfo,
    choice: Choice,
    /// `None` if they could not be counted.
    causes: Option<Vec<Cause>>,
    rejects: RejectTable,
    older: Option<i64>,
}

pub(super) async fn list(State(ui): State<Ui>, Id(id): Id, Query(choice): Query<Choice>) -> Reply {
    let run = ui.engine.run_info(id).await?;
    let stage = choice.stage.as_deref();
    let page = ui.engine.reject_page(run.id, stage, choice.before).await?;
    let causes = match choice.before {
        None => commonest_causes(&ui.engine, id, stage).await,
        Some(_) => Some(Vec::new()),
    };
    render(RejectsPage {
        frame: ui.frame(SECTION),
        run,
        choice,
        causes,
        rejects: RejectTable(page.rejects),
        older: page.older,
    })
}

async fn commonest_causes(engine: &Engine, run: RunId, stage: Option<&str>) -> Option<Vec<Cause>> {
    let counted = timeout(COUNTING, engine.reject_causes(run)).await;
    let mut causes = counted.ok()?.ok()?;
    causes.retain(|cause| stage.is_none_or(|stage| cause.stage == stage));
    causes.truncate(CAUSES);
    Some(causes)
}

pub(super) async fn download(State(ui): State<Ui>, Id(id): Id) -> Reply {
    let run = ui.engine.run_info(id).await?.id;
    let turn = DOWNLOADS.try_acquire().map_err(|_| {
        let detail = "Try again when one of those under way has ended.";
        Problem::new(StatusCode::TOO_MANY_REQUESTS, "Too many downloads", detail)
    })?;
    let (writer, reader) = tokio::io::duplex(BUFFER_BYTES);
    // If the client goes away, the reader is dropped and the next write ends this.
    let export = tokio::spawn(async move {
        let _turn = turn;
        ui.engine
            .export_rejects(run, ExportFormat::Csv, writer)
            .await
    });
    // A failure breaks the connection, so that a part of the file never passes for the whole.
    let end = stream::once(async { Ok::<_, BoxError>(export.await?.map(|_| Default::default())?) });
    let body = Body::from_stream(ReaderStream::new(reader).err_into().chain(end));
    let name = format!(r#"attachment; filename="run-{run}-rejects.csv""#);
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, &name),
    ];
    Ok((headers, body).into_response())
}
