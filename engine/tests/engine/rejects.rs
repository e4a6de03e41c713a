//! Exporting and retrying rejects, and the limit on them.

use braidway::pipeline::{CsvFile, ExportFormat, JsonLinesFile, RunId, RunState, Status};
use braidway::{Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;

use crate::numbers::{Load, Number, store};
use crate::runs::{COUNT, hold_all};

on_both_databases!(
    an_export_keeps_text_as_text,
    rejects_of_every_segment_are_retried_once,
    a_retry_adds_to_aggregates_and_files_once,
    a_retry_leaves_the_siblings_alone,
    a_retry_needs_as_many_siblings_as_before,
    a_stage_cannot_move_across_rejected_items,
    a_stage_cannot_move_across_held_items,
    large_rejects_are_bounded_and_none_is_lost,
    a_run_that_rejects_nearly_everything_stops_and_loses_nothing,
    the_reject_limit_can_be_relaxed,
);

fn check(
    pipeline: Pipeline<Number>,
    name: &str,
    bad: impl Fn(i64) -> bool + Send + Sync + 'static,
) -> Pipeline<Number> {
    pipeline.try_map(name, move |number| match bad(number.n) {
        true => Err("=bad"),
        false => Ok(number),
    })
}

async fn an_export_keeps_text_as_text(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    std::fs::write(&load.file, "n\n007\n\"é,\n\"\"b\"\n=1+1\n").unwrap();
    let run = store(check(load.read(), "check", |_| true)).run(&load.engine);
    let run = run.reject_limit(1.0).await.unwrap().run.unwrap();
    let export = async |format| {
        let mut out = Vec::new();
        assert_eq!(
            load.engine
                .export_rejects(run, format, &mut out)
                .await
                .unwrap(),
            3
        );
        String::from_utf8(out).unwrap()
    };

    let csv = export(ExportFormat::Csv).await;
    assert!(
        csv.starts_with("\u{feff}stage,file,line,content,reason\r\n\"check\","),
        "{csv}"
    );
    let rows = csv::Reader::from_reader(csv.as_bytes()).into_records();
    let rows = Vec::from_iter(rows.map(Result::unwrap));
    let contents = Vec::from_iter(rows.iter().map(|row| &row[3]));
    assert_eq!(contents, ["'007", "\"é,\n\"\"b\"", "'=1+1"]);
    assert_eq!(&rows[0][4], "'=bad");

    let lines = export(ExportFormat::JsonLines).await;
    let last: serde_json::Value = serde_json::from_str(lines.lines().nth(2).unwrap()).unwrap();
    assert_eq!(
        (&last["line"], &last["content"]),
        (&5.into(), &"=1+1".into())
    );
}

async fn rejects_of_every_segment_are_retried_once(database: &TestDatabase) {
    let load = Load::new(database, 3000).await;
    let run = async |edge, first, second| {
        let pipeline = check(load.read(), "first", move |n| n % 5 == first).durable(edge);
        let pipeline = check(pipeline, "second", move |n| n % 5 == second);
        store(pipeline).run(&load.engine).await.unwrap()
    };
    assert_eq!(run("edge", 1, 2).await.account.rejected, 1200);

    let retry = || load.engine.retry_rejects(RunId(1));
    let (one, other) = tokio::try_join!(retry(), retry()).unwrap();
    assert_eq!((one, other), (1200, 1200));
    let account = load
        .engine
        .run_info(RunId(1))
        .await
        .unwrap()
        .progress
        .account;
    assert_eq!(
        account.to_string(),
        "3000 read = 1800 written + 1200 rejected"
    );

    let report = run("edge", 9, 1).await;
    assert_eq!(
        report.account.to_string(),
        "3000 read = 2400 written + 600 rejected"
    );
    let reject = &load.rejects(&report).await[1];
    assert_eq!(
        (&*reject.stage, reject.line, &*reject.content),
        ("second", 7, "6")
    );

    assert_eq!(run("renamed", 9, 9).await.status, Status::AlreadyFinished);
    assert_eq!(retry().await.unwrap(), 600);
    assert_eq!(run("renamed", 9, 9).await.status, Status::Finished);
    load.assert_loaded(3000).await;
}

async fn a_retry_adds_to_aggregates_and_files_once(database: &TestDatabase) {
    let load = Load::new(database, 6).await;
    let [csv, json] = ["out.csv", "out.jsonl"].map(|name| database.folder().join(name));
    // A stage on each side of the edge, and then the aggregate, refuse one number each.
    let run = async |[first, second, third]: [i64; 3]| {
        let add = move |sum: &mut i64, number: &Number| {
            *sum += number.n;
            assert!(number.n != third, "a bug");
        };
        let pipeline = check(load.read(), "first", move |n| n == first).durable("edge");
        let pipeline = check(pipeline, "second", move |n| n == second)
            .write("csv", CsvFile::create(&csv))
            .aggregate("sums", |number| number.n % 2, add)
            .write("json", JsonLinesFile::create(&json));
        pipeline.run(&load.engine).await.unwrap();
        let sums = load.engine.aggregate::<i64, i64>(RunId(1), "sums");
        sums.try_collect::<Vec<_>>().await.unwrap()
    };
    let retry = async || load.engine.retry_rejects(RunId(1)).await.unwrap();

    assert_eq!(run([1, 2, 3]).await, [(0, 10), (1, 5)]);
    assert_eq!(retry().await, 3);
    assert_eq!(run([0, 2, 1]).await, [(0, 10), (1, 8)]);
    assert_eq!(retry().await, 2);
    assert_eq!(run([0, 2, 0]).await, [(0, 10), (1, 9)]);
    assert_eq!(retry().await, 1);
    assert_eq!(run([0, 0, 0]).await, [(0, 12), (1, 9)]);

    let read = |path| std::fs::read_to_string(path).unwrap();
    assert_eq!(read(&csv), "n\n4\n5\n6\n3\n1\n2\n");
    let lines = [4, 5, 6, 3, 1, 2].map(|n| format!("{{\"n\":{n}}}\n"));
    assert_eq!(read(&json), lines.concat());
}

async fn a_retry_leaves_the_siblings_alone(database: &TestDatabase) {
    let load = Load::new(database, 4).await;
    database.sql("CREATE TABLE copies (n bigint); CREATE UNIQUE INDEX once ON copies (n); INSERT INTO copies VALUES (11)").await;
    let run = async |fork, bad: &'static [i64]| {
        let pipeline = check(load.read(), "whole", |n| bad.contains(&-n))
            .flat_map(fork, |Number { n }| {
                (3 * n - 2..=3 * n).map(|n| Number { n })
            })
            .branch("copy", |copies| {
                check(copies, "in branch", |n| bad.contains(&(100 + n)))
                    .write("copies", Table::named("copies"))
            });
        let pipeline = check(pipeline, "in trunk", |n| bad.contains(&n));
        store(pipeline)
            .run(&load.engine)
            .await
            .unwrap()
            .account
            .to_string()
    };
    let retry = async || load.engine.retry_rejects(RunId(1)).await.unwrap();

    let first = run("triple", &[-1, 4, 6, 107, 8]).await;
    assert_eq!(first, "4 read + 15 added = 13 written + 6 rejected");
    database.sql("DELETE FROM copies WHERE n = 11").await;
    // Rejected earlier on its way, or without its fork, an item still stands for itself alone.
    assert_eq!(retry().await, 6);
    assert_eq!(run("triple", &[-1, -2, -3, -4]).await, first);
    assert_eq!(retry().await, 6);
    assert_eq!(
        run("renamed", &[]).await,
        "4 read + 20 added = 19 written + 5 rejected"
    );
    assert_eq!(retry().await, 5);
    assert_eq!(
        run("triple", &[]).await,
        "4 read + 20 added = 24 written + 0 rejected"
    );

    load.assert_loaded(12).await;
    assert_eq!(
        database.sql("SELECT count(*), sum(n) FROM copies").await,
        ["12|78"]
    );
}

