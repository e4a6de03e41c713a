//! Inputs of every format and in every place, and those that cannot be read.

use std::io::Write;

use braidway_testbed::{TestBucket, TestDatabase, on_both_databases, on_postgres, python};
use flate2::write::GzEncoder;

use super::{define, load, rows, tables};
use crate::harness::{assert_has, command, finish, run};

on_both_databases!(
    shared_data_saved_files_give_the_clean_rows,
    json_is_known_by_its_content,
    a_damaged_file_is_one_error,
);
on_postgres!(
    workbooks_and_parquet_are_known_by_their_content,
    a_store_says_what_is_wrong_and_shows_no_secret
);

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

async fn shared_data_saved_files_give_the_clean_rows(database: &TestDatabase) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/saved-files");
    let clean = ["1|Zoë|1234.5|2024-03-21", "2|Bo|7.25|2024-11-02"];
    for (name, needs) in [
        ("clean.csv", None),
        ("clean.zip", None),
        ("day-first.csv", None),
        ("decimal-comma.csv", None),
        ("trailing-delimiter.csv", None),
        ("windows-1252.csv", Some(("--encoding", "=windows-1252"))),
        ("backslash-quote.csv", Some(("--backslash-escapes", ""))),
    ] {
        let (bytes, mut flags) = (
            std::fs::read(format!("{folder}/{name}")).unwrap(),
            "--create".to_owned(),
        );
        if let Some((flag, value)) = needs {
            assert_has(load(database, &bytes, &flags).await.failure(), &[flag]);
            flags += &format!(" {flag}{value}");
        }
        load(database, bytes, &flags).await.success();
        let columns = "id, customer, CAST(amount AS double precision), day";
        assert_eq!(rows(database, columns).await, clean, "{name}");
        database.sql("DROP TABLE t").await;
    }
    for (name, says) in [
        ("ambiguous-dates.csv", "--day-first"),
        ("rows-above-header.csv", "line"),
        ("second-header.csv", "line"),
    ] {
        let bytes = std::fs::read(format!("{folder}/{name}")).unwrap();
        assert_has(load(database, bytes, "--create").await.failure(), &[says]);
    }
}

async fn json_is_known_by_its_content(database: &TestDatabase) {
    let array = r#"[{"id": 1, "price": 19.99, "tags": ["a"]}, {"ID": 2, "zip": "00123"}]"#;
    load(database, gzip(array.as_bytes()), "--create")
        .await
        .success();
    let expected = [r#"1|19.99|["a"]|NULL"#, "2|NULL|NULL|00123"];
    assert_eq!(rows(database, "*").await, expected);
    assert_has(
        load(database, array, "--day-first").await.failure(),
        &["the input is JSON"],
    );
}

async fn a_damaged_file_is_one_error(database: &TestDatabase) {
    define(database, "CREATE TABLE t (id bigint)").await;
    let ids = String::from_iter((1..5000).map(|id| format!("{id}\n")));
    let whole = gzip(format!("id\n{ids}").as_bytes());
    for damaged in [&whole[..whole.len() / 2], b"PAR1 and nothing more"] {
        assert_has(load(database, damaged, "").await.failure(), &["in.csv"]);
        assert_eq!(rows(database, "count(*)").await, ["0"]);
    }
    load(database, whole, "").await.success();
    assert_eq!(rows(database, "count(*)").await, ["4999"]);
}

async fn workbooks_and_parquet_are_known_by_their_content(database: &TestDatabase) {
    let script = r#"
import datetime, decimal, sys, openpyxl, pyarrow, pyarrow.parquet
day = datetime.date(2024, 3, 21)
book = openpyxl.Workbook()
for row in [["Sales"], [], ["zip", "total", "day"], ["00123", 19.99, day]]:
    book.active.append(row)
book.save(sys.argv[1] + "/book")
table = pyarrow.table({"day": [day], "Total": [decimal.Decimal("12345678901234567.89")], "zip": ["7"]})
pyarrow.parquet.write_table(table, sys.argv[1] + "/columns")
"#;
    python(script, &[database.folder().to_str().unwrap()]);
    for name in ["book", "columns"] {
        run(database, &format!("load {name} --into t --create"))
            .await
            .success();
    }
    let expected = [
        "00123|19.99|2024-03-21",
        "7|12345678901234567.89|2024-03-21",
    ];
    assert_eq!(rows(database, "*").await, expected);
}

async fn a_store_says_what_is_wrong_and_shows_no_secret(database: &TestDatabase) {
    let bucket = TestBucket::create();
    bucket.put("in.csv", "id\n1\n");
    let load = async |address: &str, secret: Option<&str>| {
        let mut command = command(database, &["load", address, "--into", "t", "--create"]);
        command
            .envs(bucket.settings())
            .envs(secret.map(|it| ("AWS_SECRET_ACCESS_KEY", it)));
        finish(&mut command).await
    };

    assert_has(
        load("s3://no-such-bucket/*.csv", None).await.failure(),
        &["no-such-bucket"],
    );
    assert_has(
        load(&bucket.address("gone.csv"), None).await.failure(),
        &["gone.csv"],
    );
    let refused = load(&bucket.address("in.csv"), Some("hunter2hunter2")).await;
    assert!(!refused.failure().contains("hunter2"), "{refused:#?}");
    assert_eq!(tables(database).await, [""; 0]);

    load(&bucket.address("in.csv"), None).await.success();
    assert_eq!(rows(database, "id").await, ["1"]);
}
