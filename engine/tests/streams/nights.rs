//! A bounded input that has grown since it ended.

use std::time::Duration;

use braidway::graph::window::{DurableWindows, Windows};
use braidway::pipeline::{Complete, Join, Within};
use braidway::testing::{self, TestSource};
use braidway::{Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Serialize;

use crate::rig::{Event, Rig, flatten, minutes, per_minute, store, time};

on_both_databases!(
    upserts_put_the_last_windows_right,
    a_filter_or_an_ignored_conflict_makes_their_events_late,
    one_event_far_ahead_makes_no_later_night_late,
    values_from_beyond_the_last_item_serve_the_next_night,
    another_right_side_is_refused_until_the_state_is_dropped,
    a_round_that_is_too_large_is_taken_in_parts,
);

#[derive(Serialize)]
struct Count {
    name: String,
    start: i64,
    events: u32,
}

fn upsert(windows: Pipeline<(char, u64, u32)>, table: Table) -> Pipeline<Count, Complete> {
    let row = |(name, start, events): (char, u64, u32)| Count {
        name: name.into(),
        start: start as i64,
        events,
    };
    windows.map("to row", row).write("store", table)
}

fn counts() -> Table {
    Table::named("counts").upsert(["name", "start"])
}

/// The rejects of the second night, and the table after it. The second night has the events from 100 s on.
async fn two_nights(
    rig: &Rig<'_>,
    name: &str,
    declare: impl Fn(Pipeline<Event>) -> Pipeline<Count, Complete>,
) -> (u64, String) {
    let table = "DROP TABLE IF EXISTS counts;
        CREATE TABLE counts (name text, start bigint, events bigint, PRIMARY KEY (name, start))";
    rig.database.sql(table).await;
    let input = testing::source(vec![('a', 40), ('a', 70), ('b', 80), ('a', 90)]);
    let night = || declare(Pipeline::read(name, input.clone())).run(&rig.engine);
    night().await.unwrap();
    input.push(('a', 100));
    input.push(('a', 125));
    let rejected = night().await.unwrap().rejected;
    let rows = rig.database.sql("SELECT * FROM counts ORDER BY 1, 2").await;
    (rejected, rows.join(" "))
}

fn count(
    events: Pipeline<Event>,
    windows: impl DurableWindows<Event, u32>,
) -> Pipeline<Count, Complete> {
    let windows = events.window("count", windows, |it| it.0, |n, _| *n += 1);
    upsert(flatten(windows), counts())
}

async fn upserts_put_the_last_windows_right(database: &TestDatabase) {
    let (rig, second) = (Rig::new(database).await, Duration::from_secs(1));
    let tumbling = two_nights(&rig, "tumbling", |it| count(it, minutes())).await;
    assert_eq!(tumbling, (0, "a|0|1 a|60|3 a|120|1 b|60|1".into()));

    let slide = || Windows::sliding(60 * second, 30 * second).event_time(time);
    let sliding = two_nights(&rig, "sliding", |it| count(it, slide())).await;
    assert_eq!(
        sliding,
        (0, "a|0|1 a|30|2 a|60|3 a|90|3 a|120|1 b|30|1 b|60|1".into())
    );

    let gap = || Windows::sessions(25 * second, |n: &mut u32, more| *n += more).event_time(time);
    let sessions = two_nights(&rig, "sessions", |it| count(it, gap())).await;
    assert_eq!(sessions, (0, "a|40|1 a|70|3 a|125|1 b|80|1".into()));
    // Of each run, only the windows are kept that end after the last event.
    assert_eq!(rig.count("braidway_state").await, 1 + 2 + 1);
}

async fn a_filter_or_an_ignored_conflict_makes_their_events_late(database: &TestDatabase) {
    let (rig, expected) = (
        Rig::new(database).await,
        (1, "a|0|1 a|60|2 a|120|1 b|60|1".into()),
    );
    let few = |it| upsert(per_minute(it).filter("few", |it| it.2 < 3), counts());
    assert_eq!(two_nights(&rig, "filtered", few).await, expected);
    let first = |it| upsert(per_minute(it), counts().ignore_conflicts());
    assert_eq!(two_nights(&rig, "ignored", first).await, expected);
    assert_eq!(rig.count("braidway_state").await, 0);
}

async fn one_event_far_ahead_makes_no_later_night_late(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec![('a', 1), ('a', 6_000_000), ('a', 2)]);
    let night = || store(per_minute(Pipeline::read("events", input.clone()))).run(&rig.engine);
    night().await.unwrap();
    assert_eq!(rig.take().await, ["('a', 0, 2)", "('a', 6000000, 1)"]);

    input.push(('a', 70));
    input.push(('a', 6_000_001));
    assert_eq!(night().await.unwrap().rejected, 1);
    assert_eq!(rig.take().await, ["('a', 60, 1)"]);
}

fn by_name() -> Join<Event, Event, char> {
    Join::on(|left: &Event| left.0, |right: &Event| right.0).event_time(time, time)
}

fn priced(orders: &TestSource<Event>, prices: Vec<Event>) -> Pipeline<(Event, Option<Event>)> {
    let prices = Pipeline::read("prices", testing::source(prices));
    Pipeline::read("orders", orders.clone()).latest_join("priced", prices, by_name())
}

async fn values_from_beyond_the_last_item_serve_the_next_night(database: &TestDatabase) {
    let (rig, orders) = (Rig::new(database).await, testing::source(vec![('a', 5)]));
    let prices = || (0..100).map(|n| ('a', 10 * n)).collect();
    let night = || store(priced(&orders, prices())).run(&rig.engine);
    night().await.unwrap();
    orders.push(('a', 15));
    night().await.unwrap();
    assert_eq!(
        rig.take().await,
        ["(('a', 15), Some(('a', 10)))", "(('a', 5), Some(('a', 0)))"]
    );
}

async fn another_right_side_is_refused_until_the_state_is_dropped(database: &TestDatabase) {
    let (rig, orders) = (Rig::new(database).await, testing::source(vec![('a', 5)]));
    let night = |price| store(priced(&orders, vec![('a', price)])).run(&rig.engine);
    let first = night(1).await.unwrap().run.unwrap();

    let refusal = night(2).await.unwrap_err().to_string();
    assert!(
        refusal.contains("would begin without its state"),
        "{refusal}"
    );
    rig.engine.drop_state(first, "priced").await.unwrap();
    assert_eq!(night(2).await.unwrap().written, 1);
}

async fn a_round_that_is_too_large_is_taken_in_parts(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let left = testing::source(Vec::<u32>::new());
    // Each left item matches the one right item, of a megabyte.
    let night = || {
        let right = Pipeline::read("right", testing::source(vec![1 << 20]));
        let right = right.map("fill", |length: usize| "x".repeat(length));
        let join = Join::on(|_: &u32| (), |_: &String| ());
        let join = join.event_time(|_| Duration::ZERO, |_| Duration::ZERO);
        let pairs = Pipeline::read("left", left.clone()).interval_join(
            "pairs",
            right,
            join,
            Within::default(),
        );
        store(pairs.map("length", |(n, text)| (n, text.len()))).run(&rig.engine)
    };
    night().await.unwrap();
    (100..220).for_each(|n| left.push(n));
    night().await.unwrap();
    let expected = Vec::from_iter((100..220).map(|n| format!("({n}, {})", 1 << 20)));
    assert_eq!(rig.take().await, expected);
}
