//! A load through a parallel stage, in a process that is killed again and again.

use std::future::pending;
use std::path::Path;
use std::process::Stdio;

use braidway::pipeline::Report;
use braidway::{Csv, Engine, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::numbers::{Load, Number, store};
use crate::peer;

on_both_databases!(
    the_position_never_passes_unfinished_work,
    each_row_arrives_once_across_an_edge_whenever_the_process_dies,
);

const ROWS: i64 = 100_000;
const READY: &str = "ready to be killed";

/// Where a process asks to be killed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Point {
    Never,
    /// Row 500 is held in its stage, and a later chunk has passed.
    Overtaken,
    InStage(i64),
    BeforeCommit(i64),
    AfterCommit(i64),
}

fn is_bad(n: i64) -> bool {
    n % 1000 == 7
}

async fn run(engine: &Engine, file: &Path, edge: bool, point: Point) -> Report {
    let hold = || loop {
        std::thread::park();
    };
    let mut pipeline = Pipeline::read("numbers", Csv::<Number>::open(file)).chunk_size(400);
    if edge {
        pipeline = pipeline.durable("edge");
    }
    let pipeline = pipeline.map_parallel("check", 4, move |number: Number| {
        match (point, number.n) {
            (Point::Overtaken, 500) => hold(),
            (Point::Overtaken, 1600) => println!("{READY}"),
            (Point::InStage(at), n) if n >= at => println!("{READY}"),
            _ => {}
        }
        number
    });
    let good = |number: Number| match is_bad(number.n) {
        true => Err("bad"),
        false => Ok(number),
    };
    let progress = |written| match point {
        Point::AfterCommit(at) if written >= at as u64 => println!("{READY}"),
        _ => {}
    };
    store(pipeline.try_map("good", good))
        .aggregate(
            "parity",
            |number| number.n % 2,
            |count: &mut i64, _| *count += 1,
        )
        .write_with("last", async move |_, numbers| {
            if matches!(point, Point::BeforeCommit(at) if numbers[0].n >= at) {
                println!("{READY}");
                pending::<()>().await;
            }
            Ok(())
        })
        .run(engine)
        .on_progress(|now| progress(now.account.written))
        .await
        .unwrap()
}

/// Given orders, this is the process that the other tests kill.
#[test]
fn a_load_that_is_left_alone_is_exact() {
    braidway_testbed::run(async {
        if let Some((url, file, edge, point)) = peer::settings::<(String, String, _, _)>() {
            let engine = Engine::open(&url).await.unwrap();
            run(&engine, file.as_ref(), edge, point).await;
        } else {
            let database = TestDatabase::sqlite().await;
            finish(&Load::new(&database, 3000).await, false, 3000).await;
        }
    });
}

async fn kill_at(load: &Load<'_>, edge: bool, point: Point) {
    let test = "killing::a_load_that_is_left_alone_is_exact";
    let mut child = peer::command(test, (load.database.url(), &load.file, edge, point));
    let mut child = child.stdout(Stdio::piped()).spawn().unwrap();
    let is_ready = peer::prints(&mut child, READY).await;
    assert!(is_ready, "the process ended before {point:?}");
    child.kill().await.unwrap();

    let unaccounted = "
        SELECT read - held - (SELECT count(*) FROM numbers) - (SELECT count(*) FROM braidway_reject),
               (SELECT count(*) FROM numbers WHERE n > read),
               (SELECT count(*) - count(DISTINCT n) FROM numbers)
        FROM braidway_run";
    assert_eq!(load.database.sql(unaccounted).await, ["0|0|0"], "{point:?}");
}

async fn finish(load: &Load<'_>, edge: bool, rows: i64) {
    let report = run(&load.engine, &load.file, edge, Point::Never).await;

    let (bad, sum) = (rows / 1000, (1..=rows).filter(|&n| !is_bad(n)).sum::<i64>());
    let good = rows - bad;
    let account = format!("{rows} read = {good} written + {bad} rejected");
    assert_eq!(report.account.to_string(), account);
    let found = "SELECT count(*), count(DISTINCT n), sum(n), (SELECT sum FROM total) FROM numbers";
    assert_eq!(
        load.database.sql(found).await,
        [format!("{good}|{good}|{sum}|{sum}")]
    );
    let lines = Vec::from_iter(load.rejects(&report).await.iter().map(|reject| reject.line));
    assert_eq!(lines, Vec::from_iter((0..bad as u64).map(|n| n * 1000 + 8)));
    let parts = load
        .engine
        .run_info(report.run.unwrap())
        .await
        .unwrap()
        .parts;
    let rejected: u64 = parts.iter().map(|part| part.rejected).sum();
    let counts = [parts[0].passed, parts[parts.len() - 1].passed, rejected];
    assert_eq!(counts, [rows, good, bad].map(|count| count as u64));
    let parity = load.engine.aggregate(report.run.unwrap(), "parity");
    let parity: Vec<(i64, i64)> = parity.try_collect().await.unwrap();
    assert_eq!(parity, [(0, rows / 2), (1, rows / 2 - bad)]);
}

async fn kill_all_along(load: &Load<'_>, edge: bool) {
    let mut random = fastrand::Rng::with_seed(7);
    let points = [Point::BeforeCommit, Point::AfterCommit, Point::InStage];
    for (point, from) in points.into_iter().zip([5_000, 30_000, 55_000]) {
        kill_at(load, edge, point(from + random.i64(0..10_000))).await;
    }
    finish(load, edge, ROWS).await;
}

async fn the_position_never_passes_unfinished_work(database: &TestDatabase) {
    let load = Load::new(database, ROWS).await;
    kill_at(&load, false, Point::Overtaken).await;
    let passed = "SELECT count(*) FROM braidway_run WHERE read >= 500";
    assert_eq!(database.sql(passed).await, ["0"]);
    kill_all_along(&load, false).await;
}

async fn each_row_arrives_once_across_an_edge_whenever_the_process_dies(database: &TestDatabase) {
    kill_all_along(&Load::new(database, ROWS).await, true).await;
}
