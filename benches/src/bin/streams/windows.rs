//! Each user's clicks in each minute of event time.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use braidway::graph::window::{Window, Windows};
use braidway::{Csv, Pipeline, Table};
use braidway_benches::{Row, Unit};
use serde::{Deserialize, Serialize};

use crate::database::{self, RESULTS};
use crate::input::{Input, MINUTE};
use crate::peers;

const UNIT: Unit = Unit::Rate("k events/s");

/// A tenth of what the windows of a million users take in the cache, at about 145 bytes each. Their keys
/// and values alone are larger.
const SMALL_CACHE: usize = 14_000_000;
const LARGE_CACHE: usize = 1 << 30;

#[derive(Deserialize, Serialize)]
pub(crate) struct Click {
    pub(crate) user_id: i64,
    page: String,
    at: u64,
}

#[derive(Serialize)]
struct Count {
    user_id: i64,
    start: u64,
    clicks: u32,
}

pub(crate) fn bytewax_row() -> Row {
    let input = || Input::clicks(100_000, 10, 2);
    Row::new("window_bytewax", UNIT, move || ours(&input()?, None))
        .peer("Bytewax", move || peers::bytewax(&input()?))
        .needs("bytewax")
        .target(20.0)
}

pub(crate) fn flink_row() -> Row {
    let input = || Input::clicks(100_000, 10, 10);
    Row::new("window_flink", UNIT, move || ours(&input()?, None))
        .peer("Flink", move || peers::flink("windows", &input()?))
        .needs("flink")
        .target(2.0)
}

/// There is one minute, whose users click in no order. So all of the state is in use all of the time.
pub(crate) fn large_state_row() -> Row {
    let with = |cache| move || ours(&Input::clicks(1_000_000, 5, 1)?, Some(cache));
    Row::new("large_state", UNIT, with(SMALL_CACHE))
        .peer("a cache that fits", with(LARGE_CACHE))
        .target(0.3)
}

pub(crate) fn clicks(folder: &Path) -> Pipeline<Click> {
    let file = Csv::open(folder.join("clicks.csv"));
    Pipeline::read("clicks", file.columns(["user_id", "page", "at"]))
}

pub(crate) fn counts(folder: &Path) -> Pipeline<Window<i64, u32>> {
    let minutes = Windows::tumbling(Duration::from_millis(MINUTE as u64));
    let minutes = minutes.event_time(|click: &Click| Duration::from_millis(click.at));
    clicks(folder).window(
        "count",
        minutes,
        |click| click.user_id,
        |count: &mut u32, _| *count += 1,
    )
}

fn ours(input: &Input, cache: Option<usize>) -> Result<f64> {
    let pipeline = counts(&input.folder)
        .map("to row", |window| Count {
            user_id: window.key,
            start: window.start.as_millis() as u64,
            clicks: window.value,
        })
        .write("store", Table::named(RESULTS));
    database::rate(
        input,
        &["user_id", "start", "clicks"],
        async |engine| match cache {
            Some(bytes) => pipeline.run(engine).state_cache(bytes).await,
            None => pipeline.run(engine).await,
        },
    )
}