async fn a_retry_needs_as_many_siblings_as_before(database: &TestDatabase) {
    let load = Load::new(database, 1).await;
    let run = async |parts: &'static [i64], bad| {
        let pipeline = load
            .read()
            .flat_map("split", move |_| parts.iter().map(|&n| Number { n }));
        store(check(pipeline, "check", move |n| n == bad))
            .run(&load.engine)
            .await
            .unwrap()
    };
    run(&[1, 2, 3], 2).await;
    for parts in [&[1, 3][..], &[1], &[], &[0, 1, 2, 3]] {
        load.engine.retry_rejects(RunId(1)).await.unwrap();
        let report = run(parts, 9).await;
        assert!(load.rejects(&report).await[0].reason.contains("one of 3"));
    }
    load.engine.retry_rejects(RunId(1)).await.unwrap();
    run(&[1, 2, 3], 9).await;
    load.assert_loaded(3).await;
}

async fn a_stage_cannot_move_across_held_items(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let before = || load.read().map("same", |number| number).durable("edge");
    hold_all(&load, before()).await;

    let after = store(load.read().durable("edge").map("same", |number| number));
    let message = after.run(&load.engine).await.unwrap_err().to_string();

    assert!(
        message.contains("`same` has moved across the durable edge `edge`"),
        "{message}"
    );
    store(before()).run(&load.engine).await.unwrap();
    load.assert_loaded(COUNT).await;
}

