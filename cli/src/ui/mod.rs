//! `braidway ui`: the dashboard.
//!
//! Pages are rendered here from templates that escape what they are given, and need nothing from
//! outside the binary. A request passes [`guard`], then [`limits`], and then reaches its page.

mod chart;
mod guard;
mod job;
mod jobs;
mod limits;
mod options;
mod overview;
mod page;
mod processes;
mod queues;
mod rates;
mod runs;
mod server;
mod sign_in;
mod state;
mod text;
mod token;

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get};
use tokio::net::TcpListener;

pub(crate) use self::options::Options;
use self::page::Problem;
use self::rates::Rates;
use self::state::{Readings, Shared, Ui};
use crate::connect::Connect;
use crate::failure::Failure;
use crate::output::Output;

fn router(ui: Ui) -> Router {
    let missing = async || Problem::not_found("There is no page at this address.");
    let wrong_method = async || {
        let detail = "Pages are read with GET, and changes are made with POST.";
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "Wrong method", detail)
    };
    let pages = Router::new()
        .route("/", get(overview::show))
        .route("/jobs", get(jobs::list))
        .route("/processes", get(processes::list))
        .merge(job::routes())
        .merge(queues::routes())
        .merge(runs::routes())
        .fallback(missing)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(limits::turns(), limits::take_turn))
        .layer(from_fn_with_state(ui.clone(), guard::admit));
    let style = asset("text/css", include_str!("../../assets/dashboard.css"));
    let script = asset("text/javascript", include_str!("../../assets/dashboard.js"));
    let icon = asset("image/svg+xml", include_str!("../../assets/icon.svg"));
    pages
        .merge(sign_in::routes())
        .route("/assets/dashboard.css", style)
        .route("/assets/dashboard.js", script)
        .route("/assets/icon.svg", icon)
        .route("/assets/runs.css", asset("text/css", runs::STYLE))
        .layer(from_fn_with_state(ui.clone(), guard::screen))
        .with_state(ui)
}

/// Serves a file that is part of the binary.
fn asset(media_type: &'static str, text: &'static str) -> MethodRouter<Ui> {
    get(async move || ([(header::CONTENT_TYPE, media_type)], text))
}

/// Serves the dashboard until Ctrl-C, or a request to terminate.
pub(crate) async fn run(
    options: Options,
    connect: &Connect,
    output: Output,
) -> Result<(), Failure> {
    options.check()?;
    let engine = connect.open().await?;
    let unusable = |cause| {
        let listen = options.listen;
        Failure::new(format!(
            "cannot listen on {listen}: {cause}; choose another address with --listen"
        ))
    };
    let listener = TcpListener::bind(options.listen).await.map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    let stop = crate::signal::stop().map_err(unusable)?;
    let ui = Ui(Arc::new(Shared {
        engine: engine.clone(),
        readings: Readings::default(),
        database: options::database_name(connect)?,
        read_only: options.read_only,
        token: options.token,
        hosts: options.hosts,
        port: address.port(),
        rates: Rates::default(),
    }));
    let url = format!("http://{address}");
    let json = serde_json::json!({ "url": url });
    output.show(&json, || format!("The dashboard is at {url}"))?;
    server::serve(listener, router(ui), stop).await;
    // Closing waits for every connection, and a database that is down may never return one.
    let _ = tokio::time::timeout(server::GRACE, engine.close()).await;
    Ok(())
}
