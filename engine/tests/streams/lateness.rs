//! Which events are late, and what becomes of them.

use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::pipeline::{Calls, Complete, Join, Report, Within};
use braidway::testing::{self, Collector};
use braidway::{Csv, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::rig::{Event, Line, Rig, flatten, lines, minutes, per_minute, store, time};
use crate::topic::{Layout, Topic};

on_both_databases!(
    a_late_event_is_rejected_with_the_remedy,
    a_late_event_is_filtered_if_it_is_shed,
    a_late_event_can_take_a_branch,
    a_late_event_can_update_its_window_for_a_while,
    a_match_that_comes_after_its_item_has_gone_alone_is_late,
    one_time_far_ahead_makes_nothing_late,
    the_watermark_waits_for_the_backlog_of_an_edge_and_is_stored,
    a_second_night_adds_windows_and_rejects_the_events_of_closed_ones,
    a_second_night_recomputes_a_table_that_is_replaced,
);

const MINUTE: Duration = Duration::from_mins(1);

/// Reads each batch of an endless input in a call of its own.
async fn feed(
    rig: &Rig<'_>,
    batches: &[&[Event]],
    declare: impl Fn(Pipeline<Event>) -> Pipeline<Line, Complete>,
) -> Report {
    let (input, mut report) = (testing::source(Vec::new()).endless(), None);
    for batch in batches {
        batch.iter().for_each(|&event| input.push(event));
        let run = declare(Pipeline::read("events", input.clone())).run(&rig.engine);
        report = Some(run.until_idle().await.unwrap());
    }
    report.unwrap()
}

/// The third event is late. The fourth is behind the watermark too, but its window is open.
const ONE_LATE: &[&[Event]] = &[&[('a', 1), ('a', 70)], &[('a', 59), ('a', 60), ('b', 120)]];
const ON_TIME: [&str; 2] = ["('a', 0, 1)", "('a', 60, 2)"];

async fn a_late_event_is_rejected_with_the_remedy(database: &TestDatabase) {
    let rig = Rig::new(database).await;

    let report = feed(&rig, ONE_LATE, |events| store(per_minute(events))).await;

    assert_eq!(rig.take().await, ON_TIME);
    let [it] = &rig.rejects(&report).await[..] else {
        panic!("{report:?}")
    };
    assert_eq!(
        (&*it.stage, it.line, &*it.content),
        ("count", 3, r#"["a",59]"#)
    );
    let start = "it is late: its window has closed (its time is 59s, and the watermark 70s)";
    assert!(
        it.reason.starts_with(start) && it.reason.contains("`lateness`"),
        "{}",
        it.reason
    );
}

async fn a_late_event_is_filtered_if_it_is_shed(database: &TestDatabase) {
    let rig = Rig::new(database).await;

    let report = feed(&rig, ONE_LATE, |events| {
        let windows = Windows::tumbling(MINUTE).event_time(time).shed_untimely();
        store(flatten(events.window(
            "count",
            windows,
            |it| it.0,
            |n, _| *n += 1,
        )))
    });

    let account = "5 read + 2 added = 2 written + 0 rejected + 1 filtered + 4 absorbed";
    assert_eq!(report.await.account.to_string(), account);
    assert_eq!(rig.take().await, ON_TIME);
}

async fn a_late_event_can_take_a_branch(database: &TestDatabase) {
    let (rig, late) = (Rig::new(database).await, Collector::new());

    let report = feed(&rig, ONE_LATE, |events| {
        let keep = |events: Pipeline<Event>| events.write("late", late.clone());
        let windows = events.try_window("count", minutes(), |it| it.0, |n, _| *n += 1, keep);
        store(flatten(windows))
    });

    let account = "5 read + 2 added = 3 written + 0 rejected + 4 absorbed";
    assert_eq!(report.await.account.to_string(), account);
    assert_eq!(rig.take().await, ON_TIME);
    assert_eq!(late.items(), [('a', 59)]);
}

async fn a_late_event_can_update_its_window_for_a_while(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let batches: &[&[Event]] = &[
        &[('a', 1), ('c', 70)],
        &[('a', 2), ('b', 3), ('a', 4), ('c', 119)],
        &[('c', 120)],
        &[('a', 5), ('c', 100)],
    ];

    let report = feed(&rig, batches, |events| {
        let count = |n: &mut u32, _: &Event| *n += 1;
        let windows = events.window_with_updates("count", minutes(), MINUTE, |it| it.0, count);
        store(flatten(windows))
    });

    let rejects = rig.rejects(&report.await).await;
    assert_eq!(Vec::from_iter(rejects.iter().map(|it| it.line)), [8]);
    let windows = [
        ('a', 0, 1),
        ('a', 0, 2),
        ('a', 0, 3),
        ('b', 0, 1),
        ('c', 60, 2),
        ('c', 60, 3),
    ];
    assert_eq!(rig.take().await, windows.map(|it| format!("{it:?}")));
    assert_eq!(rig.count("braidway_state").await, 2);
}

async fn a_match_that_comes_after_its_item_has_gone_alone_is_late(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let lefts = testing::source(vec![('a', 1), ('b', 8), ('c', 12)]).endless();
    let rights = testing::source(vec![('x', 1), ('x', 12)]).endless();
    let run = || {
        let key = |event: &Event| event.0;
        let within = Within {
            before: Duration::ZERO,
            after: Duration::from_secs(10),
        };
        let pairs = Pipeline::read("lefts", lefts.clone()).left_interval_join(
            "pairs",
            Pipeline::read("rights", rights.clone()),
            Join::on(key, key).event_time(time, time),
            within,
        );
        store(pairs).run(&rig.engine).until_idle()
    };
    run().await.unwrap();
    assert_eq!(rig.take().await, ["(('a', 1), None)"]);

    rights.push(('a', 11));
    rights.push(('b', 11));
    let report = run().await.unwrap();

    assert_eq!(rig.take().await, ["(('b', 8), Some(('b', 11)))"]);
    let reject = &rig.rejects(&report).await[0];
    assert_eq!((report.account.rejected, reject.line), (1, 3));
    assert!(
        reject.reason.contains("has gone on without it"),
        "{reject:?}"
    );
}

async fn one_time_far_ahead_makes_nothing_late(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let batches: &[&[Event]] = &[
        &[('z', 7_000_000_000)],
        &[('a', 1), ('a', 2), ('z', 600_000)],
        &[('a', 3), ('z', 7_000_000_000)],
        &[('a', 4), ('a', 60)],
    ];

    let report = feed(&rig, batches, |events| store(per_minute(events))).await;

    assert_eq!(report.account.rejected, 0);
    assert_eq!(rig.take().await, ["('a', 0, 4)"]);
}

async fn the_watermark_waits_for_the_backlog_of_an_edge_and_is_stored(database: &TestDatabase) {
    let (rig, opened) = (Rig::new(database).await, CancellationToken::new());
    let splits = [
        vec![('b', 299), ('b', 300)],
        Vec::from_iter((0..18).map(|n| ('a', 10 * n))),
    ];
    let gate = opened.clone();
    let events = Pipeline::read("events", Topic::new(&splits, Layout::Endless, 0))
        .chunk_size(1)
        .durable("edge")
        .map_async("gate", Calls::new(4), move |event: Event| {
            let gate = gate.clone();
            async move {
                if event.1 == 170 {
                    gate.cancelled().await;
                }
                event
            }
        });

    let run = store(per_minute(events)).run(&rig.engine).until_idle();
    let (report, ()) = tokio::join!(run, async {
        // Both splits have been read, and the last event of one is still on the edge.
        let held = "SELECT read FROM braidway_run WHERE absorbed >= 17";
        database.until(held, &["20"]).await;
        assert_eq!(
            rig.count("braidway_stage WHERE watermark > 170000000000")
                .await,
            0
        );
        opened.cancel();
    });

    assert_eq!(report.unwrap().account.rejected, 0);
    assert_eq!(
        rig.take().await,
        [
            "('a', 0, 6)",
            "('a', 120, 6)",
            "('a', 60, 6)",
            "('b', 240, 1)"
        ]
    );
    let stored = database.sql("SELECT watermark FROM braidway_stage").await;
    assert_eq!(stored, ["300000000000"]);
}

/// Adds a file to a folder, and counts the events of all that are there.
fn night(database: &TestDatabase, file: &str, records: &str) -> Pipeline<Line> {
    #[derive(Deserialize)]
    struct Record {
        key: char,
        second: u64,
    }
    std::fs::write(
        database.folder().join(file),
        format!("key,second\n{records}"),
    )
    .unwrap();
    let files = Csv::<Record>::glob(database.folder().join("*.csv").to_str().unwrap());
    lines(per_minute(
        Pipeline::read("nights", files).map("event", |it| (it.key, it.second)),
    ))
}

async fn a_second_night_adds_windows_and_rejects_the_events_of_closed_ones(
    database: &TestDatabase,
) {
    let rig = Rig::new(database).await;
    let run = |file, records| {
        let counts = night(database, file, records);
        counts
            .write("store", Table::named("lines"))
            .run(&rig.engine)
    };
    run("1.csv", "a,70\na,1\nz,7000000020\na,2\n")
        .await
        .unwrap();
    assert_eq!(
        rig.take().await,
        ["('a', 0, 2)", "('a', 60, 1)", "('z', 7000000020, 1)"]
    );

    let report = run("2.csv", "a,200\na,119\na,120\na,121\n").await.unwrap();

    assert_eq!(rig.take().await, ["('a', 120, 2)", "('a', 180, 1)"]);
    let [reject] = &rig.rejects(&report).await[..] else {
        panic!("{report:?}")
    };
    assert!(
        reject.file.as_ref().unwrap().ends_with("2.csv"),
        "{reject:?}"
    );
    assert!(
        reject.line == 3 && reject.reason.starts_with("it is late"),
        "{reject:?}"
    );
    // Only the window far ahead is remembered, so that it cannot be written twice.
    assert_eq!(rig.count("braidway_state").await, 1);
}

async fn a_second_night_recomputes_a_table_that_is_replaced(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let run = |file, records| {
        let counts = night(database, file, records);
        counts
            .write("store", Table::named("lines").replace())
            .run(&rig.engine)
    };
    run("1.csv", "a,70\na,1\n").await.unwrap();

    let report = run("2.csv", "a,119\na,120\n").await.unwrap();

    assert_eq!(report.account.rejected, 0);
    assert_eq!(
        rig.take().await,
        ["('a', 0, 1)", "('a', 120, 1)", "('a', 60, 2)"]
    );
}
