//! A run's graph, what each of its parts has counted, and pages of their rejects.

use braidway::pipeline::{RunId, RunInfo};
use braidway::{Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    parts_count_each_item_once_through_refusals_and_retries,
    pages_of_rejects_hold_each_once_and_the_latest_first,
);

const RUN: RunId = RunId(1);

/// Each part as `feeder > name passed/rejected`. Fails if they disagree with the account.
fn graph(info: &RunInfo) -> Vec<String> {
    let account = info.progress.account;
    let rejected = info.parts.iter().map(|part| part.rejected);
    let held = info.parts.iter().map(|part| part.backlog.items);
    assert_eq!(
        (rejected.sum(), held.sum()),
        (account.rejected, account.held)
    );
    Vec::from_iter(info.parts.iter().map(|part| {
        let feeder = part.fed_by.map_or("", |index| &info.parts[index].name);
        format!("{feeder} > {} {}/{}", part.name, part.passed, part.rejected)
    }))
}

fn check(pipeline: Pipeline<Number>, name: &str, bad: i64) -> Pipeline<Number> {
    pipeline.try_map(name, move |number| match number.n % 10 == bad {
        true => Err("bad"),
        false => Ok(number),
    })
}

async fn parts_count_each_item_once_through_refusals_and_retries(database: &TestDatabase) {
    let load = Load::new(database, 1000).await;
    database
        .sql("CREATE TABLE small (n bigint CHECK (n <> 7))")
        .await;
    let run = async |first, second| {
        let pipeline = check(load.read().chunk_size(64), "fi\"rst", first)
            .branch("copy", |copies| {
                let small = copies.filter("few", |number| number.n <= 10);
                small.write("small", Table::named("small"))
            })
            .durable("edge")
            .map_async("call", 8, async |number| number)
            .flat_map("twice", |number| [number.clone(), number]);
        let pipeline = store(check(pipeline, "second", second));
        pipeline.run(&load.engine).await.unwrap();
        graph(&load.engine.run_info(RUN).await.unwrap())
    };
    let expected = [
        " > numbers 1000/0",
        "numbers > fi\"rst 900/100",
        "fi\"rst > copy 900/0",
        "copy > few 9/0",
        "few > small 8/1",
        "fi\"rst > edge 900/0",
        "edge > call 900/0",
        "call > twice 1800/0",
        "twice > second 1600/200",
        "second > store 1600/0",
        "second > sum 1600/0",
    ];
    assert_eq!(run(1, 2).await, expected);

    load.engine.retry_rejects(RUN).await.unwrap();
    assert_eq!(graph(&load.engine.run_info(RUN).await.unwrap()), expected);
    assert_eq!(run(1, 2).await, expected);

    load.engine.retry_rejects(RUN).await.unwrap();
    let expected = [
        " > numbers 1000/0",
        "numbers > fi\"rst 1000/0",
        "fi\"rst > copy 1000/0",
        "copy > few 10/0",
        "few > small 9/1",
        "fi\"rst > edge 1000/0",
        "edge > call 1000/0",
        "call > twice 2000/0",
        "twice > second 2000/0",
        "second > store 2000/0",
        "second > sum 2000/0",
    ];
    assert_eq!(run(-1, -1).await, expected);
}

async fn pages_of_rejects_hold_each_once_and_the_latest_first(database: &TestDatabase) {
    let load = Load::new(database, 1000).await;
    let pipeline = check(check(load.read().chunk_size(10), "one", 1), "two", 2);
    store(pipeline).run(&load.engine).await.unwrap();
    let pages = async |stage| {
        let (mut pages, mut before) = (Vec::new(), None);
        loop {
            let page = load.engine.reject_page(RUN, stage, before).await.unwrap();
            let numbers = page.rejects.iter().map(|reject| reject.line - 1);
            pages.push(Vec::from_iter(numbers));
            before = page.older;
            if before.is_none() {
                return pages;
            }
        }
    };
    let ending_in = |digits: &[u64]| {
        let numbers = Vec::from_iter((1..=1000).rev().filter(|n| digits.contains(&(n % 10))));
        Vec::from_iter(numbers.chunks(50).map(<[u64]>::to_vec))
    };
    assert_eq!(pages(None).await, ending_in(&[1, 2]));
    assert_eq!(pages(Some("two")).await, ending_in(&[2]));
    assert_eq!(pages(Some("store")).await, [[0; 0]]);
}
