//! Tables that the command makes.

use braidway_testbed::{TestDatabase, on_both_databases};
use serde_json::json;

use super::{define, load, rows, tables, write};
use crate::harness::{UNRULY, assert_has, assert_tame, braidway, run};

on_both_databases!(
    a_new_table_loses_nothing,
    the_last_row_counts_towards_the_types,
    a_later_file_widens_its_columns,
    a_column_is_widened_only_if_the_command_guessed_it,
    a_replacement_widens_its_columns,
    names_from_a_file_stay_text,
    a_dry_run_changes_nothing,
    a_wrong_command_leaves_nothing_behind,
    a_dropped_table_is_loaded_again,
    two_commands_make_and_fill_one_table,
);

async fn a_new_table_loses_nothing(database: &TestDatabase) {
    let text = "Id;Zip;Price;Huge;Day;Country;Count\n\
        1;00123;19,99;12345678901234567,89;21.03.2024;NA;NA\n\
        2;45678;1.204,5;0,1;01.04.2024;NULL;7\n\
        3;;NULL;\\N;NA;DE;\\N\n";
    let outcome = load(database, text, "--create").await;
    assert_has(
        outcome.success(),
        &["Loaded 3 rows into the new table t", "3 read = 3 written"],
    );
    assert_eq!(
        rows(database, "*").await,
        [
            "1|00123|19.99|12345678901234567.89|2024-03-21|NA|NULL",
            "2|45678|1204.5|0.1|2024-04-01|NULL|7",
            "3|NULL|NULL|NULL|NULL|DE|NULL",
        ]
    );
    let typed = r#"SELECT "Id" FROM t WHERE "Price" > 200 AND "Count" < 10 AND "Country" = 'NULL'"#;
    assert_eq!(database.sql(typed).await, ["2"]);
}

async fn the_last_row_counts_towards_the_types(database: &TestDatabase) {
    let middle = String::from_iter((3..30_000).map(|id| format!("{id},{id},{id}\n")));
    let text = format!("id,code,amount\n1,NA,NA\n2,1.50,2\n{middle}30000,A7,0.25\n");
    load(database, text, "--create").await.success();
    let ends = "SELECT * FROM t WHERE id IN (1, 2, 30000) ORDER BY id";
    assert_eq!(
        database.sql(ends).await,
        ["1|NA|NULL", "2|1.50|2", "30000|A7|0.25"]
    );
    assert_eq!(rows(database, "count(*)").await, ["30000"]);
}

