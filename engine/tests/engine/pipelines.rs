//! What a run that is left alone does.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use braidway::Table;
use braidway::pipeline::Status;
use braidway_testbed::{TestDatabase, on_both_databases};
use tokio::sync::watch;

use crate::latch::latch;
use crate::numbers::{Load, Number, store};

on_both_databases!(
    every_item_arrives_once_without_a_durable_edge,
    every_item_arrives_once_across_durable_edges,
    an_empty_input_finishes,
    each_reject_keeps_its_stage_line_content_and_reason,
    any_number_of_rejects_can_be_listed,
    an_input_is_known_by_its_content,
    two_engines_share_one_run,
    a_slow_segment_bounds_what_is_stored_before_it,
);

async fn every_item_arrives_once_without_a_durable_edge(database: &TestDatabase) {
    let load = Load::new(database, 20_000).await;
    let mut fractions = Vec::new();
    let run = store(load.read()).run(&load.engine);

    let report = run
        .on_progress(|now| fractions.push(now.fraction.unwrap()))
        .await
        .unwrap();

    assert_eq!(report.status, Status::Finished);
    assert_eq!(
        report.account.to_string(),
        "20000 read = 20000 written + 0 rejected"
    );
    assert!(fractions.is_sorted() && fractions[0] == 0.0 && fractions.last() == Some(&1.0));
    load.assert_loaded(20_000).await;
}

async fn every_item_arrives_once_across_durable_edges(database: &TestDatabase) {
    let load = Load::new(database, 30_000).await;
    let pipeline = load
        .read()
        .map("to text", |number| number.n.to_string())
        .durable("texts")
        .try_map("to number", |text| text.parse().map(|n| Number { n }))
        .filter("small", |number| number.n <= 20_000)
        .durable("small numbers");

    let engine = load.engine.clone();
    let report = tokio::spawn(async move { store(pipeline).run(&engine).await })
        .await
        .unwrap()
        .unwrap();

    assert_eq!(
        report.account.to_string(),
        "30000 read = 20000 written + 0 rejected + 10000 filtered"
    );
    load.assert_loaded(20_000).await;
    let left = "SELECT (SELECT count(*) FROM river_job), (SELECT count(*) FROM braidway_worker),
                       (SELECT count(*) FROM braidway_process)";
    assert_eq!(database.sql(left).await, ["0|0|0"]);
}

async fn an_empty_input_finishes(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let report = store(load.read().durable("edge"))
        .run(&load.engine)
        .await
        .unwrap();
    assert_eq!(
        (report.status, report.account),
        (Status::Finished, Default::default())
    );
}

