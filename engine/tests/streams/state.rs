//! What items do to the state of their keys, and what those that fail do not.

use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::pipeline::{Join, KeyBy, KeyContext, Status, Within};
use braidway::testing::{self, Collector};
use braidway::{Error, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::rig::{Event, Rig, minutes, store, time};
use crate::topic::{Layout, Topic};

on_both_databases!(
    scan_goes_on_from_its_state_when_a_finished_input_grows,
    the_items_of_a_key_from_one_split_arrive_in_order,
    an_item_that_fails_is_undone_alone,
    a_key_or_a_state_that_is_too_large_rejects_its_item_alone,
    a_commit_writes_only_the_cells_that_have_changed,
    a_reject_of_the_stage_is_retried_into_it,
    a_reject_after_the_stage_is_retried_without_changing_state,
);

fn sums(events: Pipeline<Event>) -> Pipeline<Event> {
    let add = |sum: &mut u64, (key, number): Event| {
        *sum += number;
        (number > 0).then_some((key, *sum))
    };
    events.scan("sums", |event: &Event| event.0, add)
}

async fn scan_goes_on_from_its_state_when_a_finished_input_grows(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec![('a', 1), ('b', 2), ('a', 0), ('a', 3)]);
    let run = || store(sums(Pipeline::read("events", input.clone()))).run(&rig.engine);

    let account = run().await.unwrap().account.to_string();
    assert_eq!(account, "4 read = 3 written + 0 rejected + 1 absorbed");
    assert_eq!(rig.take().await, ["('a', 1)", "('a', 4)", "('b', 2)"]);
    assert_eq!(run().await.unwrap().status, Status::AlreadyFinished);

    input.push(('a', 5));
    assert_eq!(run().await.unwrap().status, Status::Finished);
    assert_eq!(rig.take().await, ["('a', 9)"]);
}

async fn the_items_of_a_key_from_one_split_arrive_in_order(database: &TestDatabase) {
    let (rig, output) = (Rig::new(database).await, Collector::new());
    let splits = [0, 1, 2].map(|split| Vec::from_iter((0..300).map(|n| (split, n))));
    let numbers = Pipeline::read("numbers", Topic::new(&splits, Layout::SideBySide, 1))
        .chunk_size(40)
        .durable("edge")
        .scan("pass", |it: &(u8, u32)| it.1 % 5, |(): &mut (), it| [it]);

    let run = numbers.write("out", output.clone()).run(&rig.engine);
    run.await.unwrap();

    let (mut passed, mut all) = (output.items(), splits.concat());
    passed.sort_by_key(|&(split, n)| (split, n % 5));
    all.sort_by_key(|&(split, n)| (split, n % 5));
    assert_eq!(passed, all);
}

async fn an_item_that_fails_is_undone_alone(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let words = ["error", "a", "panic", "error", "b", "c", "panic"].map(String::from);
    for chunk in [1, 3, 100] {
        let input = Pipeline::read(&format!("by {chunk}"), testing::source(words.to_vec()));
        let texts = input.chunk_size(chunk).keyed(
            "texts",
            |_: &String| (),
            |key: &mut KeyContext<(), String, String>, word: String| {
                let text = key.state().get_or_insert_default();
                text.push_str(&word);
                let text = text.clone();
                key.emit(text);
                // Good words share one timer.
                key.set_timer(Duration::from_hours(1_000_000 + word.len() as u64));
                match &*word {
                    "error" => Err("an error".into()),
                    "panic" => panic!("a panic"),
                    _ => Ok(()),
                }
            },
            |key| {
                let text = key.state().clone().unwrap();
                key.emit(text + ".");
                Ok(())
            },
        );

        let report = store(texts).run(&rig.engine).await.unwrap();

        let account = "7 read + 1 added = 4 written + 4 rejected";
        assert_eq!(report.account.to_string(), account);
        let texts = ["a", "ab", "abc", "abc."].map(|text| format!("{text:?}"));
        assert_eq!(rig.take().await, texts);
        let rejects = rig.rejects(&report).await;
        assert_eq!(
            Vec::from_iter(rejects.iter().map(|it| it.line)),
            [1, 3, 4, 7]
        );
        for reject in rejects {
            let word = &words[reject.line as usize - 1];
            assert_eq!(
                (&*reject.stage, reject.content),
                ("texts", format!("{word:?}"))
            );
            assert!(reject.reason.contains(word), "{}", reject.reason);
        }
    }
}

async fn a_key_or_a_state_that_is_too_large_rejects_its_item_alone(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    // The length of a key, and what is added to its state.
    let sizes = vec![(1, 1), (2000, 1), (1, 2), (1, 16 << 20), (1, 4), (1000, 8)];
    let lengths = Pipeline::read("sizes", testing::source(sizes)).scan(
        "texts",
        |it: &(usize, usize)| "k".repeat(it.0),
        |text: &mut String, it| {
            text.push_str(&"s".repeat(it.1));
            [text.len()]
        },
    );

    let report = store(lengths).run(&rig.engine).await.unwrap();

    assert_eq!(rig.take().await, ["1", "3", "7", "8"]);
    let rejects = rig.rejects(&report).await;
    let rejects = Vec::from_iter(rejects.iter().map(|it| (it.line, &*it.reason)));
    let key = "its key is over 1024 bytes; use a hash of it";
    let state = "it takes its key's state past 16777216 bytes";
    assert_eq!(rejects, [(2, key), (4, state)]);
}

