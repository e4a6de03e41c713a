//! An older row never takes the place of a newer one.

use braidway::pipeline::Report;
use braidway::{Csv, Engine, Error, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

on_both_databases!(
    the_newest_row_of_a_key_wins_wherever_it_stands,
    a_retry_that_may_be_stale_stays_rejected_until_it_may_overwrite,
    the_column_decides_whether_a_retry_is_stale,
    a_meaningless_column_stops_the_run,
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
    table: &Table,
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
    ] {
        let error = load(database, &engine, &table, true).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }

    assert!(database.sql(STORED).await.is_empty());
}
