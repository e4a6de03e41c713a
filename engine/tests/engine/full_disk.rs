//! A full disk is an outage: a pipeline waits for room, at its start and in its commits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use braidway::{BoxError, Csv, Engine, Pipeline, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};

on_both_databases!(a_pipeline_waits_out_a_full_disk);

#[derive(Serialize, Deserialize)]
struct Number {
    n: i64,
}

/// Sequences are not rolled back, so only the first registration and the first row are refused.
const FULL_AT_FIRST: &str = "
    CREATE SEQUENCE registrations;
    CREATE SEQUENCE writes;
    CREATE FUNCTION full_at_first() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF nextval(TG_ARGV[0]::regclass) = 1 THEN RAISE disk_full; END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER full_at_first AFTER INSERT ON braidway_process
    FOR EACH ROW EXECUTE FUNCTION full_at_first('registrations');
    CREATE TRIGGER full_at_first AFTER INSERT ON padded
    FOR EACH ROW EXECUTE FUNCTION full_at_first('writes')";

async fn store(tx: &mut Transaction, numbers: &[Number]) -> Result<(), BoxError> {
    static FULL: AtomicBool = AtomicBool::new(true);
    let sqlite = tx.sqlite().is_some();
    if sqlite && FULL.swap(false, Relaxed) {
        tx.query("PRAGMA max_page_count = 1").execute().await?;
    }
    let insert = tx.query("INSERT INTO padded VALUES ($1, $2)");
    let insert = insert.bind(numbers[0].n).bind("x".repeat(1 << 20));
    let inserted = insert.execute().await;
    if sqlite {
        tx.query("PRAGMA max_page_count = 1000000")
            .execute()
            .await?;
    }
    Ok(inserted.map(drop)?)
}

async fn a_pipeline_waits_out_a_full_disk(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let table = "CREATE TABLE padded (n bigint, padding text)";
    database.sql(table).await;
    if database.is_postgres() {
        database.sql(FULL_AT_FIRST).await;
    }
    let input = database.folder().join("numbers.csv");
    std::fs::write(&input, "n\n7\n").unwrap();

    let pipeline = Pipeline::read("numbers", Csv::<Number>::open(input));
    let report = pipeline.write_with("store", store).run(&engine).await;
    assert_eq!(report.unwrap().account.written, 1);
    assert_eq!(database.sql("SELECT n FROM padded").await, ["7"]);
}
