//! Tables that the user has made.

use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};
use serde_json::json;

use super::{define, load, rows, write};
use crate::harness::{assert_has, run};

on_both_databases!(
    the_table_gives_the_types_and_the_defaults,
    a_column_that_the_table_lacks_needs_a_flag,
    only_the_call_that_rejects_rows_exits_with_3,
    mended_rejects_are_loaded_by_the_next_call,
    a_table_is_known_under_any_spelling,
);
on_postgres!(nothing_is_rounded_unless_that_is_allowed);

async fn the_table_gives_the_types_and_the_defaults(database: &TestDatabase) {
    let columns =
        "order_id bigint NOT NULL, zip text, total numeric, day date, state text DEFAULT 'new'";
    define(database, &format!("CREATE TABLE t ({columns})")).await;
    let text = "Day;Order ID;ZIP;total\n21.03.2024;007;00123;1.204,5\nNA;8;NA;NA\n";
    load(database, text, "").await.success();
    let expected = ["7|00123|1204.5|2024-03-21|new", "8|NA|NULL|NULL|new"];
    assert_eq!(rows(database, "*").await, expected);

    let outcome = load(database, "zip,total\n1,2\n", "").await;
    assert_has(outcome.failure(), &["order_id"]);
    assert!(!outcome.stderr.contains("serde"), "{outcome:#?}");
}

async fn a_column_that_the_table_lacks_needs_a_flag(database: &TestDatabase) {
    define(database, "CREATE TABLE t (id bigint, name text, note text)").await;
    let inputs = [
        "id,note,secret\n1,Ada,x\n",
        r#"{"id": 2, "note": "Bo", "secret": "x"}"#,
    ];
    for text in inputs {
        let outcome = load(database, text, "").await;
        assert_has(
            outcome.failure(),
            &["secret", "is not in the table", "--ignore", "--map"],
        );
        let outcome = run(
            database,
            "load in.csv --into t --ignore secret --map note=name",
        )
        .await;
        assert_has(outcome.success(), &["Loaded 1 row"]);
    }
    assert_eq!(rows(database, "*").await, ["1|Ada|NULL", "2|Bo|NULL"]);
}

async fn only_the_call_that_rejects_rows_exits_with_3(database: &TestDatabase) {
    define(database, "CREATE TABLE t (id bigint CHECK (id > 0))").await;
    let outcome = load(database, "id\n1\nx\ny\n-1\n", "").await;
    assert_eq!(outcome.code, Some(3), "{outcome:#?}");
    let parts = [
        "Loaded 1 row into t, and rejected 3",
        "4 read = 1 written + 3 rejected",
        "2 column `id`",
    ];
    assert_has(&outcome.stdout, &parts);

    let again = run(database, "load in.csv --into t").await;
    assert_has(again.success(), &["already been loaded", "3 rejected"]);
    let grown = load(database, "id\n1\nx\ny\n-1\n2\n", "--json")
        .await
        .json();
    let counts = json!([
        grown["written"],
        grown["rejected"],
        grown["account"]["rejected"]
    ]);
    assert_eq!(counts, json!([1, 0, 3]));
    assert_eq!(grown["causes"][0]["rejects"], 2);
}

async fn mended_rejects_are_loaded_by_the_next_call(database: &TestDatabase) {
    define(database, "CREATE TABLE t (id bigint, total numeric)").await;
    load(database, "id;total\n1;7,25\nx;1,234\ny;2\n", "").await;
    write(database, "mended.csv", "id;total\n2;1,234\nz;2\n");
    run(database, "runs mend-rejects 1 mended.csv")
        .await
        .success();

    let outcome = run(database, "load in.csv --into t").await;

    assert_eq!(outcome.code, Some(3), "{outcome:#?}");
    assert_eq!(rows(database, "*").await, ["1|7.25", "2|1.234"]);
}

async fn a_table_is_known_under_any_spelling(database: &TestDatabase) {
    load(database, "id\n1\n", "--create").await.success();
    let other = match database.is_postgres() {
        true => format!(
            "{}.t",
            database.sql("SELECT current_schema()::text").await[0]
        ),
        false => "main.T".to_owned(),
    };
    let outcome = run(database, &format!("load in.csv --into {other}")).await;
    assert_has(outcome.success(), &["already been loaded"]);
    assert_eq!(rows(database, "id").await, ["1"]);
}

async fn nothing_is_rounded_unless_that_is_allowed(database: &TestDatabase) {
    define(
        database,
        "CREATE TABLE t (total numeric(6, 2), at timestamp)",
    )
    .await;
    let text = "total,at\n1.500,\n2.005,\n3,2024-03-21 09:30:00.0000001\n";
    let outcome = load(database, text, "").await;
    assert_has(&outcome.stdout, &["1 written + 2 rejected", "--round"]);
    assert_eq!(rows(database, "total").await, ["1.50"]);

    run(database, "runs retry-rejects 1").await.success();
    run(database, "load in.csv --into t --round")
        .await
        .success();
    assert_eq!(rows(database, "total").await, ["1.50", "2.01", "3.00"]);
}
