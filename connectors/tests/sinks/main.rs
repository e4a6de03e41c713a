//! The sinks that write folders of parts, read back by DuckDB and pyarrow.

mod failures;
mod folders;
mod kills;
mod memory;
mod minio;
mod place;
mod readers;
mod types;

use braidway::pipeline::{Open, Report};
use braidway::{Engine, Pipeline, testing};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Number {
    n: i64,
    /// It has no value in the first chunks.
    half: Option<f64>,
}

fn number(n: i64) -> Number {
    let half = (n >= 20).then_some(n as f64 / 2.0);
    Number { n, half }
}

/// The numbers below `count`, in chunks of ten.
fn numbers(name: &str, count: i64) -> Pipeline<Number, Open> {
    Pipeline::read(name, testing::source((0..count).map(number).collect())).chunk_size(10)
}

fn below(count: i64) -> Vec<i64> {
    (0..count).collect()
}

async fn reasons(engine: &Engine, report: &Report) -> Vec<String> {
    let rejects = engine.rejects(report.run.unwrap());
    rejects.map_ok(|it| it.reason).try_collect().await.unwrap()
}

#[track_caller]
fn assert_says(message: impl ToString, words: &str) {
    let message = message.to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
