//! What an item does to the row with its key. An older row never takes the place of a newer one.

use std::collections::BTreeMap;

use braidway::pipeline::{Report, Sink, Status};
use braidway::{Csv, Engine, Error, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

on_both_databases!(
    the_newest_row_of_a_key_wins_wherever_it_stands,
    a_retry_that_may_be_stale_stays_rejected_until_it_may_overwrite,
    the_column_decides_whether_a_retry_is_stale,
    a_meaningless_column_stops_the_run,
    a_conflict_is_ignored_or_updates_only_some_columns,
    flattened_and_skipped_fields_keep_what_the_table_has,
    deletions_keep_their_order_through_crashes_and_are_refused_alone,
    a_retry_neither_deletes_a_newer_row_nor_revives_a_deleted_one,
);

#[derive(Serialize, Deserialize)]
struct Price {
    id: i64,
    version: Option<i64>,
    label: String,
}

const STORED: &str = "SELECT id, label FROM prices ORDER BY id";

async fn open(database: &TestDatabase, records: &str) -> Engine {
    let engine = Engine::open(database.url()).await.unwrap();
    let table = "CREATE TABLE prices (id bigint PRIMARY KEY, version bigint, label text)";
    database.sql(table).await;
    let file = database.folder().join("prices.csv");
    std::fs::write(file, format!("id,version,label\n{records}")).unwrap();
    engine
}

/// If `strict`, labels that end in `!` are rejected.
async fn load(
    database: &TestDatabase,
    engine: &Engine,
    table: &(impl Sink<Price> + Clone),
    strict: bool,
) -> Result<Report, Error> {
    let check = move |price: Price| match strict && price.label.ends_with('!') {
        true => Err("too loud"),
        false => Ok(price),
    };
    let prices = Pipeline::read("prices", Csv::open(database.folder().join("prices.csv")));
    let checked = prices.chunk_size(3).try_map("check", check);
    checked.write("store", table.clone()).run(engine).await
}

async fn the_newest_row_of_a_key_wins_wherever_it_stands(database: &TestDatabase) {
    let records = "1,10,won\n1,9,lost\n2,,lost\n2,1,won\n2,,lost\n3,5,lost\n3,5,won\n\
                   4,,lost\n4,,won\n5,6,lost\n6,8,won\n1,2,lost\n";
    let engine = open(database, records).await;
    let held = "INSERT INTO prices VALUES (5, 7, 'won'), (6, 7, 'lost')";
    database.sql(held).await;
    let table = Table::named("prices").upsert(["id"]).if_newer("version");

    let report = load(database, &engine, &table, true).await.unwrap();

    assert_eq!(report.account.written, 12);
    let expected = Vec::from_iter((1..=6).map(|id| format!("{id}|won")));
    assert_eq!(database.sql(STORED).await, expected);
}

const RETRIED: &str = "1,1,old!\n1,2,new\n2,1,only!\n3,1,old\n3,2,new!\n4,1,calm\n5,1,calm\n";

async fn a_retry_that_may_be_stale_stays_rejected_until_it_may_overwrite(database: &TestDatabase) {
    let engine = open(database, RETRIED).await;
    let table = Table::named("prices").upsert(["id"]);
    let run = load(database, &engine, &table, true)
        .await
        .unwrap()
        .run
        .unwrap();

    engine.retry_rejects(run).await.unwrap();
    let report = load(database, &engine, &table, false).await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "7 read = 5 written + 2 rejected"
    );
    assert_eq!(
        database.sql(STORED).await[..3],
        ["1|new", "2|only!", "3|old"]
    );
    let rejects: Vec<_> = engine.rejects(run).try_collect().await.unwrap();
    assert_eq!(Vec::from_iter(rejects.iter().map(|it| it.line)), [2, 6]);
    for words in ["may overwrite a newer row", "if_newer", ".overwrite()"] {
        assert!(
            rejects.iter().all(|it| it.reason.contains(words)),
            "{rejects:?}"
        );
    }

    engine.retry_rejects(run).overwrite().await.unwrap();
    let report = load(database, &engine, &table, false).await.unwrap();

    assert_eq!(report.account.rejected, 0);
    assert_eq!(
        database.sql(STORED).await[..3],
        ["1|old!", "2|only!", "3|new!"]
    );
}

async fn the_column_decides_whether_a_retry_is_stale(database: &TestDatabase) {
    let engine = open(database, RETRIED).await;
    let table = Table::named("prices").upsert(["id"]).if_newer("version");
    let run = load(database, &engine, &table, true)
        .await
        .unwrap()
        .run
        .unwrap();

    engine.retry_rejects(run).await.unwrap();
    let report = load(database, &engine, &table, false).await.unwrap();

    assert_eq!(report.account.rejected, 0);
    assert_eq!(
        database.sql(STORED).await[..3],
        ["1|new", "2|only!", "3|new!"]
    );
}

