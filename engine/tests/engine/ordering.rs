//! The order in which sinks see items.

use braidway::pipeline::{Complete, Status};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_slow_early_call_does_not_leave_keys_at_their_older_values,
    files_keep_their_order_through_edges_engines_and_crashes,
    plain_inserts_and_waived_order_do_not_wait_for_a_slow_chunk,
    small_files_share_their_commits,
);

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    id: i64,
    version: i64,
}

async fn a_slow_early_call_does_not_leave_keys_at_their_older_values(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let table = "CREATE TABLE customers (id bigint PRIMARY KEY, version bigint)";
    database.sql(table).await;
    let rows = (0..256).map(|n| format!("{},{}\n", n % 128, 1 + n / 128));
    std::fs::write(
        &load.file,
        format!("id,version\n{}", String::from_iter(rows)),
    )
    .unwrap();
    // The first call returns only after all the others, so the stages must go on side by side.
    let answered = watch::Sender::new(0);
    let look_up = move |customer: Customer| {
        let answered = answered.clone();
        async move {
            if (customer.id, customer.version) == (0, 1) {
                answered
                    .subscribe()
                    .wait_for(|&calls| calls == 255)
                    .await
                    .unwrap();
            }
            answered.send_modify(|calls| *calls += 1);
            customer
        }
    };

    Pipeline::read("customers", Csv::open(&load.file))
        .durable("valid")
        .map_async("look up", 32, look_up)
        .write("store", Table::named("customers").upsert(["id"]))
        .run(&load.engine)
        .await
        .unwrap();

    let versions = "SELECT version, count(*) FROM customers GROUP BY version";
    assert_eq!(database.sql(versions).await, ["2|128"]);
}

/// Files of `each` numbers, which ascend in the natural order of their names.
fn write_files(database: &TestDatabase, files: i64, each: i64) -> String {
    for file in 0..files {
        let numbers = (file * each + 1..=(file + 1) * each).map(|n| format!("{n}\n"));
        let path = database.folder().join(format!("part-{file}.csv"));
        std::fs::write(path, format!("n\n{}", String::from_iter(numbers))).unwrap();
    }
    format!("{}/part-*.csv", database.folder().display())
}

/// Counts in `total` the numbers that each come right after the one before.
fn count_in_order(pipeline: Pipeline<Number>) -> Pipeline<Number, Complete> {
    pipeline.write_with("follow", async |tx, numbers| {
        let (first, count) = (numbers[0].n, numbers.len() as i64);
        if numbers
            .iter()
            .map(|number| number.n)
            .eq(first..first + count)
        {
            let follow = tx.query("UPDATE total SET sum = sum + $2 WHERE sum = $1 - 1");
            follow.bind(first).bind(count).execute().await?;
        }
        Ok(())
    })
}

async fn files_keep_their_order_through_edges_engines_and_crashes(database: &TestDatabase) {
    let _load = Load::new(database, 0).await;
    // More files than one claim takes, so that the engines share the reading too.
    let pattern = write_files(database, 700, 3);
    let take_part = async |seed| {
        let (engine, mut random) = (
            Engine::open(database.url()).await.unwrap(),
            fastrand::Rng::with_seed(seed),
        );
        for crashes in (0..4).rev() {
            let dawdle = async |number: Number| {
                for _ in 0..number.n * 7919 % 23 {
                    tokio::task::yield_now().await;
                }
                number
            };
            let numbers = Pipeline::read("parts", Csv::glob(&pattern)).chunk_size(40);
            let numbers = numbers
                .durable_with_capacity("first", 5)
                .map_async("dawdle", 16, dawdle);
            let run = count_in_order(numbers.durable("second")).run(&engine);
            match crashes {
                0 => assert_ne!(run.await.unwrap().status, Status::Stopped),
                _ => drop(run.crash_after_commit(random.u64(1..20)).await.unwrap()),
            }
        }
    };

    tokio::join!(take_part(1), take_part(2), take_part(3));

    assert_eq!(database.sql("SELECT sum FROM total").await, ["2100"]);
}

async fn plain_inserts_and_waived_order_do_not_wait_for_a_slow_chunk(database: &TestDatabase) {
    let load = Load::new(database, 400).await;
    for waived in [false, true] {
        let overtaken = CancellationToken::new();
        let released = overtaken.clone();
        let hold_first = move |number: Number| {
            let released = released.clone();
            async move {
                if number.n == 1 {
                    released.cancelled().await;
                }
                number
            }
        };
        let numbers = Pipeline::read(&format!("waived {waived}"), Csv::open(&load.file));
        let numbers = numbers
            .chunk_size(100)
            .durable("edge")
            .map_async("hold", 8, hold_first);
        let pipeline = match waived {
            true => store(numbers.unordered()),
            false => numbers.write("store", Table::named("numbers")),
        };
        let run = pipeline.run(&load.engine).on_progress(|now| {
            if now.account.written == 300 {
                overtaken.cancel();
            }
        });
        assert_eq!(run.await.unwrap().account.written, 400);
    }
}

async fn small_files_share_their_commits(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let pattern = write_files(database, 600, 2);
    let (parsed, seen) = watch::channel(0);

    let numbers = Pipeline::read("parts", Csv::glob(pattern)).filter("count", move |_: &Number| {
        parsed.send_modify(|parsed| *parsed += 1);
        true
    });
    // The first commit is slow enough for a queue to form.
    let pipeline = count_in_order(numbers).write_with("slow", async move |_, _| {
        seen.clone().wait_for(|&parsed| parsed >= 32).await?;
        Ok(())
    });
    pipeline.run(&load.engine).await.unwrap();

    assert_eq!(database.sql("SELECT sum FROM total").await, ["1200"]);
    // The splits that one commit moves get one version.
    let versions = database
        .sql("SELECT count(DISTINCT version) FROM braidway_split")
        .await;
    assert!(
        versions[0].parse::<usize>().unwrap() < 600 - 8,
        "{versions:?}"
    );
}