async fn a_commit_writes_only_the_cells_that_have_changed(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(Vec::from_iter(('a'..='z').map(|key| (key, 1))));
    let run = || store(sums(Pipeline::read("events", input.clone()))).run(&rig.engine);
    run().await.unwrap();
    database.sql("CREATE TABLE writes (n integer)").await;
    let note = "INSERT INTO writes VALUES (1);";
    for change in ["INSERT", "UPDATE", "DELETE"] {
        let trigger = format!("CREATE TRIGGER on_{change} AFTER {change} ON braidway_state");
        let sql = match database.is_postgres() {
            true => format!(
                "CREATE FUNCTION on_{change}() RETURNS trigger LANGUAGE plpgsql
                     AS 'BEGIN {note} RETURN NULL; END';
                 {trigger} FOR EACH ROW EXECUTE FUNCTION on_{change}()"
            ),
            false => format!("{trigger} BEGIN {note} END"),
        };
        database.sql(&sql).await;
    }

    ('a'..='z').for_each(|key| input.push((key, 0)));
    (0..10).for_each(|_| input.push(('q', 1)));
    run().await.unwrap();

    assert_eq!(rig.count("writes").await, 1);
    assert!(rig.take().await.contains(&"('q', 11)".to_owned()));
}

async fn a_reject_of_the_stage_is_retried_into_it(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec![('a', 1), ('a', 10), ('a', 100), ('a', 1000)]);
    let run = |is_fixed: bool| {
        let key = move |event: &Event| {
            assert!(is_fixed || event.1 != 10);
            event.0
        };
        let add = move |sum: &mut u64, event: Event| {
            *sum += event.1;
            assert!(is_fixed || event.1 != 100);
            [*sum]
        };
        store(Pipeline::read("events", input.clone()).scan("sums", key, add)).run(&rig.engine)
    };
    let report = run(false).await.unwrap();
    assert_eq!(rig.take().await, ["1", "1001"]);

    rig.engine.retry_rejects(report.run.unwrap()).await.unwrap();
    assert_eq!(run(false).await.unwrap().account, report.account);
    rig.engine.retry_rejects(report.run.unwrap()).await.unwrap();
    let report = run(true).await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "4 read = 4 written + 0 rejected"
    );
    let sums = rig.take().await;
    assert!(
        sums == ["1011", "1111"] || sums == ["1101", "1111"],
        "{sums:?}"
    );
}

async fn a_reject_after_the_stage_is_retried_without_changing_state(database: &TestDatabase) {
    let rig = Rig::new(database).await;
    let input = testing::source(vec![('a', 1), ('a', 10), ('a', 100)]);
    let run = |bad: u64| {
        let check = move |sum: Event| if sum.1 == bad { Err("bad") } else { Ok(sum.1) };
        store(sums(Pipeline::read("events", input.clone())).try_map("check", check))
            .run(&rig.engine)
    };
    let report = run(11).await.unwrap();
    let reject = &rig.rejects(&report).await[0];
    assert_eq!((reject.line, &*reject.content), (2, r#"["a",11]"#));
    assert_eq!(rig.take().await, ["1", "111"]);

    rig.engine.retry_rejects(report.run.unwrap()).await.unwrap();
    input.push(('a', 1000));
    let report = run(0).await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "4 read = 4 written + 0 rejected"
    );
    assert_eq!(rig.take().await, ["11", "1111"]);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_by_the_name_of_their_stage() {
    const SECOND: Duration = Duration::from_secs(1);
    const AGE: Duration = Duration::MAX;
    fn read(name: &str) -> Pipeline<Event> {
        Pipeline::read(name, testing::source(vec![('a', 1)]))
    }
    let engine = testing::engine().await.unwrap();
    let (key, count) = (|it: &Event| it.0, |n: &mut u32, _: &Event| *n += 1);
    let distinct = |by: KeyBy<Event, char>| store(read("left").distinct("it", by));
    let tumbling = |size| Windows::tumbling(size).event_time(time);
    let window = |windows| store(read("left").window("it", windows, key, count));
    let join = |join, before| {
        let within = Within {
            before,
            after: SECOND,
        };
        store(read("left").interval_join("it", read("right"), join, within))
    };
    let timed = || Join::on(key, key).event_time(time, time);
    let sessions = Windows::sessions(SECOND, |n: &mut u32, m| *n += m).event_time(time);

    for (pipeline, problem) in [
        (
            distinct(KeyBy::new(key).lateness(SECOND)),
            "no `event_time`",
        ),
        (
            distinct(KeyBy::new(key).expire_after(Duration::ZERO)),
            "of zero",
        ),
        (
            distinct(KeyBy::new(key).expire_after(AGE)),
            "at most 20 years",
        ),
        (window(tumbling(Duration::ZERO)), "`size`"),
        (window(tumbling(SECOND).lateness(AGE)), "`lateness`"),
        (window(tumbling(SECOND).max_jump(SECOND, 1)), "`quorum`"),
        (
            store(read("left").window_with_updates("it", minutes(), AGE, key, count)),
            "`long`",
        ),
        (
            store(read("left").window_with_updates("it", sessions, SECOND, key, count)),
            "cannot update sessions",
        ),
        (join(Join::on(key, key), SECOND), "no `event_time`"),
        (join(timed(), AGE), "`before`"),
        (join(timed().lateness(AGE), SECOND), "`lateness`"),
        (
            store(read("left").latest_join("it", read("right"), Join::on(key, key))),
            "no `event_time`",
        ),
    ] {
        let error = pipeline.run(&engine).await.unwrap_err();
        let text = error.to_string();
        assert!(matches!(error, Error::Invalid { .. }), "{text}");
        assert!(text.contains("`it`") && text.contains(problem), "{text}");
    }
}
