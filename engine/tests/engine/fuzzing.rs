//! Mutants of the text that callers hand us: none may panic, or fail a statement.

use braidway::job::{Cursor, Filter, Order};
use braidway::periodic::Schedule;
use braidway::queue::QueueOptions;
use braidway::source::{ChunkLimits, Source};
use braidway::{Csv, Engine, Job, JobError, Limit};
use braidway_testbed::{TestDatabase, fuzz, on_both_databases};
use jiff::Timestamp;

use crate::numbers::{Load, Number, store};
use crate::script::*;

type FilePosition = <braidway::Lines as braidway::source::Source>::Position;

on_both_databases!(
    fuzzed_cursors_round_trip_and_list,
    fuzzed_key_paths_are_refused_or_work,
);

on_sqlite!(fuzzed_positions_lead_only_to_their_own_offset);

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
    let bad_url = Engine::open("nonsense").await.unwrap_err().to_string();
    let valid = ["part", "customer.id", "a b.c:d.0"];
    for (n, path) in fuzz::inputs(&valid, 100).into_iter().take(100).enumerate() {
        let path = String::from_utf8_lossy(&path).into_owned();
        let options = || QueueOptions::new(1).limit_per_key(&path, Limit::new().concurrency(1));
        let queue = format!("q{n}");
        // Settings are checked before the URL is, and the engine below opens with all that pass.
        let alone = Engine::builder().queue(&queue, options());
        let error = alone.open("nonsense").await.unwrap_err().to_string();
        if error == bad_url {
            builder = builder.queue(&queue, options());
            queues.push(queue);
        } else {
            assert!(error.contains("has the path"), "{error}");
        }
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

async fn fuzzed_positions_lead_only_to_their_own_offset(database: &TestDatabase) {
    let load = Load::new(database, 333).await;
    let first = store(load.read().chunk_size(100)).run(&load.engine);
    first.crash_after_commit(1).await.unwrap();
    let stored = "SELECT position FROM braidway_split WHERE NOT ended";
    let stored = database.sql(stored).await.remove(0);
    // A checksum follows the JSON.
    let mut values = serde_json::Deserializer::from_str(&stored).into_iter::<serde_json::Value>();
    let valid = values.next().unwrap().unwrap();
    let mut positions = Vec::new();
    fuzz::texts(&[valid.to_string()], |text| {
        positions.extend(serde_json::from_str::<FilePosition>(text));
    });

    let (source, mut opened) = (Csv::<Number>::open(&load.file), 0);
    let all = ChunkLimits {
        records: 1000,
        bytes: usize::MAX,
    };
    let offset = |position: &serde_json::Value| position["entry"]["range"]["at"]["offset"].clone();
    for position in positions {
        let mutant = serde_json::to_value(&position).unwrap();
        if let Ok(mut reader) = Source::open(&source, "", position).await {
            assert_eq!(offset(&mutant), offset(&valid));
            let batch = source.read(&mut reader, all).await.unwrap();
            assert!(format!("{batch:?}").contains("last: true"));
            opened += 1;
        }
    }
    assert!(opened > 1);
}