async fn a_later_file_widens_its_columns(database: &TestDatabase) {
    let line = "load *.csv --into t --create --upsert id";
    write(
        database,
        "1.csv",
        "id,amount,code,day\n1,5,10,2024-03-21\n2,6,20,2024-03-22\n",
    );
    run(database, line).await.success();

    write(
        database,
        "2.csv",
        "id,amount,code,day\n2,6.25,007,soon\n3,7,NA,21.03.2024\n",
    );
    let outcome = run(database, line).await;

    assert_has(outcome.success(), &["Loaded 2 rows", "4 read = 4 written"]);
    assert_has(&outcome.stderr, &[r#"Widened column "amount" to decimal"#]);
    let expected = ["1|5|10|2024-03-21", "2|6.25|007|soon", "3|7|NA|21.03.2024"];
    assert_eq!(rows(database, "*").await, expected);
}

async fn a_column_is_widened_only_if_the_command_guessed_it(database: &TestDatabase) {
    define(database, "CREATE TABLE t (id bigint)").await;
    let outcome = load(database, "id\n1\nx\n", "--create").await;
    assert_eq!(outcome.code, Some(3), "{outcome:#?}");
    assert_eq!(rows(database, "id").await, ["1"]);
}

async fn a_replacement_widens_its_columns(database: &TestDatabase) {
    load(database, "id,code\n1,1\n", "--create --replace")
        .await
        .success();
    let first = String::from_iter((2..20_000).map(|id| format!("{id},{id}\n")));
    let text = format!("id,code\n{first}20000,x\n");
    load(database, text, "--create --replace").await.success();
    assert_eq!(
        rows(database, "count(*), min(id), max(code)").await,
        ["19999|2|x"]
    );
}

async fn names_from_a_file_stay_text(database: &TestDatabase) {
    define(database, "CREATE TABLE kept (id bigint)").await;
    let (table, column) = ("t\"; DROP TABLE kept; --", "a\" text); DROP TABLE kept; --");
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    write(
        database,
        "in.csv",
        format!("{},select,$1 ?\n1,2,3\n", quoted(column)),
    );
    let arguments = [
        "load", "in.csv", "--into", table, "--create", "--upsert", column,
    ];

    braidway(database, &arguments).await.success();

    let all = format!(
        r#"SELECT {}, "select", "$1 ?" FROM {}"#,
        quoted(column),
        quoted(table)
    );
    assert_eq!(database.sql(&all).await, ["1|2|3"]);
    assert_eq!(database.sql("SELECT count(*) FROM kept").await, ["0"]);
}

async fn a_dry_run_changes_nothing(database: &TestDatabase) {
    let more = String::from_iter((3..5000).map(|id| format!("{id};1,5;22.03.2024;\n")));
    let text = format!("id;price;day;note\n1;7,25;21.03.2024;\"{UNRULY}\"\n2\n{more}");
    let shown = load(database, &text, "--create --upsert ID --dry-run").await;
    let parts = [
        "decimal comma",
        "would be made",
        "Key id",
        "price decimal",
        "1 7.25 2024-03-21",
    ];
    assert_has(shown.success(), &parts);
    assert_has(shown.success(), &["would be rejected"]);
    assert_tame(shown.success());

    let shown = load(database, &text, "--create --dry-run --json")
        .await
        .json();
    assert_eq!(shown["columns"][2], json!({"name": "day", "type": "date"}));
    assert_eq!(
        shown["rows"][1],
        json!({"id": 3, "price": "1.5", "day": "2024-03-22", "note": null})
    );
    assert_eq!(tables(database).await, [""; 0]);

    define(
        database,
        "CREATE TABLE t (id text, price text, day text, note text, more text)",
    )
    .await;
    let shown = load(database, &text, "--dry-run").await;
    assert_has(
        shown.success(),
        &["more text takes its default", "1 7,25 21.03.2024"],
    );
    assert_eq!(tables(database).await, ["t"]);
    assert_eq!(rows(database, "count(*)").await, ["0"]);
}

async fn a_wrong_command_leaves_nothing_behind(database: &TestDatabase) {
    write(database, "in.csv", "id,day\n1,2024-03-21\n");
    write(database, "unclear.csv", "id,day\n1,03/04/2024\n");
    write(database, "in.json", "{\"id\":3,\"v\":\"a\"}\n");
    for (line, says) in [
        ("in.* --create", "in.json is not CSV"),
        ("in.csv", "give --create"),
        ("gone.csv --create", "gone.csv"),
        ("gone*.csv --create", "no file matches"),
        ("in.csv unclear.csv --create", "in quotes"),
        ("unclear.csv --create", "--day-first or --month-first"),
        ("in.csv --create --upsert di", "no column of the table"),
        ("in.csv --create --map di=id", "no column of the input"),
        ("in.csv --create --replace --watch", "cannot be used with"),
        ("postgres://reader@localhost/shop --create", "--from"),
    ] {
        let outcome = run(database, &format!("load {line} --into t")).await;
        assert_has(outcome.failure(), &[says]);
        assert_eq!(tables(database).await, [""; 0], "{line}");
    }
}

async fn a_dropped_table_is_loaded_again(database: &TestDatabase) {
    for _ in 0..2 {
        write(database, "in.csv", "id\n1\n2\n");
        run(database, "load in.csv --into t --create")
            .await
            .success();
        assert_eq!(rows(database, "id").await, ["1", "2"]);
        database.sql("DROP TABLE t").await;
    }
}

async fn two_commands_make_and_fill_one_table(database: &TestDatabase) {
    let ids = String::from_iter((1..=20_000).map(|id| format!("{id}\n")));
    write(database, "in.csv", format!("id\n{ids}"));
    let load = || run(database, "load in.csv --into t --create");
    let (one, other) = tokio::join!(load(), load());
    one.success();
    other.success();
    assert_eq!(
        rows(database, "count(*), count(DISTINCT id)").await,
        ["20000|20000"]
    );
}
