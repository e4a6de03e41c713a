//! Windows in pipelines.

use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::testing::{self, Collector};
use braidway::{Engine, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};

on_both_databases!(
    a_bounded_input_has_no_late_events_and_leaves_nothing,
    an_endless_input_closes_windows_as_time_moves,
);

type Event = (char, u64);

fn counts(events: Pipeline<Event>) -> Pipeline<(char, u64, u32)> {
    let minutes = Windows::tumbling(Duration::from_mins(1));
    let minutes = minutes.event_time(|event: &Event| Duration::from_secs(event.1));
    events
        .window("count", minutes, |it| it.0, |n: &mut u32, _| *n += 1)
        .map("flatten", |it| (it.key, it.start.as_secs(), it.value))
}

fn sorted<T: Clone + Ord>(output: &Collector<T>) -> Vec<T> {
    let mut items = output.items();
    items.sort();
    items
}

async fn a_bounded_input_has_no_late_events_and_leaves_nothing(database: &TestDatabase) {
    let (engine, output) = (
        Engine::open(database.url()).await.unwrap(),
        Collector::new(),
    );
    let input = testing::source(vec![('a', 500), ('a', 1), ('b', 2), ('a', 59), ('a', 60)]);
    let pipeline = counts(Pipeline::read("events", input).chunk_size(1));

    let report = pipeline.write("out", output.clone()).run(&engine).await;

    let account = report.unwrap().account.to_string();
    assert_eq!(
        account,
        "5 read + 4 added = 4 written + 0 rejected + 5 absorbed"
    );
    assert_eq!(
        sorted(&output),
        [('a', 0, 2), ('a', 60, 1), ('a', 480, 1), ('b', 0, 1)]
    );
}

async fn an_endless_input_closes_windows_as_time_moves(database: &TestDatabase) {
    let (engine, output) = (
        Engine::open(database.url()).await.unwrap(),
        Collector::new(),
    );
    let input = testing::source(vec![('a', 1), ('b', 2), ('a', 70)]).endless();
    let run = || {
        let pipeline = counts(Pipeline::read("events", input.clone()));
        pipeline
            .write("out", output.clone())
            .run(&engine)
            .until_idle()
    };

    run().await.unwrap();
    assert_eq!(sorted(&output), [('a', 0, 1), ('b', 0, 1)]);

    [('a', 59), ('a', 71), ('b', 120)]
        .into_iter()
        .for_each(|event| input.push(event));
    assert_eq!(run().await.unwrap().account.rejected, 1);
    assert_eq!(sorted(&output), [('a', 0, 1), ('a', 60, 2), ('b', 0, 1)]);
}
