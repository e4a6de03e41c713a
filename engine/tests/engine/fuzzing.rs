//! Mutants of the text that callers hand us: none may panic, or fail a statement.

use braidway::job::{Cursor, Filter, Order};
use braidway::periodic::Schedule;
use braidway::queue::QueueOptions;
use braidway::source::{ChunkLimits, Reader, Source};
use braidway::{Csv, Engine, Job, JobError, Limit};
use braidway_testbed::{TestDatabase, fuzz, on_both_databases};
use jiff::Timestamp;

use crate::numbers::Number;
use crate::script::*;

on_both_databases!(
    fuzzed_cursors_round_trip_and_list,
    fuzzed_key_paths_are_refused_or_work,
);

async fn fuzzed_cursors_round_trip_and_list(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    insert(&engine, "").await;
    let mut valid = Vec::new();
    for order in [Order::Id, Order::ScheduledAt, Order::Time] {
        let page = engine.jobs(Filter::new().order(order)).await.unwrap();
        valid.push(page.cursor.unwrap().to_string());
    }
    let mut cursors = Vec::new();
    fuzz::texts(&valid, |text| {
        if let Ok(cursor) = text.parse::<Cursor>() {
            assert_eq!(cursor.to_string().parse::<Cursor>().unwrap(), cursor);
            cursors.push(cursor);
        }
    });
    assert!(cursors.len() > valid.len());
    for cursor in cursors {
        let filter = Filter::new().order(cursor.order()).after(cursor.clone());
        if let Err(error) = engine.jobs(filter).await {
            assert!(
                !matches!(error, braidway::Error::Database(_)),
                "{cursor:?}: {error}"
            );
        }
    }
}

async fn fuzzed_key_paths_are_refused_or_work(database: &TestDatabase) {
    let mut builder = Engine::builder();
    let mut queues = Vec::new();
    let valid = ["part", "customer.id", "a b.c:d.0"];
    for (n, path) in fuzz::inputs(&valid, 100).into_iter().take(100).enumerate() {
        let path = String::from_utf8_lossy(&path).into_owned();
        let options = || QueueOptions::new(1).limit_per_key(&path, Limit::new().concurrency(1));
        let queue = format!("q{n}");
        match Engine::builder()
            .queue(&queue, options())
            .open(database.url())
            .await
        {
            Ok(_) => builder = builder.queue(&queue, options()),
            Err(error) => {
                assert!(error.to_string().contains("has the path"), "{error}");
                continue;
            }
        }
        queues.push(queue);
    }
    assert!(queues.len() > valid.len());
    let engine = open(database, builder, async |_: Job<Script>| {
        Ok::<_, JobError>(())
    })
    .await;
    for queue in &queues {
        let options = braidway::InsertOptions::new().queue(queue);
        engine.insert(script("")).options(options).await.unwrap();
    }
    let running = engine.start().await.unwrap();
    database
        .until("SELECT DISTINCT state FROM river_job", &["completed"])
        .await;
    running.stop().await.unwrap();
}

#[test]
fn fuzzed_schedules_are_refused_or_move_forward() {
    let valid = [
        "*/15 0-6,22 1,15 jan-mar mon-fri",
        "CRON_TZ=Europe/Paris 30 2 * * *",
        "5/7 ? 29 2 0",
        "@every 1h30m",
        "@weekly",
    ];
    let times = [
        Timestamp::MIN,
        "2026-03-29T00:59:59.5Z".parse().unwrap(),
        Timestamp::MAX,
    ];
    fuzz::texts(&valid, |text| match Schedule::cron(text) {
        Ok(schedule) => {
            for time in times {
                assert!(schedule.next(time).is_none_or(|next| next > time));
            }
        }
        Err(error) => assert!(!valid.contains(&text), "{error}"),
    });
}

#[test]
fn fuzzed_positions_lead_only_to_their_own_offset() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("numbers.csv");
    std::fs::write(&file, "n\n1\n22\n333\n").unwrap();
    let source = Csv::<Number>::open(&file);
    let input = source.describe().unwrap();
    let one = ChunkLimits {
        records: 1,
        bytes: 100,
    };
    let mut reader = source.open(&input, None).unwrap();
    reader.read(one).unwrap();
    let valid = serde_json::to_value(reader.position()).unwrap();

    fuzz::texts(&[valid.to_string()], |text| {
        let Ok(position) = serde_json::from_str::<braidway::source::FilePosition>(text) else {
            return;
        };
        if source.leads_to(position.clone()).unwrap() {
            assert_eq!(
                serde_json::to_value(&position).unwrap()["offset"],
                valid["offset"]
            );
        }
        if let Ok(mut reader) = source.open(&input, Some(position)) {
            assert!((0..20).any(|_| !matches!(reader.read(one), Ok(Some(_)))));
        }
    });
}
