//! Keyed stages, as the command and the dashboard show them.

use std::collections::BTreeMap;
use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::pipeline::Join;
use braidway::{Pipeline, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::harness::{UNRULY, assert_has, assert_tame, braidway, migrated, run};
use crate::ui::dashboard::Dashboard;

on_both_databases!(
    state_is_listed_by_key_and_dropped_with_consent,
    joins_watermarks_and_absorbed_items_are_shown,
);

async fn state_is_listed_by_key_and_dropped_with_consent(database: &TestDatabase) {
    /// Its fields are not in the order of their names.
    #[derive(Serialize, Deserialize)]
    struct Key {
        text: String,
        n: i64,
    }
    let key = |&n: &i64| Key {
        text: "k".to_owned(),
        n,
    };
    let engine = migrated(database).await;
    let note = |notes: &mut BTreeMap<(i64, bool), String>, n| {
        notes.insert((n, true), UNRULY.to_owned());
        Some(n)
    };
    let pipeline = Pipeline::read("numbers", testing::source(vec![10, -1, 9, 100]))
        .scan("notes", |n: &i64| *n, note)
        .distinct("once", key)
        .aggregate("sum", |_| "all", |sum: &mut i64, n| *sum += n);
    pipeline.run(&engine).await.unwrap();

    let listed = run(database, "runs state 1 notes --from -1 --limit 2").await;
    assert_has(
        listed.success(),
        &[r#"KEY VALUE -1 {"[-1,true]":"a"#, "9 {"],
    );
    assert_has(&listed.stderr, &["There is more state."]);
    assert_tame(&listed.stdout);
    let ranged = run(database, "runs state 1 notes --from 9 --to 100 --json").await;
    let entry =
        |n| json!({ "key": n, "time_seconds": null, "value": { format!("[{n},true]"): UNRULY } });
    let expected = json!({ "entries": [entry(9), entry(10)], "more": false });
    assert_eq!(ranged.json(), expected);
    assert_tame(&ranged.stdout);
    let one = [
        "runs",
        "state",
        "1",
        "once",
        "--key",
        r#"{"text": "k", "n": 9}"#,
    ];
    let one = braidway(database, &one).await;
    assert_has(one.success(), &[r#"VALUE {"text":"k","n":9} null"#]);
    let sum = r#"runs state 1 sum --key "all""#;
    for (line, problem) in [
        ("runs state 1 sum --key all", "write a key as JSON"),
        ("runs state 9 sum", "run 9 does not exist"),
        ("runs state 1 typo", "it has `notes`, `once`, `sum`"),
        ("runs drop-state 1 typo", "it has `notes`, `once`, `sum`"),
        ("runs drop-state 1 sum", "give --yes"),
    ] {
        assert_has(run(database, line).await.failure(), &[problem]);
    }
    assert_has(run(database, sum).await.success(), &[r#""all" 118"#]);

    let dropped = run(database, "runs drop-state 1 sum --yes --json").await;

    assert_eq!(dropped.json(), json!({ "id": 1, "stage": "sum" }));
    assert_eq!(run(database, sum).await.success(), "No state matches.\n");
}

async fn joins_watermarks_and_absorbed_items_are_shown(database: &TestDatabase) {
    let (engine, time) = (migrated(database).await, |n: &u64| Duration::from_secs(*n));
    let minutes = Windows::tumbling(Duration::from_secs(60));
    let minutes = minutes.event_time(move |pair: &(u64, Option<u64>)| time(&pair.0));
    let rates = Pipeline::read("rates", testing::source(vec![0_u64])).map("same", |n| n);
    let join = Join::on(|_: &u64| (), |_: &u64| ()).event_time(time, time);
    let pipeline = Pipeline::read("sales", testing::source(vec![61_u64, 62]).endless())
        .latest_join("priced", rates, join)
        .window("minutes", minutes, |_| 7, |count: &mut u8, _| *count += 1)
        .write_with("out", async |_, _| Ok(()));
    pipeline.run(&engine).until_idle().await.unwrap();

    let shown = run(database, "runs show 1").await;
    let join = "priced keyed sales, same 2 0 0 1970-01-01 00:01:02";
    assert_has(shown.success(), &["5 absorbed", "rates source -", join]);
    let listed = run(database, "runs list").await;
    assert_has(listed.success(), &["REJECTED ABSORBED HELD", "3 0 0 5 0"]);
    let record = run(database, "runs show 1 --json").await.json();
    let priced = &record["parts"][3];
    assert_eq!(
        json!([
            record["account"]["absorbed"],
            priced["joins"],
            priced["keeps"]
        ]),
        json!([5, 2, "a join with the latest value"])
    );
    let windows = run(database, "runs state 1 minutes").await;
    assert_has(windows.success(), &["1970-01-01 00:02:00 7 2"]);

    let dashboard = Dashboard::start(database, &[]).await;
    assert_has(dashboard.get("/runs").await.with_status(200), &["Absorbed"]);
    assert_has(
        dashboard.get("/runs/1").await.with_status(200),
        &[
            "sales → priced",
            "same → priced",
            "Keyed stage",
            "at <b>1970-01-01 00:01:02",
            "+ Absorbed</dt><dd>5",
        ],
    );
}
