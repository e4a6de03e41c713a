//! The processor time of 1,000 pipelines that wait for their inboxes, on PostgreSQL.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use braidway::{Engine, Inbox, Pipeline};
use braidway_benches::postgres::Postgres;
use braidway_benches::usage::cpu_time;
use braidway_benches::{Row, Unit};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::child::{self, Role};

const PIPELINES: usize = 1000;
const SETTLING: Duration = Duration::from_secs(15);
const MEASURED: Duration = Duration::from_secs(10);

pub(crate) fn row() -> Row {
    let measure = async |database: &mut Postgres| {
        Ok(child::run(Role::IdlePipelines, 1, &database.url, Path::new(""))?[0])
    };
    Row::new("idle_pipelines", Unit::Cost("% of a core"), move || {
        Postgres::run(measure)
    })
    .bound(2.0)
    .once()
    .needs_postgres()
}

/// An item for each before and after shows that they were all running.
pub(crate) async fn work(engine: &Engine) -> Result<f64> {
    let inboxes =
        Vec::from_iter((0..PIPELINES).map(|n| Inbox::<u8>::new(engine, &format!("inbox {n}"))));
    let (taken, mut runs) = (watch::Sender::new(0), JoinSet::new());
    for inbox in &inboxes {
        let (engine, taken) = (engine.clone(), taken.clone());
        let pipeline =
            Pipeline::receive(inbox)
                .durable("edge")
                .write_with("take", async move |_, items| {
                    taken.send_modify(|taken| *taken += items.len());
                    Ok(())
                });
        runs.spawn(async move { pipeline.run(&engine).await });
    }
    let round = async |rounds: usize| {
        for inbox in &inboxes {
            inbox.send(&1).await?;
        }
        taken
            .subscribe()
            .wait_for(|&taken| taken >= rounds * PIPELINES)
            .await?;
        anyhow::Ok(())
    };
    round(1).await?;
    sleep(SETTLING).await;

    let before = cpu_time("")?;
    sleep(MEASURED).await;
    let used = cpu_time("")?.saturating_sub(before);

    let threads = std::fs::read_dir("/proc/self/task")?.count();
    let mut tx = engine.snapshot().await?;
    let others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'";
    let connections = tx.query(others).fetch::<(i64,)>().await?[0].0;
    eprintln!("{threads} threads, {connections} connections");
    ensure!(threads <= 48 && connections <= 20, "that is too many");
    drop(tx);
    round(2).await?;
    Ok(100.0 * used.as_secs_f64() / MEASURED.as_secs_f64())
}
