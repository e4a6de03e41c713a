//! Reading and steering runs, and carrying them through a deploy.

use std::time::Duration;

use braidway::pipeline::{PartKind, RunId, RunInfo, RunState, Status};
use braidway::{Engine, Error, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::latch::latch;
use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_run_tells_its_shape_backlog_and_pace,
    a_paused_run_commits_nothing_until_it_is_resumed,
    a_cancelled_run_keeps_its_account_and_drops_its_payloads,
    stored_chunks_follow_their_edge_through_a_deploy,
    a_run_without_its_edge_fails_and_resumes_with_it,
    a_process_stops_once_a_deploy_has_moved_a_stage,
);

pub(crate) const COUNT: i64 = 2000;

/// Leaves a run with all its items on the last edge of `pipeline`, in chunks of 100.
pub(crate) async fn hold_all(load: &Load<'_>, pipeline: Pipeline<Number>) -> RunId {
    let (_keep_shut, gate) = latch();
    let gated = pipeline.filter("gate", move |_| !gate.wait());
    let opened = CancellationToken::new();
    let all_held = async {
        opened.cancelled().await;
        let ended = "SELECT count(*) FROM braidway_run WHERE listed AND progress = input_size AND held = read AND held > 0";
        load.database.until(ended, &["1"]).await;
    };
    let run = store(gated.chunk_size(100)).run(&load.engine);
    let run = run.on_progress(|_| opened.cancel());
    run.stop_on(all_held)
        .grace(Duration::ZERO)
        .await
        .unwrap()
        .run
        .unwrap()
}