async fn a_meaningless_column_stops_the_run(database: &TestDatabase) {
    let engine = open(database, "1,1,a\n").await;
    let prices = || Table::named("prices");
    let keyed = || prices().upsert(["id"]);

    for (table, words) in [
        (prices().if_newer("version"), "name that with `upsert`"),
        (
            prices().upsert(["id"]).if_newer("id"),
            "a column of the key",
        ),
        (
            prices().upsert(["id"]).if_newer("at"),
            "`at`, which is not a field",
        ),
        (prices().update_only(["label"]), "name that with `upsert`"),
        (keyed().update_only(["id"]), "a column of the key"),
        (keyed().update_only([""; 0]), "names no column"),
        (keyed().update_only(["lable"]), "lable"),
        (
            keyed().update_only(["label"]).replace(),
            "cannot go with it",
        ),
        (
            keyed().if_newer("version").ignore_conflicts(),
            "can do nothing",
        ),
    ] {
        let error = load(database, &engine, &table, true).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    for table in [prices(), keyed().replace()] {
        let error = load(database, &engine, &table.delete_if(is_gone), true)
            .await
            .unwrap_err();
        assert!(error.to_string().contains("`delete_if`"), "{error}");
    }

    assert!(database.sql(STORED).await.is_empty());
}

async fn a_conflict_is_ignored_or_updates_only_some_columns(database: &TestDatabase) {
    let engine = open(database, "1,1,a\n2,2,b\n2,3,c\n").await;
    let prices = || Table::named("prices");

    for (table, expected) in [
        (prices().ignore_conflicts(), ["1|0|old", "2|2|b"]),
        (
            prices().upsert(["id"]).ignore_conflicts(),
            ["1|0|old", "2|2|b"],
        ),
        (
            prices().upsert(["id"]).update_only(["label"]),
            ["1|0|a", "2|2|c"],
        ),
        (prices().ignore_conflicts().replace(), ["1|1|a", "2|2|b"]),
    ] {
        database
            .sql("DELETE FROM prices; INSERT INTO prices VALUES (1, 0, 'old')")
            .await;
        let report = load(database, &engine, &table, true).await.unwrap();

        assert_eq!(report.account.written, 3);
        assert_eq!(
            database.sql("SELECT * FROM prices ORDER BY id").await,
            expected
        );
        engine.delete_run(report.run.unwrap()).await.unwrap();
    }
}

async fn flattened_and_skipped_fields_keep_what_the_table_has(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Patch {
        #[serde(skip_serializing_if = "Option::is_none")]
        version: Option<i64>,
        #[serde(flatten)]
        rest: BTreeMap<String, String>,
    }
    let engine = open(database, "1,5,a\n2,,b\n1,,c\n3,6,\n2,7,\n").await;
    let patch = |price: &Price| {
        let fields = [("id", price.id.to_string()), ("label", price.label.clone())];
        let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
        let rest = given
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        [Patch {
            version: price.version,
            rest,
        }]
    };

    let table = Table::named("prices").rows(patch).upsert(["id"]);
    load(database, &engine, &table, true).await.unwrap();

    let stored = database.sql("SELECT * FROM prices ORDER BY id").await;
    assert_eq!(stored, ["1|5|c", "2|7|b", "3|6|NULL"]);
}

fn is_gone(price: &Price) -> bool {
    price.label.starts_with("gone")
}

async fn deletions_keep_their_order_through_crashes_and_are_refused_alone(database: &TestDatabase) {
    let records = "1,,a\n2,,a\n1,,gone\n9,,gone\n1,,b\n2,,gone\n3,,gone\n3,,a\n4,,a\n4,,gone\n";
    let engine = open(database, records).await;
    let sales = "CREATE TABLE sales (id bigint REFERENCES prices);
                 INSERT INTO prices VALUES (9, 0, 'sold'); INSERT INTO sales VALUES (9)";
    database.sql(sales).await;

    let report = loop {
        let prices = Pipeline::read("prices", Csv::open(database.folder().join("prices.csv")));
        let table = Table::named("prices").upsert(["id"]).delete_if(is_gone);
        let pipeline = prices.chunk_size(3).durable("edge").write("store", table);
        let report = pipeline.run(&engine).crash_after_commit(1).await.unwrap();
        if report.status != Status::Stopped {
            break report;
        }
    };

    assert_eq!(database.sql(STORED).await, ["1|b", "3|a", "9|sold"]);
    assert_eq!(
        report.account.to_string(),
        "10 read = 9 written + 1 rejected"
    );
}

async fn a_retry_neither_deletes_a_newer_row_nor_revives_a_deleted_one(database: &TestDatabase) {
    let records = "1,1,gone!\n1,2,new\n2,1,old!\n2,2,gone\n3,1,gone!\n4,1,calm\n5,1,calm\n";
    let engine = open(database, records).await;
    let table = Table::named("prices").upsert(["id"]).delete_if(is_gone);
    let run = load(database, &engine, &table, true)
        .await
        .unwrap()
        .run
        .unwrap();

    engine.retry_rejects(run).await.unwrap();
    load(database, &engine, &table, false).await.unwrap();

    assert_eq!(database.sql(STORED).await, ["1|new", "4|calm", "5|calm"]);
    let rejects: Vec<_> = engine.rejects(run).try_collect().await.unwrap();
    assert_eq!(Vec::from_iter(rejects.iter().map(|it| it.line)), [2, 4]);
    assert!(
        rejects[1].reason.contains("may have deleted"),
        "{rejects:?}"
    );

    engine.retry_rejects(run).overwrite().await.unwrap();
    let report = load(database, &engine, &table, false).await.unwrap();

    assert_eq!(report.account.rejected, 0);
    assert_eq!(database.sql(STORED).await, ["2|old!", "4|calm", "5|calm"]);
}