async fn each_reject_keeps_its_stage_line_content_and_reason(database: &TestDatabase) {
    #[derive(serde::Serialize)]
    struct Odd {
        text: &'static str,
        wide: u64,
    }
    let load = Load::new(database, 0).await;
    database
        .sql("CREATE TABLE odd (text text, wide numeric)")
        .await;
    std::fs::write(&load.file, "n\n1\nt\0o\n\n3\n4\n5\n6\n7\n").unwrap();
    let refuse = |bad| {
        move |number: Number| {
            if number.n == bad {
                Err("unlucky")
            } else {
                Ok(number)
            }
        }
    };

    let report = load
        .read()
        .try_map("before", refuse(3))
        .map("fragile", |number| {
            if number.n == 4 {
                panic!("a bug")
            } else {
                number
            }
        })
        .durable("edge")
        .try_map("after", refuse(5))
        .map("shape", |number| match number.n {
            6 => Odd {
                text: "\0",
                wide: u64::MAX,
            },
            _ => Odd { text: "", wide: 1 },
        })
        .write("store", Table::named("odd"))
        .write_with("count", async |tx, items| {
            tx.query("UPDATE total SET sum = sum + $1")
                .bind(items.len() as i64)
                .execute()
                .await?;
            Ok(())
        })
        .run(&load.engine)
        .await
        .unwrap();

    assert_eq!(
        report.account.to_string(),
        "7 read = 2 written + 5 rejected"
    );
    assert_eq!(
        database
            .sql("SELECT count(*), (SELECT sum FROM total) FROM odd")
            .await,
        ["2|2"]
    );
    let rejects = load.rejects(&report).await;
    let expected = [
        ("numbers", 3, "t\\0o", "`n`"),
        ("before", 5, "3", "unlucky"),
        ("fragile", 6, "4", "panicked: a bug"),
        ("after", 7, r#"{"n":5}"#, "unlucky"),
        ("store", 8, r#"{"n":6}"#, "field"),
    ];
    assert_eq!(rejects.len(), expected.len());
    for (reject, (stage, line, content, reason)) in rejects.iter().zip(expected) {
        assert_eq!(
            (&*reject.stage, reject.line, &*reject.content),
            (stage, line, content)
        );
        assert!(reject.reason.contains(reason), "{reject:?}");
    }
}

async fn any_number_of_rejects_can_be_listed(database: &TestDatabase) {
    let load = Load::new(database, 5000).await;
    let halve = |Number { n }| {
        if n % 2 == 0 {
            Ok(Number { n: n / 2 })
        } else {
            Err("odd")
        }
    };
    let report = store(load.read().try_map("halve", halve))
        .run(&load.engine)
        .await
        .unwrap();

    load.assert_loaded(2500).await;
    let lines = load
        .rejects(&report)
        .await
        .into_iter()
        .map(|reject| reject.line);
    assert!(lines.eq((2..=5000).step_by(2)));
}

async fn an_input_is_known_by_its_content(database: &TestDatabase) {
    let mut load = Load::new(database, 3).await;
    let status = async |load: &Load<'_>| store(load.read()).run(&load.engine).await.unwrap().status;
    assert_eq!(status(&load).await, Status::Finished);
    assert_eq!(status(&load).await, Status::AlreadyFinished);

    let copy = load.file.with_file_name("copy.csv");
    std::fs::copy(&load.file, &copy).unwrap();
    load.file = copy;
    assert_eq!(status(&load).await, Status::AlreadyFinished);

    std::fs::write(&load.file, "n\n4\n5\n6\n").unwrap();
    assert_eq!(status(&load).await, Status::Finished);
    load.assert_loaded(6).await;
}

async fn two_engines_share_one_run(database: &TestDatabase) {
    let load = Load::new(database, 40_000).await;
    let open = || braidway::Engine::open(database.url());
    let (one, other) = tokio::try_join!(open(), open()).unwrap();
    // Neither gets past its first item until the other has one too.
    let both_working = Arc::new(std::sync::Barrier::new(2));
    let take_part = |engine| {
        let (barrier, once) = (both_working.clone(), std::sync::Once::new());
        let meet = move |number| {
            once.call_once(|| _ = barrier.wait());
            number
        };
        store(load.read().durable("edge").map("meet", meet))
            .run(engine)
            .workers(2)
            .into_future()
    };

    let (first, second) = tokio::try_join!(take_part(&one), take_part(&other)).unwrap();

    assert_eq!(
        (first.run, first.status, first.account),
        (second.run, second.status, second.account)
    );
    assert_eq!(first.written + second.written, 40_000);
    load.assert_loaded(40_000).await;
}

async fn a_slow_segment_bounds_what_is_stored_before_it(database: &TestDatabase) {
    const CAPACITY: u64 = 128 * 2048;
    const READ_AHEAD: u64 = 16;
    let load = Load::new(database, 400_000).await;
    let (open_gate, gate) = latch();
    let seen = Arc::new(AtomicU64::new(0));
    let (held, mut now_held) = watch::channel(0);
    let counter = seen.clone();
    let run = load
        .read()
        .filter("count", move |_| counter.fetch_add(1, SeqCst) < u64::MAX)
        .durable("edge")
        .filter("gate", move |_| !gate.wait())
        .write("store", Table::named("numbers"))
        .run(&load.engine)
        .on_progress(|now| {
            assert!(now.account.held <= CAPACITY);
            held.send_replace(now.account.held);
        });
    let release = async {
        // The second report of a full edge comes from a look at the run, after the source had time
        // to go on.
        now_held.wait_for(|&held| held == CAPACITY).await.unwrap();
        database
            .sql("UPDATE braidway_run SET revision = revision + 1")
            .await;
        now_held.changed().await.unwrap();
        assert!(seen.load(SeqCst) <= CAPACITY + (READ_AHEAD + 2) * 2048);
        drop(open_gate);
    };

    let (report, ()) = tokio::join!(run.into_future(), release);

    assert_eq!(report.unwrap().account.filtered, 400_000);
}