/// A run has no event that another process could wait on, so this polls.
pub(crate) async fn until(engine: &Engine, run: RunId, is: impl Fn(&RunInfo) -> bool) -> RunInfo {
    loop {
        match engine.run_info(run).await {
            Ok(info) if is(&info) => return info,
            Ok(_) | Err(Error::RunNotFound(_)) => {}
            Err(error) => panic!("{error}"),
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn a_run_tells_its_shape_backlog_and_pace(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let run = hold_all(&load, load.read().durable("edge")).await;

    let info = load.engine.run_info(run).await.unwrap();
    let shape = Vec::from_iter(info.parts.iter().map(|part| (&*part.name, part.kind)));
    use PartKind::{Edge, Sink, Source, Stage};
    let expected = [
        ("numbers", Source),
        ("edge", Edge),
        ("gate", Stage),
        ("store", Sink),
        ("sum", Sink),
    ];
    assert_eq!(shape, expected);
    let held = info.parts[1].backlog;
    assert_eq!((held.chunks, held.items), (20, 2000));
    assert_eq!(
        (&info.state, info.progress.time_left),
        (&RunState::Running, None)
    );
    assert!(info.input.ends_with("numbers.csv") && info.finished_at.is_none());

    let (_keep_shut, gate) = latch();
    let pipeline = load.read().durable("edge");
    let half = pipeline.filter("gate", move |number| number.n <= 1000 || !gate.wait());
    let halfway = until(&load.engine, run, |info| {
        info.progress.account.written == 1000
    });
    store(half)
        .run(&load.engine)
        .workers(1)
        .stop_on(halfway)
        .grace(Duration::ZERO)
        .await
        .unwrap();
    let progress = load.engine.run_info(run).await.unwrap().progress;
    assert_eq!(progress.fraction, Some(0.5));
    let left = progress.time_left.unwrap().as_secs_f64() * progress.rate;
    assert!((left - 1000.0).abs() < 1.0, "{progress:?}");

    let other = Pipeline::read("other", braidway::Csv::open(&load.file));
    let other = store(other).run(&load.engine).await.unwrap().run.unwrap();
    let all: Vec<_> = load.engine.runs(None).try_collect().await.unwrap();
    assert_eq!(Vec::from_iter(all.iter().map(|info| info.id)), [other, run]);
    assert!(all[0].finished_at >= Some(all[0].created_at));
    let named: Vec<_> = load.engine.runs(Some("other")).try_collect().await.unwrap();
    assert_eq!(named, all[..1]);
}

async fn a_paused_run_commits_nothing_until_it_is_resumed(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let operator = Engine::open(database.url()).await.unwrap();
    let (open, gate) = latch();
    let pipeline = load
        .read()
        .durable("edge")
        .filter("gate", move |_| gate.wait());
    let (tell, mut shown) = tokio::sync::watch::channel(());
    let run = store(pipeline)
        .run(&load.engine)
        .on_progress(|_| tell.send_replace(()));
    let steer = async {
        until(&operator, RunId(1), |info| info.progress.account.held > 0).await;
        let paused = operator.pause_run(RunId(1)).await.unwrap();
        assert_eq!(paused.state, RunState::Paused);
        drop(open);
        shown.mark_unchanged();
        for _ in 0..3 {
            database
                .sql("UPDATE braidway_run SET revision = revision + 1")
                .await;
            shown.changed().await.unwrap();
        }
        assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["0"]);
        operator.resume_run(RunId(1)).await.unwrap();
    };

    let (report, ()) = tokio::join!(run.into_future(), steer);

    assert_eq!(report.unwrap().status, Status::Finished);
    load.assert_loaded(COUNT).await;
}

async fn a_cancelled_run_keeps_its_account_and_drops_its_payloads(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let (open, gate) = latch();
    let pipeline = load
        .read()
        .durable("edge")
        .filter("gate", move |_| gate.wait());
    let cancel = async {
        until(&load.engine, RunId(1), |info| {
            info.progress.account.held == 2000
        })
        .await;
        load.engine.cancel_run(RunId(1)).await.unwrap();
        drop(open);
    };
    let (report, ()) = tokio::join!(store(pipeline).run(&load.engine).into_future(), cancel);

    let again = || store(load.read().durable("edge")).run(&load.engine);
    let report = report.unwrap();
    assert_eq!(report.status, Status::Cancelled);
    assert_eq!(
        report.account.to_string(),
        "2000 read = 0 written + 0 rejected + 2000 held"
    );
    assert_eq!(
        load.engine.resume_run(RunId(1)).await.unwrap().state,
        RunState::Cancelled
    );
    assert_eq!(again().await.unwrap(), report);
    let left = "SELECT (SELECT count(*) FROM numbers), (SELECT count(*) FROM braidway_chunk),
                       (SELECT count(*) FROM braidway_worker)";
    assert_eq!(database.sql(left).await, ["0|0|0"]);

    assert!(load.engine.delete_run(RunId(1)).await.unwrap());
    let gone = load.engine.pause_run(RunId(1)).await;
    assert!(matches!(gone, Err(Error::RunNotFound(RunId(1)))));
    again().await.unwrap();
    load.assert_loaded(COUNT).await;
}

async fn stored_chunks_follow_their_edge_through_a_deploy(database: &TestDatabase) {
    #[derive(Serialize, Deserialize)]
    struct Wider {
        n: i64,
        #[serde(default)]
        note: String,
    }
    let load = Load::new(database, COUNT).await;
    hold_all(&load, load.read().durable("edge")).await;
    let moved = load
        .read()
        .durable("added")
        .durable("also added")
        .durable("edge");
    hold_all(&load, moved).await;

    let widen = |Number { n }| Wider {
        n,
        note: "new".into(),
    };
    let pipeline = load
        .read()
        .durable("renamed")
        .map("widen", widen)
        .durable("edge");
    let pipeline = pipeline
        .map("narrow", |wider| Number { n: wider.n })
        .durable("last");
    store(pipeline).run(&load.engine).await.unwrap();

    load.assert_loaded(COUNT).await;
}

async fn a_run_without_its_edge_fails_and_resumes_with_it(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let run = hold_all(&load, load.read().durable("edge")).await;

    let renamed = store(load.read().durable("renamed"));
    renamed.run(&load.engine).await.unwrap_err();

    let state = load.engine.run_info(run).await.unwrap().state;
    assert!(
        matches!(&state, RunState::Failed(why) if why.contains("\"edge\"")),
        "{state:?}"
    );
    load.engine.resume_run(run).await.unwrap();
    serve_to_the_end(&load, run).await;
}

async fn a_process_stops_once_a_deploy_has_moved_a_stage(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let negate = |Number { n }| Number { n: -n };
    let [reading, deployed, stopped] = [(); 3].map(|()| CancellationToken::new());
    let hold = |until: &CancellationToken| {
        let (reading, until) = (reading.clone(), until.clone());
        move |number: Number| {
            reading.cancel();
            let released = until.clone().cancelled_owned();
            async move {
                released.await;
                negate(number)
            }
        }
    };
    let old = async {
        let numbers = load.read().map_async("hold", 8, hold(&deployed));
        let run = store(numbers.map("negate", negate).durable("edge")).run(&load.engine);
        let ended = run.await;
        stopped.cancel();
        ended
    };
    let new = async {
        reading.cancelled().await;
        let numbers = load.read().map_async("hold", 8, hold(&stopped));
        let run = store(numbers.durable("edge").map("negate", negate)).run(&load.engine);
        run.on_progress(|_| deployed.cancel()).await
    };

    let (old, new) = tokio::join!(old, new);

    let message = old.unwrap_err().to_string();
    assert!(message.contains("with other stages"), "{message}");
    assert_eq!(new.unwrap().status, Status::Finished);
    load.assert_loaded(COUNT).await;
}

async fn serve_to_the_end(load: &Load<'_>, run: RunId) {
    let finished = CancellationToken::new();
    let serve = store(load.read().durable("edge")).serve(&load.engine);
    let watch = async {
        let info = until(&load.engine, run, |info| info.state != RunState::Running).await;
        assert_eq!(info.state, RunState::Finished);
        finished.cancel();
    };
    tokio::join!(serve.stop_on(finished.cancelled()).into_future(), watch)
        .0
        .unwrap();
    load.assert_loaded(COUNT).await;
}
