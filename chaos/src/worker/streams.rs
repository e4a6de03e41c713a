//! Pipelines whose keys repeat and whose sinks need order, over splits that the processes share.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use braidway::pipeline::{Calls, Complete};
use braidway::{BoxError, Csv, Engine, Pipeline, Table, Transaction};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::state::{PAUSE, is_quiet};
use super::topic::{Topic, Update};
use crate::error::Result;

/// An update, with the number of the process that read it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Read {
    pipeline: String,
    key: i64,
    value: i64,
    reader: i64,
}

/// Its chunks cross an edge, and take turns as they come off it.
pub(super) fn topic(inputs: &Path, process: i64) -> Pipeline<Read, Complete> {
    let updates = Pipeline::read("topic", Topic::Fed(inputs.join("topic")))
        .chunk_size(8)
        .map("sign", sign("topic", process))
        .durable_with_capacity("signed", 16)
        .try_map_async("dawdle", Calls::new(32), dawdle);
    store(updates)
}

pub(super) fn files(inputs: &Path) -> Csv<Update> {
    Csv::glob(format!("{}/updates/*.csv", inputs.display())).watch()
}

/// It has no edge, so its files take turns at the sinks.
pub(super) fn folder(inputs: &Path, process: i64) -> Pipeline<Read, Complete> {
    let updates = Pipeline::read("folder", files(inputs))
        .chunk_size(8)
        .map("sign", sign("folder", process))
        .try_map_async("dawdle", Calls::new(32), dawdle);
    store(updates)
}

/// Waives order, and holds the first update back until a later one of its key has been applied.
pub(super) async fn waive(engine: &Engine, process: i64) -> Result {
    let watcher = engine.clone();
    let hold = move |read: Read| {
        let engine = watcher.clone();
        async move {
            while read.value == 0 && !is_overtaken(&engine).await? {
                sleep(PAUSE / 4).await;
            }
            Ok::<_, braidway::Error>(read)
        }
    };
    let updates = Pipeline::read("waived", Topic::Drill)
        .unordered()
        .chunk_size(1)
        .map("sign", sign("waived", process))
        .durable("signed")
        .try_map_async("hold", Calls::new(4), hold);
    store(updates).run(engine).await?;
    Ok(())
}

async fn is_overtaken(engine: &Engine) -> std::result::Result<bool, braidway::Error> {
    let mut tx = engine.snapshot().await?;
    let later = tx.query("SELECT value FROM chaos_applied WHERE pipeline = 'waived' AND key = 0");
    Ok(!later.fetch::<(i64,)>().await?.is_empty())
}

fn sign(pipeline: &'static str, reader: i64) -> impl Fn(Update) -> Read + Clone {
    move |Update { key, value }| Read {
        pipeline: pipeline.to_owned(),
        key,
        value,
        reader,
    }
}

/// Some updates are slow, so that later chunks are ready before theirs.
async fn dawdle(read: Read) -> std::result::Result<Read, Infallible> {
    if !is_quiet() && fastrand::u8(..12) == 0 {
        sleep(Duration::from_millis(fastrand::u64(..400))).await;
    }
    Ok(read)
}

fn store(updates: Pipeline<Read>) -> Pipeline<Read, Complete> {
    let latest = Table::named("chaos_latest").upsert(["pipeline", "key"]);
    updates.write("latest", latest).write_with("apply", apply)
}

async fn apply(tx: &mut Transaction, reads: &[Read]) -> std::result::Result<(), BoxError> {
    let row = |read: &Read| {
        let (key, value, reader) = (read.key, read.value, read.reader);
        format!("('{}', {key}, {value}, {reader})", read.pipeline)
    };
    // One statement, or a slow network would hold the run's lock for a round trip for each.
    let rows = Vec::from_iter(reads.iter().map(row)).join(", ");
    let sql = format!("INSERT INTO chaos_applied (pipeline, key, value, reader) VALUES {rows}");
    tx.query(sqlx::AssertSqlSafe(sql)).execute().await?;
    Ok(())
}
