//! Files that are exported again, and items that change between calls.

use braidway::pipeline::Report;
use braidway::source::{Column, ColumnType, Row, Schema, Tabular};
use braidway::{Error, Pipeline, Table};
use braidway_testbed::TestDatabase;

use crate::support::{Site, assert_has, on_sqlite};

on_sqlite!(
    an_export_that_lacks_a_loaded_column_is_refused,
    an_export_with_wider_floats_is_refused,
    rows_that_were_read_after_a_redeploy_are_known_too,
    a_correction_in_a_column_that_came_into_use_later_is_loaded,
    a_half_read_file_never_mixes_versions_of_a_column_that_came_into_use_later,
    a_column_that_is_not_read_makes_no_row_new,
    a_file_is_known_by_each_value_in_its_place_however_it_was_cut_into_chunks,
    an_unread_file_is_not_taken_for_a_loaded_one_with_its_footer,
);

const PLAIN: &str = r#"
def plain(name, ids, notes):
    write(name, {"id": list(ids), "note": list(notes)}, compression="none", use_dictionary=False, write_statistics=False)
"#;

/// Puts a version in place, and loads these of its columns. With `crashes`, that is 10 rows.
async fn load(
    site: &Site<'_>,
    (version, columns): (&str, &[&str]),
    table: Table,
    crashes: bool,
) -> Result<Report, Error> {
    site.copy(version, "a.parquet");
    let column = |name: &&str| Column::new(*name, ColumnType::Text).guessed();
    let unused = ["id", "note", "key", "at"].into_iter();
    let schema = Schema::new(columns.iter().map(column));
    let schema = (unused.filter(|it| !columns.contains(it))).fold(schema, |all, it| all.ignore(it));
    let pipeline = Pipeline::read("items", site.glob::<Row>("*.parquet").schema(schema));
    let run = pipeline
        .chunk_size(10)
        .write("store", table)
        .run(&site.engine);
    match crashes {
        true => run.crash_after_commit(1).await,
        false => run.await,
    }
}

async fn append(site: &Site<'_>, version: &str, columns: &[&str]) -> Result<Report, Error> {
    load(site, (version, columns), Table::named("items"), false).await
}

async fn append_some(site: &Site<'_>, version: &str, columns: &[&str]) {
    let report = load(site, (version, columns), Table::named("items"), true);
    report.await.unwrap();
}

const BOTH: &[&str] = &["id", "note"];

async fn an_export_that_lacks_a_loaded_column_is_refused(database: &TestDatabase) {
    let site = Site::new(
        database,
        r#"ids("old", [0, 1]); write("new", {"id": [0, 1]})"#,
    )
    .await;
    append(&site, "old", BOTH).await.unwrap();
    let error = append(&site, "new", BOTH).await.unwrap_err();
    assert_has(error, &["a.parquet: ", "lacks a column", "`upsert`"]);
    assert_eq!(site.ids().await, [0, 1]);
}

async fn an_export_with_wider_floats_is_refused(database: &TestDatabase) {
    let script = r#"
narrow = pa.array([0.1], pa.float32())
for name, it in [("old", narrow), ("new", narrow.cast(pa.float64()))]:
    write(name, {"id": [0], "note": it, "at": pa.ListArray.from_arrays([0, 1], it)})"#;
    let site = Site::new(database, script).await;
    database.sql("ALTER TABLE items ADD at text").await;
    append(&site, "old", &["id", "note", "at"]).await.unwrap();
    let error = append(&site, "new", &["id", "note", "at"]).await;
    assert_has(error.unwrap_err(), &["row 1 is a record that was loaded"]);
}

async fn rows_that_were_read_after_a_redeploy_are_known_too(database: &TestDatabase) {
    let site = Site::new(
        database,
        r#"ids("old", range(30)); ids("new", range(20, 40))"#,
    )
    .await;
    append_some(&site, "old", &["id"]).await;
    append(&site, "old", BOTH).await.unwrap();
    append(&site, "old", BOTH).await.unwrap();
    let error = append(&site, "new", BOTH).await.unwrap_err();
    assert_has(error, &["row 1 is a record that was loaded"]);
    assert_eq!(site.ids().await, Vec::from_iter(0..30));
}

