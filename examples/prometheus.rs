//! Serves `/metrics` for Prometheus and `/ready` for a readiness probe, while jobs and a pipeline
//! run each second.
//!
//! Run it with `cargo run -p braidway-examples --example prometheus`, and stop it with Ctrl-C.

#[cfg(test)]
#[path = "prometheus/tests.rs"]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::{Router, http::StatusCode, routing::get};
use braidway::{BoxError, Builder, Csv, Engine, Job, JobArgs, JobError, Pipeline, Running, Table};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::sleep;

const ADDRESS: &str = "127.0.0.1:9464";
const TABLES: &str = "CREATE TABLE orders (id bigint, cents bigint)";

/// Without buckets, a histogram is exported as a summary, which cannot be added across processes.
fn install_recorder() -> Result<PrometheusHandle, BoxError> {
    let seconds = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0];
    let steps = [0.0, 1.0, 10.0, 100.0, 1000.0];
    let metrics = PrometheusBuilder::new()
        .set_buckets(&seconds)?
        .set_buckets_for_metric(Matcher::Full("workflow.replay.count".into()), &steps)?
        .set_buckets_for_metric(Matcher::Full("workflow.logical.clock".into()), &steps)?
        .install_recorder()?;
    // The exporter keeps every sample until a scrape or this, so memory would grow between scrapes.
    let upkept = metrics.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkept.run_upkeep();
        }
    });
    Ok(metrics)
}

fn routes(metrics: PrometheusHandle, running: Arc<Running>) -> Router {
    let ready = async move || {
        let health = running.health();
        match health.is_ready() {
            true => (StatusCode::OK, health.to_string()),
            false => (StatusCode::SERVICE_UNAVAILABLE, health.to_string()),
        }
    };
    Router::new()
        .route("/metrics", get(async move || metrics.render()))
        .route("/ready", get(ready))
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: u32,
    cents: i64,
}

#[derive(Serialize, Deserialize)]
struct SendReceipt {
    order: u32,
}

impl JobArgs for SendReceipt {
    const KIND: &'static str = "send_receipt";
}

fn shop() -> Builder {
    Engine::builder().worker(async |job: Job<SendReceipt>| {
        if job.args.order.is_multiple_of(10) && job.row().attempt == 1 {
            let soon = Duration::from_millis(50);
            return Err(JobError::retry_after(soon, "the mail server is busy"));
        }
        Ok(())
    })
}

/// Loads a file of 100 orders, of which one is bad, and sends 20 receipts.
async fn trade(engine: &Engine, folder: &Path, day: u32) -> Result<(), BoxError> {
    let (file, first) = (folder.join("orders.csv"), 100 * day);
    let rows = String::from_iter((0..100).map(|n| format!("{},{}\n", first + n, n as i64 - 1)));
    std::fs::write(&file, format!("id,cents\n{rows}"))?;
    Pipeline::read("orders", Csv::<Order>::open(file))
        .try_map("validate", |order| match order.cents {
            0.. => Ok(order),
            _ => Err("the amount is negative"),
        })
        .durable("valid")
        .write("store", Table::named("orders"))
        .run(engine)
        .await?;
    let receipts = (first..first + 20).map(|order| SendReceipt { order });
    engine.insert_many(receipts).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let metrics = install_recorder()?;
    let folder = tempfile::tempdir()?;
    let engine = shop().open(&*folder.path().join("shop.db")).await?;
    engine.define(TABLES).await?;
    let running = Arc::new(engine.start().await?);

    let listener = TcpListener::bind(ADDRESS).await?;
    tokio::spawn(axum::serve(listener, routes(metrics, running.clone())).into_future());
    println!("serving http://{ADDRESS}/metrics and http://{ADDRESS}/ready");

    let trading = async {
        for day in 0.. {
            trade(&engine, folder.path(), day).await?;
            sleep(Duration::from_secs(1)).await;
        }
        Ok::<_, BoxError>(())
    };
    tokio::select! {
        traded = trading => traded?,
        signal = tokio::signal::ctrl_c() => signal?,
    }
    Ok(running.stop().await?)
}
