//! Reading what stages keep, and what a run tells about them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::pipeline::{Join, KeyBy, PartKind, Report, RunId, StateQuery, Within};
use braidway::testing::source;
use braidway::{Engine, Error, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

on_both_databases!(
    keys_and_ranges_are_those_of_a_sorted_map,
    open_windows_and_sessions_have_the_folds_values,
    a_join_shows_its_items_and_its_sources,
    expired_state_is_left_out,
    large_values_come_whole_and_in_order,
    a_wrong_name_key_or_type_is_an_error_that_names_it,
    a_run_is_not_done_while_its_windows_have_yet_to_be_emitted,
);

const RUN: RunId = RunId(1);

/// A key, and a time in seconds.
type Event = (i64, u64);

fn time(event: &Event) -> Duration {
    Duration::from_secs(event.1)
}

async fn open(database: &TestDatabase) -> Engine {
    Engine::open(database.url()).await.unwrap()
}

/// Runs a pipeline until it has nothing more to do, with a sink that takes anything.
pub(crate) async fn settle<T: Send + Sync + 'static>(
    pipeline: Pipeline<T>,
    engine: &Engine,
) -> Result<Report, Error> {
    let pipeline = pipeline.write_with("out", async |_, _| Ok(()));
    pipeline.run(engine).until_idle().await
}

pub(crate) async fn pairs<K: DeserializeOwned, V: DeserializeOwned>(
    state: StateQuery,
) -> Vec<(K, V)> {
    let pairs = state.entries().map_ok(|entry| (entry.key, entry.value));
    pairs.try_collect().await.unwrap()
}

/// Each entry's time in seconds, its key and its value.
async fn timed<V: DeserializeOwned>(state: StateQuery) -> Vec<(u64, i64, V)> {
    let entries = state.entries();
    let entries = entries.map_ok(|it| (it.time.unwrap().as_secs(), it.key, it.value));
    entries.try_collect().await.unwrap()
}

async fn failure<K: DeserializeOwned + Debug, V: DeserializeOwned + Debug>(
    state: StateQuery,
) -> String {
    let entries = state.entries::<K, V>().try_collect::<Vec<_>>();
    entries.await.unwrap_err().to_string()
}

async fn keys_and_ranges_are_those_of_a_sorted_map(database: &TestDatabase) {
    /// Its fields are not in the order of their names.
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Key {
        text: String,
        number: i64,
    }
    let key = |number: i64| Key {
        text: ["a\"\0", "é"][usize::from(number > 2000)].to_owned(),
        number,
    };
    // Each group has more than a page.
    let (engine, numbers) = (open(database).await, Vec::from_iter(-2500..2500_i64));
    let pipeline = Pipeline::read("numbers", source(numbers.clone()))
        .scan(
            "doubles",
            move |n: &i64| key(*n),
            |sum: &mut i64, n| {
                *sum += 2 * n;
                Some(n)
            },
        )
        .aggregate("sums", move |n| key(*n), |sum: &mut i64, n| *sum += 2 * n);
    pipeline.run(&engine).await.unwrap();

    let model = BTreeMap::from_iter(numbers.iter().map(|&n| (key(n), 2 * n)));
    let (included, excluded) = (|n| Bound::Included(key(n)), |n| Bound::Excluded(key(n)));
    for stage in ["doubles", "sums"] {
        for range in [
            (Bound::Unbounded, Bound::Unbounded),
            (included(9), excluded(101)),
            (excluded(-300), included(2100)),
            (included(2400), Bound::Unbounded),
            (included(7), included(7)),
            (included(7), excluded(7)),
        ] {
            let mut expected = Vec::from_iter(model.clone());
            expected.retain(|(key, _)| range.contains(key));
            if stage == "sums" {
                expected.sort_by_cached_key(|(key, _)| serde_json::to_string(key).unwrap());
            }
            let found = pairs(engine.state(RUN, stage).range(range.clone())).await;
            assert!(found == expected, "{stage} {range:?}: {found:?}");
        }
        let one = async |n| pairs::<Key, i64>(engine.state(RUN, stage).key(&key(n))).await;
        assert_eq!(one(-10).await, [(key(-10), -20)]);
        assert_eq!(one(2500).await, []);
    }
}

