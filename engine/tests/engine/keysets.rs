//! A query as a source.

use braidway::pipeline::{Report, Status};
use braidway::{Error, Keyset, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_query_resumes_after_its_last_key_and_finishes_once,
    a_key_that_would_skip_rows_fails_the_run,
    a_query_that_has_given_no_row_can_be_put_right,
);

on_postgres!(keys_are_compared_in_their_own_type);

async fn seed(database: &TestDatabase) -> Load<'_> {
    let load = Load::new(database, 0).await;
    let sql = "CREATE TABLE old (id int, code text, n bigint);
               WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 50)
               INSERT INTO old SELECT 25 - n, 'it''s ' || n, n FROM up";
    database.sql(sql).await;
    load
}

async fn copy(load: &Load<'_>, sql: &'static str, key: &str) -> Result<Report, Error> {
    let rows = Keyset::<(i64,)>::new(&load.engine, key, sql, key).page_rows(7);
    let numbers = Pipeline::read("copy", rows).map("number", |(n,)| Number { n });
    store(numbers).run(&load.engine).await
}

async fn a_query_resumes_after_its_last_key_and_finishes_once(database: &TestDatabase) {
    let load = seed(database).await;
    let sql = "SELECT n, id, code FROM old; ";
    database.sql("UPDATE old SET id = -5 WHERE n = 29").await;
    let error = copy(&load, sql, "id").await.unwrap_err().to_string();
    assert!(
        error.contains("several rows have -5 as their `id`"),
        "{error}"
    );
    assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["14"]);

    database.sql("UPDATE old SET id = -4 WHERE n = 29").await;
    assert_eq!(
        copy(&load, sql, "id").await.unwrap().status,
        Status::Finished
    );
    assert_eq!(
        copy(&load, sql, "id").await.unwrap().status,
        Status::AlreadyFinished
    );
    let edited = copy(&load, "SELECT n, id FROM old", "id")
        .await
        .unwrap_err();
    assert!(edited.to_string().contains("has changed"), "{edited}");
    load.assert_loaded(50).await;

    database
        .sql("DELETE FROM numbers; UPDATE total SET sum = 0")
        .await;
    copy(&load, sql, "code").await.unwrap();
    load.assert_loaded(50).await;
}

async fn a_key_that_would_skip_rows_fails_the_run(database: &TestDatabase) {
    let load = seed(database).await;
    for (sql, key, cause) in [
        (
            "SELECT n, nullif(n, 9) AS a FROM old",
            "a",
            "is null in some rows",
        ),
        // Its equal is the first row of the next page.
        (
            "SELECT n, coalesce(nullif(n, 8), 7) AS b FROM old",
            "b",
            "several rows have 7",
        ),
        (
            "SELECT n, n + 0.5 AS c FROM old",
            "c",
            "not an integer or text",
        ),
        ("SELECT n FROM old", "typo", "typo"),
        ("SELECT code, n FROM old", "n", "in the row with key 1"),
    ] {
        let error = copy(&load, sql, key).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(database.sql("SELECT count(*) FROM numbers").await, ["0"]);
}

async fn a_query_that_has_given_no_row_can_be_put_right(database: &TestDatabase) {
    let load = seed(database).await;
    copy(&load, "SELECT n FROM typo", "n").await.unwrap_err();
    copy(&load, "SELECT n FROM old", "n").await.unwrap();
    load.assert_loaded(50).await;
}

async fn keys_are_compared_in_their_own_type(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    // As text under the C collation, every capital would come before every small letter.
    let sql = "CREATE EXTENSION citext;
               CREATE TABLE old AS SELECT n::bigint, (chr(65 + n % 26 + n % 3 / 2 * 32) || n)::citext AS name,
                   least(n, 7)::text::char(4) AS padded FROM generate_series(1, 50) AS n";
    database.sql(sql).await;
    let sql = "SELECT n, name, padded FROM old";

    copy(&load, sql, "name").await.unwrap();
    load.assert_loaded(50).await;

    let error = copy(&load, sql, "padded").await.unwrap_err().to_string();
    assert!(error.contains("several rows have \"7   \""), "{error}");
}