async fn a_stage_cannot_move_across_rejected_items(database: &TestDatabase) {
    let load = Load::new(database, 3).await;
    let run = |moved, broken| {
        let pipeline = match moved {
            false => load.read().map("same", |number| number).durable("edge"),
            true => load.read().durable("edge").map("same", |number| number),
        };
        store(check(pipeline, "check", move |_| broken))
            .run(&load.engine)
            .reject_limit(1.0)
    };
    let retry = async || load.engine.retry_rejects(RunId(1)).await.unwrap();
    run(false, true).await.unwrap();
    // Only rejects are left, so the stage may move.
    run(true, false).await.unwrap();
    assert_eq!(retry().await, 3);
    let report = run(true, false).await.unwrap();
    assert!(
        load.rejects(&report).await[0]
            .reason
            .contains("`same` has moved")
    );

    assert_eq!(retry().await, 3);
    run(false, false).await.unwrap();
    load.assert_loaded(3).await;
}

async fn large_rejects_are_bounded_and_none_is_lost(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    std::fs::write(&load.file, format!("n,pad\n1,{}\n", "x".repeat(1 << 20))).unwrap();
    let run = |count: i64, broken| {
        let pipeline = load
            .read()
            .flat_map("many", move |_| (1..=count).map(|n| Number { n }));
        store(check(pipeline, "check", move |_| broken))
            .run(&load.engine)
            .reject_limit(1.0)
    };
    let message = run(100_000, true).await.unwrap_err().to_string();
    assert!(message.contains("over 256 MiB"), "{message}");

    let report = run(6, true).await.unwrap();
    assert_eq!(load.rejects(&report).await.len(), 6);
    assert_eq!(load.engine.retry_rejects(RunId(1)).await.unwrap(), 6);
    run(6, false).await.unwrap();
    load.assert_loaded(6).await;
}

async fn a_run_that_rejects_nearly_everything_stops_and_loses_nothing(database: &TestDatabase) {
    let load = Load::new(database, 20_000).await;
    let run = |broken| {
        store(check(load.read().durable("edge"), "check", move |_| broken)).run(&load.engine)
    };

    let message = run(true).await.unwrap_err().to_string();

    assert!(
        message.contains("at `check`: =bad") && message.contains("reject_limit"),
        "{message}"
    );
    let info = load.engine.run_info(RunId(1)).await.unwrap();
    assert!(matches!(info.state, RunState::Failed(why) if message.ends_with(&why)));
    run(false).await.unwrap();
    load.assert_loaded(20_000).await;
}

async fn the_reject_limit_can_be_relaxed(database: &TestDatabase) {
    let load = Load::new(database, 5000).await;
    let run = || store(check(load.read(), "check", |n| n > 10)).run(&load.engine);
    run().await.unwrap_err();
    assert!(
        run()
            .reject_limit(f64::NAN)
            .await
            .unwrap_err()
            .to_string()
            .contains("from 0 to 1")
    );

    let account = run().reject_limit(1.0).await.unwrap().account;

    assert_eq!(
        account.to_string(),
        "5000 read = 10 written + 4990 rejected"
    );
}