async fn open_windows_and_sessions_have_the_folds_values(database: &TestDatabase) {
    let (engine, minute) = (open(database).await, Duration::from_secs(60));
    // The watermark ends at 130 - 60, which closes the first minute. Each group has over a page of the second.
    let mut events = Vec::from_iter((0..5000).map(|key| (key, 61)));
    events.extend([(1, 5), (9, 62), (9, 130), (10, 130)]);
    events.sort_by_key(|event| event.1);
    let windows = Windows::tumbling(minute).event_time(time).lateness(minute);
    let count = |count: &mut u32, _: &Event| *count += 1;
    let pipeline = Pipeline::read("events", source(events).endless());
    let pipeline = pipeline.window("minutes", windows, |event| event.0, count);
    settle(pipeline, &engine).await.unwrap();

    let state = || engine.state(RUN, "minutes");
    let some = [(120, 9, 2), (120, 10, 1), (180, 9, 1), (180, 10, 1)];
    assert_eq!(timed::<u32>(state().range(9..11)).await, some);
    assert_eq!(timed::<u32>(state().key(&9)).await, [some[0], some[2]]);
    assert_eq!(timed::<u32>(state().key(&4999)).await, [(120, 4999, 1)]);
    let all = timed::<u32>(state()).await;
    assert!(all.len() == 5002 && all.is_sorted());
    let part = engine.run_info(RUN).await.unwrap().parts.remove(1);
    assert_eq!(
        (part.kind, part.watermark, part.keeps.unwrap()),
        (
            PartKind::Keyed,
            Some(Duration::from_secs(70)),
            "tumbling windows of 60s in event time".to_owned()
        )
    );

    let merge = |count: &mut u32, other: u32| *count += other;
    let sessions = Windows::sessions(minute, merge).event_time(time);
    let events = source(vec![(2, 0), (1, 10), (1, 20), (1, 200)]).endless();
    let pipeline = Pipeline::read("visits", events);
    let pipeline = pipeline.window("visit", sessions.lateness(5 * minute), |it| it.0, count);
    let run = settle(pipeline, &engine).await.unwrap().run.unwrap();
    assert_eq!(
        timed::<u32>(engine.state(run, "visit")).await,
        [(80, 1, 2), (260, 1, 1), (60, 2, 1)]
    );
}

async fn a_join_shows_its_items_and_its_sources(database: &TestDatabase) {
    let engine = open(database).await;
    let read = |name, events: Vec<Event>| Pipeline::read(name, source(events).endless());
    let join = || {
        let join = Join::on(|left: &Event| left.0, |right: &Event| right.0);
        join.event_time(time, time)
            .lateness(Duration::from_secs(100))
    };
    let within = Within {
        before: Duration::ZERO,
        after: Duration::from_secs(50),
    };
    let right = read("payments", vec![(2, 5), (1, 12)]);
    let left = read("orders", vec![(1, 10), (1, 20)]);
    let joined = left.interval_join("paid", right, join(), within);
    settle(joined, &engine).await.unwrap();

    assert_eq!(
        timed::<(Option<Event>, Option<Event>)>(engine.state(RUN, "paid")).await,
        [
            (10, 1, (Some((1, 10)), None)),
            (12, 1, (None, Some((1, 12)))),
            (20, 1, (Some((1, 20)), None)),
            (5, 2, (None, Some((2, 5)))),
        ]
    );
    let parts = engine.run_info(RUN).await.unwrap().parts;
    assert_eq!(
        Vec::from_iter(parts.iter().map(|it| (&*it.name, it.fed_by, it.joins))),
        [
            ("orders", None, None),
            ("payments", None, None),
            ("paid", Some(0), Some(1)),
            ("out", Some(2), None),
        ]
    );

    let read = |name, events: Vec<Event>| Pipeline::read(name, source(events));
    let rates = read("rates", vec![(1, 3), (1, 7)]);
    let joined = read("sales", vec![(1, 5)]).latest_join("priced", rates, join());
    let run = settle(joined, &engine).await.unwrap().run.unwrap();
    assert_eq!(
        timed::<Event>(engine.state(run, "priced")).await,
        [(3, 1, (1, 3)), (7, 1, (1, 7))]
    );
}

async fn expired_state_is_left_out(database: &TestDatabase) {
    let (engine, hour) = (open(database).await, Duration::from_hours(1));
    let by = || KeyBy::new(|event: &Event| event.0).expire_after(hour);
    let pipeline = Pipeline::read("events", source(vec![(1, 0), (2, 100)]))
        .distinct("by event", by().event_time(time))
        .distinct("by clock", by());
    settle(pipeline, &engine).await.unwrap();
    let keys = async |stage| pairs::<i64, ()>(engine.state(RUN, stage)).await;
    for stage in ["by event", "by clock"] {
        assert_eq!(keys(stage).await, [(1, ()), (2, ())]);
    }

    // Time passes, with no process there to remove anything.
    let later =
        "UPDATE braidway_stage SET watermark = CASE name WHEN 'by event' THEN 3600000000000 END;
        UPDATE braidway_state SET expires = expires - 3600000000000 - 1000000000
        WHERE stage = (SELECT id FROM braidway_stage WHERE name = 'by clock')";
    database.sql(later).await;

    assert_eq!(keys("by event").await, [(2, ())]);
    assert_eq!(keys("by clock").await, []);
}

