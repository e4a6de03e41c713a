//! Processes that serve a pipeline without having its input.

use std::process::Stdio;
use std::time::Duration;

use braidway::pipeline::{RunId, RunState};
use braidway::{Csv, Engine, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::latch::latch;
use crate::numbers::{Load, Number, store};
use crate::peer;
use crate::runs::{COUNT, hold_all, until};

on_both_databases!(three_processes_share_a_run_and_one_is_killed);

const WORKING: &str = "has a chunk";

fn without_input() -> Pipeline<Number> {
    Pipeline::read("numbers", Csv::open("no such file.csv")).durable("edge")
}

/// Given a database, this is a process of the test below. It holds its first chunk until its
/// standard input is closed.
#[test]
fn runs_are_served_as_they_appear_and_a_failed_one_holds_up_no_other() {
    braidway_testbed::run(async {
        let Some(url) = peer::settings::<String>() else {
            return serve_two_runs(&TestDatabase::sqlite().await).await;
        };
        let engine = Engine::open(&url).await.unwrap();
        let first = std::sync::Once::new();
        let pipeline = without_input().map("wait", move |number| {
            first.call_once(|| {
                println!("{WORKING}");
                std::io::stdin().lines().for_each(drop);
            });
            number
        });
        let ended = until(&engine, RunId(1), |info| info.state != RunState::Running);
        store(pipeline)
            .serve(&engine)
            .workers(1)
            .stop_on(ended)
            .await
            .unwrap();
    });
}

async fn serve_two_runs(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let unfit = load
        .read()
        .map("text", |_| "text".to_owned())
        .durable("edge");
    let (_keep_shut, gate) = latch();
    let unfit = unfit.map("gate", move |_| Number {
        n: gate.wait().into(),
    });
    let held = until(&load.engine, RunId(1), |info| {
        info.progress.account.held > 0
    });
    store(unfit)
        .run(&load.engine)
        .stop_on(held)
        .grace(Duration::ZERO)
        .await
        .unwrap();

    let operate = async {
        until(&load.engine, RunId(1), |info| {
            matches!(info.state, RunState::Failed(_))
        })
        .await;
        let other = database.folder().join("other.csv");
        let text = std::fs::read_to_string(&load.file).unwrap();
        std::fs::write(&other, text.replacen("n\n", "n\n2001\n", 1)).unwrap();
        // This call gives back the one chunk that it may take, so the server does all the writing.
        let (_keep_shut, gate) = latch();
        let pipeline = Pipeline::read("numbers", Csv::open(other)).durable("edge");
        let pipeline = pipeline.filter("gate", move |_| !gate.wait());
        let read = database.until(
            "SELECT count(*) FROM braidway_run WHERE listed AND progress = input_size AND read = 2001",
            &["1"],
        );
        let report = store(pipeline)
            .run(&load.engine)
            .stop_on(read)
            .grace(Duration::ZERO)
            .await
            .unwrap();
        until(&load.engine, report.run.unwrap(), |info| {
            info.state == RunState::Finished
        })
        .await;
        load.engine.cancel_run(RunId(1)).await.unwrap();
    };
    let cut_off = store(without_input().filter("gate", |_| true))
        .serve(&load.engine)
        .stop_on(operate)
        .await
        .unwrap();

    assert_eq!(cut_off, []);
    load.assert_loaded(COUNT + 1).await;
}

async fn three_processes_share_a_run_and_one_is_killed(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    hold_all(&load, load.read().durable("edge")).await;
    let test = "sharing::runs_are_served_as_they_appear_and_a_failed_one_holds_up_no_other";
    let start = |_| {
        peer::command(test, database.url())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut processes = [1, 2, 3].map(start);
    for process in &mut processes {
        assert!(peer::prints(process, WORKING).await);
    }

    let claimed =
        "SELECT count(*), count(DISTINCT worker) FROM braidway_chunk WHERE worker IS NOT NULL";
    assert_eq!(database.sql(claimed).await, ["3|3"]);
    let [mut killed, one, other] = processes;
    let _keep_waiting = killed.stdin.take();
    killed.kill().await.unwrap();
    let (one, other) = tokio::try_join!(one.wait_with_output(), other.wait_with_output()).unwrap();

    assert!(
        one.status.success() && other.status.success(),
        "{one:?} {other:?}"
    );
    load.assert_loaded(COUNT).await;
    let info = load.engine.run_info(RunId(1)).await.unwrap();
    assert_eq!(
        info.progress.account.to_string(),
        "2000 read = 2000 written + 0 rejected"
    );
}