async fn a_correction_in_a_column_that_came_into_use_later_is_loaded(database: &TestDatabase) {
    let script = format!("{PLAIN}plain('old', [0], 'a'); plain('new', [0], 'b')");
    let site = Site::new(database, &script).await;
    database.sql("CREATE UNIQUE INDEX key ON items (id)").await;
    for input in [("old", &["id"][..]), ("new", BOTH)] {
        let table = Table::named("items").upsert(["id"]);
        load(&site, input, table, false).await.unwrap();
    }
    assert_eq!(database.sql("SELECT note FROM items").await, ["b"]);
}

async fn a_half_read_file_never_mixes_versions_of_a_column_that_came_into_use_later(
    database: &TestDatabase,
) {
    let script =
        format!("{PLAIN}plain('old', range(30), 'a' * 30); plain('new', range(30), 'b' * 30)");
    let site = Site::new(database, &script).await;
    append_some(&site, "old", &["id"]).await;
    append_some(&site, "old", BOTH).await;
    let error = append(&site, "new", BOTH).await.unwrap_err();
    assert_has(error, &["is a record that was loaded"]);
    assert_eq!(site.ids().await, Vec::from_iter(0..20));
}

async fn a_column_that_is_not_read_makes_no_row_new(database: &TestDatabase) {
    let script = r#"
write("stamped", {"id": [5, 5], "note": ["x"] * 2, "at": [1, 2]})
write("stamped again", {"id": [5, 5], "note": ["x"] * 2, "at": [3, 4]})"#;
    let site = Site::new(database, script).await;
    append(&site, "stamped", BOTH).await.unwrap();
    let error = append(&site, "stamped again", BOTH).await.unwrap_err();
    assert_has(error, &["is a record that was loaded"]);
    assert_eq!(site.ids().await, [5, 5]);
}

async fn a_file_is_known_by_each_value_in_its_place_however_it_was_cut_into_chunks(
    database: &TestDatabase,
) {
    let script = r#"
ends = {"id": [None, 0], "note": ["ab", "c"], "key": [[1], [2, 3]], "at": [1.0, -1.0]}
def version(name):
    columns = {column: [end[1]] * 15 + (end[::-1] if column == name else end) + [end[1]] * 3 for column, end in ends.items()}
    write(name, columns, compression="none", use_dictionary=False, write_statistics=False, row_group_size=15)
    data = open(name, "rb").read()
    return data[-8 - struct.unpack("<I", data[-8:-4])[0]:]
for swapped in ends:
    assert version(swapped) == version("old"), swapped"#;
    const ALL: &[&str] = &["id", "note", "key", "at"];
    let site = Site::new(database, script).await;
    database.sql("ALTER TABLE items ADD key text").await;
    database.sql("ALTER TABLE items ADD at real").await;
    append_some(&site, "old", ALL).await;
    for _ in 0..2 {
        assert_eq!(append(&site, "old", ALL).await.unwrap().account.read, 20);
    }
    for swapped in ALL {
        let error = append(&site, swapped, ALL).await.unwrap_err();
        assert_has(error, &["is a record that was loaded"]);
    }
}

async fn an_unread_file_is_not_taken_for_a_loaded_one_with_its_footer(database: &TestDatabase) {
    let script = format!(
        "{PLAIN}plain('a.parquet', range(10), 'x' * 10); plain('b.parquet', range(10, 20), 'x' * 10)"
    );
    let site = Site::new(database, &script).await;
    site.load_some().await;
    site.rename("a.parquet", "b.parquet");
    site.load().await.unwrap();
    assert_eq!(site.ids().await, Vec::from_iter(0..10));
}