async fn large_values_come_whole_and_in_order(database: &TestDatabase) {
    let (engine, sizes) = (open(database).await, [1, 4000, 5000, 100_000, 2]);
    let items = Vec::from_iter(sizes.into_iter().enumerate());
    let fill = |text: &mut String, (_, size): (usize, usize)| {
        *text = "x".repeat(size);
        None::<()>
    };
    let pipeline = Pipeline::read("sizes", source(items.clone()));
    let pipeline = pipeline.scan("texts", |item: &(usize, usize)| item.0, fill);
    settle(pipeline, &engine).await.unwrap();

    let texts = pairs::<usize, String>(engine.state(RUN, "texts")).await;
    let found = texts.iter().map(|(key, text)| (*key, text.len()));
    assert_eq!(Vec::from_iter(found), items);
}

async fn a_wrong_name_key_or_type_is_an_error_that_names_it(database: &TestDatabase) {
    let engine = open(database).await;
    let pipeline = Pipeline::read("words", source(vec!["a".to_owned(), "b".to_owned()]))
        .distinct("once", String::clone)
        .filter("none", |_| false)
        .aggregate("count", |_| (), |count: &mut u8, _| *count += 1);
    pipeline.run(&engine).await.unwrap();

    let unknown = "run 1 has no stage `typo` that keeps state; it has `count`, `once`";
    let counts = async |name| {
        let counts = engine.aggregate::<(), u8>(RUN, name);
        counts.try_collect::<Vec<_>>().await
    };
    assert_eq!(counts("count").await.unwrap(), []);
    assert_eq!(counts("typo").await.unwrap_err().to_string(), unknown);
    let dropped = engine.drop_state(RUN, "typo").await;
    assert_eq!(dropped.unwrap_err().to_string(), unknown);
    let state = || engine.state(RUN, "once");
    for (error, expected) in [
        (
            failure::<(), ()>(engine.state(RunId(9), "once")).await,
            "run 9 does not exist",
        ),
        (
            failure::<(), ()>(state().key(&BTreeMap::from([((), ())]))).await,
            "a key to read of `once` cannot be one",
        ),
        (
            failure::<u8, ()>(state()).await,
            "key \"a\" of `once` does not fit the types",
        ),
        (
            failure::<String, u8>(state().range("b"..)).await,
            "key \"b\" of `once` does not fit the types",
        ),
    ] {
        assert!(error.starts_with(expected), "{error}");
    }

    let damage = "UPDATE braidway_state SET value = cell
        WHERE cell = (SELECT cell FROM braidway_state ORDER BY cell LIMIT 1)";
    database.sql(damage).await;
    let entries: Vec<_> = state().entries::<String, ()>().collect().await;
    let error = entries[0].as_ref().unwrap_err().to_string();
    assert!(
        error.starts_with("key \"a\" of `once` is damaged"),
        "{error}"
    );
    assert_eq!(entries[1].as_ref().unwrap().key, "b");
}

async fn a_run_is_not_done_while_its_windows_have_yet_to_be_emitted(database: &TestDatabase) {
    let (engine, file) = (open(database).await, database.folder().join("events.jsonl"));
    std::fs::write(&file, "[1,5]\n[2,6]\n").unwrap();
    let run = async |has_ink: bool| {
        let windows = Windows::tumbling(Duration::from_secs(60)).event_time(time);
        let pipeline = Pipeline::read("events", braidway::JsonLines::<Event>::open(&file))
            .window("minutes", windows, |it| it.0, |n: &mut u32, _| *n += 1)
            .write_with("out", async move |_, _| match has_ink {
                true => Ok(()),
                false => Err("no ink".into()),
            });
        assert_eq!(pipeline.run(&engine).await.is_ok(), has_ink);
        engine.resume_run(RUN).await.unwrap().progress
    };

    let closing = run(false).await;
    assert_eq!((closing.account.absorbed, closing.account.held), (2, 0));
    assert_eq!((closing.fraction, closing.time_left), (Some(0.99), None));
    assert_eq!(run(true).await.fraction, Some(1.0));
}
