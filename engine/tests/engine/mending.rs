//! Rejects by their causes, out in their source's form, and back.

use braidway::pipeline::{Report, RunId, Status};
use braidway::{Csv, Error, JsonLines, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    rejects_are_counted_by_cause,
    records_export_exactly_and_their_mended_copies_take_their_place,
    a_mended_record_repeats_nothing_that_was_written_of_it,
    a_file_that_does_not_match_the_rejects_mends_nothing,
    cancelling_a_retry_loses_no_reject,
);

const RUN: RunId = RunId(1);

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    note: String,
    cents: i64,
}

const HEADER: &[u8] = b"Cents;ID;unused;note\n";
const BAD: &[u8] =
    b"12x;2;a;b\n-5;3;a;\"two\r\nlines\"\n7;4;a;caf\xe9\n9000;5;kept;\"a \"\"b\"\"\"\nx y;6;a;b\n";

/// Rejects orders at the source, in a stage, and in the table after a durable edge.
async fn load_orders(load: &Load<'_>) -> Report {
    let table = "CREATE TABLE IF NOT EXISTS orders (id bigint, note text, cents bigint CHECK (cents < 1000))";
    load.database.sql(table).await;
    let check = |order: Order| match order.cents {
        ..0 => Err(format!("order {} has {} cents", order.id, order.cents)),
        _ => Ok(order),
    };
    let orders = Pipeline::read("orders", Csv::open(&load.file)).try_map("check", check);
    let pipeline = orders
        .durable("edge")
        .write("store", Table::named("orders"));
    pipeline.run(&load.engine).await.unwrap()
}

async fn with_orders(database: &TestDatabase) -> Load<'_> {
    let load = Load::new(database, 0).await;
    std::fs::write(&load.file, [HEADER, b"1;1;a;good\n", BAD].concat()).unwrap();
    assert_eq!(load_orders(&load).await.account.rejected, 5);
    load
}

async fn export(load: &Load<'_>) -> Vec<u8> {
    let mut text = Vec::new();
    load.engine
        .export_records(RUN, None, &mut text)
        .await
        .unwrap();
    text
}

async fn rejects_are_counted_by_cause(database: &TestDatabase) {
    let load = with_orders(database).await;

    let causes = load.engine.reject_causes(RUN).await.unwrap();

    let mut found = Vec::from_iter(
        causes
            .iter()
            .map(|it| (it.rejects, &*it.stage, it.column.as_deref())),
    );
    assert_eq!(found[0], (2, "orders", Some("Cents")));
    found.sort_unstable();
    assert_eq!(
        found[..3],
        [
            (1, "check", None),
            (1, "orders", Some("note")),
            (1, "store", None)
        ]
    );
    assert!(
        causes
            .iter()
            .any(|cause| cause.fault == "order … has … cents"),
        "{causes:?}"
    );
    assert!(!causes[0].fault.contains("12x"), "{causes:?}");
}

async fn records_export_exactly_and_their_mended_copies_take_their_place(database: &TestDatabase) {
    let load = with_orders(database).await;
    assert_eq!(export(&load).await, [HEADER, BAD].concat());

    // As a spreadsheet saves it, with one record still wrong.
    let mended = "\u{feff}Cents,ID,unused,note\r\n12,2,a,b\r\n5,3,a,\"two\r\nlines\"\r\n7,4,a,café\r\n\
                  900,5,kept,\"a \"\"b\"\"\"\r\nsix,6,a,b\r\n";
    assert_eq!(
        load.engine
            .mend_rejects(RUN, None, mended.as_bytes())
            .await
            .unwrap(),
        5
    );
    let report = load_orders(&load).await;

    assert_eq!((report.run, report.status), (Some(RUN), Status::Finished));
    assert_eq!(
        report.account.to_string(),
        "6 read = 5 written + 1 rejected"
    );
    assert_eq!(
        database
            .sql("SELECT id, note, cents FROM orders ORDER BY id")
            .await,
        [
            "1|good|1",
            "2|b|12",
            "3|two\r\nlines|5",
            "4|café|7",
            "5|a \"b\"|900"
        ]
    );
    assert_eq!(load.rejects(&report).await[0].line, 8);
    assert_eq!(export(&load).await, b"Cents,ID,unused,note\nsix,6,a,b\n");
    let parts = load.engine.run_info(RUN).await.unwrap().parts;
    assert_eq!(Vec::from_iter(parts.iter().map(|part| part.passed)), [5; 4]);
}

async fn a_mended_record_repeats_nothing_that_was_written_of_it(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    database.sql("CREATE TABLE copies (n bigint)").await;
    std::fs::write(&load.file, "[1, -2, 3, -4]\n[5]\n").unwrap();
    let run = async || {
        let numbers = Pipeline::read("lists", JsonLines::<Vec<i64>>::open(&load.file))
            .flat_map("each", |list| list.into_iter().map(|n| Number { n }))
            .branch("copy", |copies| {
                copies.write("copies", Table::named("copies"))
            })
            .durable("first")
            .durable("second")
            .try_map("check", |number| {
                if number.n > 0 {
                    Ok(number)
                } else {
                    Err("negative")
                }
            });
        store(numbers).run(&load.engine).await.unwrap().account
    };
    assert_eq!(run().await.rejected, 2);
    assert_eq!(export(&load).await, b"[1, -2, 3, -4]\n");

    assert_eq!(
        load.engine
            .mend_rejects(RUN, None, b"[1, 2, 3, 4]")
            .await
            .unwrap(),
        2
    );

    assert_eq!(
        run().await.to_string(),
        "2 read + 8 added = 10 written + 0 rejected"
    );
    load.assert_loaded(5).await;
    assert_eq!(database.sql("SELECT count(*) FROM copies").await, ["5"]);
}

async fn a_file_that_does_not_match_the_rejects_mends_nothing(database: &TestDatabase) {
    let load = with_orders(database).await;
    let swapped = b"x y;6;a;b\n5;3;a;b\n7;4;a;b\n9;5;a;b\n12;2;a;b\n";
    for (records, problem) in [
        (&b"12;2;a;b\n"[..], "has 1 records for their 5"),
        (swapped, "record 1 has moved"),
    ] {
        let error = load
            .engine
            .mend_rejects(RUN, None, &[HEADER, records].concat())
            .await
            .unwrap_err();
        assert!(
            matches!(&error, Error::Invalid { problem: it, .. } if it.contains(problem)),
            "{error}"
        );
    }
    assert_eq!(load_orders(&load).await.status, Status::AlreadyFinished);
    assert_eq!(export(&load).await, [HEADER, BAD].concat());
}

async fn cancelling_a_retry_loses_no_reject(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    let check = |limit| {
        move |number: Number| {
            if number.n > limit {
                Err("large")
            } else {
                Ok(number)
            }
        }
    };
    let report = store(load.read().try_map("check", check(60)).durable("edge")).run(&load.engine);
    let report = report.await.unwrap();
    let before = load.rejects(&report).await;
    assert_eq!(load.engine.retry_rejects(RUN).await.unwrap(), 40);

    // The retry passes the stage that had rejected it and the edge, and is cancelled after those.
    let engine = load.engine.clone();
    let cancel = move |number: Number| {
        let engine = engine.clone();
        async move { engine.cancel_run(RUN).await.map(|_| number) }
    };
    let numbers = load.read().try_map("check", check(100)).durable("edge");
    let cancelled = store(numbers.try_map_async("cancel", 1, cancel)).run(&load.engine);

    assert_eq!(cancelled.await.unwrap().status, Status::Cancelled);
    assert_eq!(load.rejects(&report).await, before);
    load.assert_loaded(60).await;
}
