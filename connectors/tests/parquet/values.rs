//! What untyped rows get of each type.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use braidway::Pipeline;
use braidway::source::Row;
use braidway::testing::Collector;
use braidway_testbed::TestDatabase;

use crate::support::{Site, assert_has, on_sqlite, shown};

on_sqlite!(
    what_pyarrow_writes_arrives_exact,
    what_duckdb_writes_arrives_exact,
    int96_is_exact_beyond_the_range_of_nanoseconds,
    nested_columns_are_json_with_exact_numbers,
    a_value_that_cannot_be_exact_rejects_its_row_by_column,
    a_reject_is_json_that_gives_the_same_row_again,
);

const ALL_TYPES: &str = r#"
def one(value, type): return pa.array([value, None], type)
write("all.parquet", {
    "i8": one(-128, pa.int8()),
    "u32": one(2**32 - 1, pa.uint32()),
    "u64": one(2**64 - 1, pa.uint64()),
    "f16": one(1.5, pa.float16()),
    "f32": one(0.1, pa.float32()),
    "f64": one(0.1 + 0.2, pa.float64()),
    "infinity": one(float("-inf"), pa.float64()),
    "small": one(Decimal("-0.05"), pa.decimal128(5, 2)),
    "wide": one(Decimal("-" + "9" * 28 + "." + "9" * 10), pa.decimal128(38, 10)),
    "widest": one(Decimal("-" + "1234567890" * 7 + ".000001"), pa.decimal256(76, 6)),
    "day": one(dt.date(1, 1, 1), pa.date32()),
    "time_ms": one(1, pa.time32("ms")),
    "time_ns": one(86_399_999_999_999, pa.time64("ns")),
    "ms": one(-1, pa.timestamp("ms")),
    "us": one(dt.datetime(9999, 12, 31, 23, 59, 59, 999999), pa.timestamp("us")),
    "ns": one(-1, pa.timestamp("ns", "UTC")),
    "zoned": one(1_711_013_400, pa.timestamp("s", "+05:30")),
    "uuid": one(bytes(range(16)), pa.uuid()),
    "json": one('{"a": 1.10}', pa.json_()),
    "dictionary": one("é\n", pa.string()).dictionary_encode(),
    "bytes": one(b"\x00\xff", pa.binary()),
    "$truth": one(True, pa.bool_()),
    "nothing": one(None, pa.null()),
    "nested": one({"$date": [("k", Decimal("1.50"))]},
                  pa.struct([("$date", pa.map_(pa.string(), pa.decimal128(3, 2)))])),
})
"#;

async fn what_pyarrow_writes_arrives_exact(database: &TestDatabase) {
    let site = Site::new(database, ALL_TYPES).await;
    let rows = site.read(site.open::<Row>("all.parquet")).await;
    let expected = [
        "Integer -128",
        "Integer 4294967295",
        "Decimal 18446744073709551615",
        "Float 1.5",
        "Float 0.1",
        "Float 0.30000000000000004",
        "Float -inf",
        "Decimal -0.05",
        "Decimal -9999999999999999999999999999.9999999999",
        &format!("Decimal -{}.000001", "1234567890".repeat(7)),
        "Date 0001-01-01",
        "Time 00:00:00.001",
        "Time 23:59:59.999999999",
        "DateTime 1969-12-31T23:59:59.999",
        "DateTime 9999-12-31T23:59:59.999999",
        "Timestamp 1969-12-31T23:59:59.999999999Z",
        "Timestamp 2024-03-21T09:30:00Z",
        "Uuid 00010203-0405-0607-0809-0a0b0c0d0e0f",
        r#"Json {"a": 1.10}"#,
        "Text é\n",
        r"Bytes \x00ff",
        "Bool true",
        "Null ",
        r#"Json {"$date":{"k":1.50}}"#,
    ];
    assert_eq!(shown(&rows[0]), expected);
    assert_eq!(shown(&rows[1]), ["Null "; 24]);
}

async fn what_duckdb_writes_arrives_exact(database: &TestDatabase) {
    let script = r#"duck("a.parquet", """SELECT
        -1.5::DECIMAL(4,2), 123456789012.345678::DECIMAL(18,6), -0.000000000000000000001::DECIMAL(38,21),
        255::UTINYINT, 9223372036854775808::UBIGINT, 0.3::FLOAT, DATE '2024-02-29', TIME '12:00:00.5',
        TIMESTAMP '1900-01-01 00:00:00.000001', TIMESTAMP_NS '2024-01-01 00:00:00.123456789',
        TIMESTAMPTZ '2024-03-21 10:30:00+01', TIMESTAMPTZ '9999-12-31 23:00:00+00',
        'f47ac10b-58cc-4372-a567-0e02b2c3d479'::UUID, '[1]'::JSON, 'b'::ENUM('a', 'b'),
        INTERVAL '1 month 2 days 3.5 seconds'""")"#;
    let site = Site::new(database, script).await;
    let expected = [
        "Decimal -1.50",
        "Decimal 123456789012.345678",
        "Decimal -0.000000000000000000001",
        "Integer 255",
        "Decimal 9223372036854775808",
        "Float 0.3",
        "Date 2024-02-29",
        "Time 12:00:00.5",
        "DateTime 1900-01-01T00:00:00.000001",
        "DateTime 2024-01-01T00:00:00.123456789",
        "Timestamp 2024-03-21T09:30:00Z",
        "Text 9999-12-31T23:00:00Z",
        "Uuid f47ac10b-58cc-4372-a567-0e02b2c3d479",
        "Json [1]",
        "Text b",
        "Text P1M2DT3.500S",
    ];
    assert_eq!(site.first_row("a.parquet").await, expected);
}

async fn int96_is_exact_beyond_the_range_of_nanoseconds(database: &TestDatabase) {
    let script = r#"write("a.parquet", {
        "early": [dt.datetime(1500, 6, 1, 1, 2, 3, 4)], "late": [dt.datetime(9999, 12, 31, 23, 59, 59)],
        "fine": pa.array([-1], pa.timestamp("ns")),
    }, use_deprecated_int96_timestamps=True)
assert pq.ParquetFile("a.parquet").schema.column(0).physical_type == "INT96""#;
    let site = Site::new(database, script).await;
    let expected = [
        "DateTime 1500-06-01T01:02:03.000004",
        "DateTime 9999-12-31T23:59:59",
        "DateTime 1969-12-31T23:59:59.999999999",
    ];
    assert_eq!(site.first_row("a.parquet").await, expected);
}

async fn nested_columns_are_json_with_exact_numbers(database: &TestDatabase) {
    let script = r#"
import json, random
random.seed(1)
def maybe(make): return None if random.random() < 0.2 else make()
def some(make): return maybe(lambda: [make() for _ in range(random.randrange(4))])
number = lambda: maybe(lambda: random.randrange(2**64))
point = lambda: maybe(lambda: {"n": number(), "tags": some(lambda: maybe(lambda: "t"))})
rows = [some(lambda: some(point)) for _ in range(500)]
kind = pa.list_(pa.list_(pa.struct([("n", pa.uint64()), ("tags", pa.list_(pa.string()))])))
text = ["" if it is None else json.dumps(it, separators=(",", ":")) for it in rows]
columns = {"value": pa.array(rows, kind), "text": text}
write("1.parquet", columns, data_page_size=64, write_batch_size=7, use_compliant_nested_type=False)
write("2.parquet", columns, data_page_size=64, write_batch_size=7, data_page_version="2.0")
duck("3.parquet", "FROM '2.parquet'")
duck("map", "SELECT MAP {1: [0.1::FLOAT], 2: []}, {'at': DATE '2024-03-21', 'json': '{\"a\":1e400}'::JSON}")
"#;
    let site = Site::new(database, script).await;
    let rows = site.read(site.glob::<Row>("*.parquet")).await;
    assert_eq!(rows.len(), 1500);
    for row in rows {
        assert_eq!(row.values()[0].to_string(), row.values()[1].to_string());
    }
    let expected = [
        r#"Json {"1":[0.1],"2":[]}"#,
        r#"Json {"at":"2024-03-21","json":{"a":1e400}}"#,
    ];
    assert_eq!(site.first_row("map").await, expected);
}

async fn a_value_that_cannot_be_exact_rejects_its_row_by_column(database: &TestDatabase) {
    let script = r#"write("a.parquet", {
        "text": pa.array([b"ok", b"\xc3", b"\xa9", b"", b"", b"", b""]).view(pa.string()),
        "at": pa.array([0, 0, 0, 2**63 - 1, 0, 0, 0], pa.timestamp("us")),
        "day": pa.array([0, 0, 0, 0, 2**31 - 1, 0, 0], pa.date32()),
        "json": pa.array(["1"] * 5 + ["{", "1"], pa.json_()),
        "list": [[1.0]] * 6 + [[float("nan")]],
    })"#;
    let site = Site::new(database, script).await;
    let (rows, rejects) = site.try_read(site.open::<Row>("a.parquet")).await.unwrap();
    assert_eq!((rows.len(), rejects.len()), (1, 6));
    assert_has(&rejects[0], &["2: column `text`", r"\xc3", "not UTF-8"]);
    assert_has(&rejects[1], &["3: column `text`", r"\xa9"]);
    assert_has(&rejects[2], &["4: column `at`", "out of range"]);
    assert_has(&rejects[3], &["5: column `day`", "out of range"]);
    assert_has(&rejects[4], &["6: column `json`", "no JSON"]);
    assert_has(&rejects[5], &["7: column `list`", "NaN"]);
}

async fn a_reject_is_json_that_gives_the_same_row_again(database: &TestDatabase) {
    let site = Site::new(database, ALL_TYPES).await;
    let expected = site.read(site.open::<Row>("all.parquet")).await;
    let (is_fixed, rows) = (Arc::new(AtomicBool::new(false)), Collector::new());
    let run = async || {
        let is_fixed = is_fixed.clone();
        let check = move |row: Row| match is_fixed.load(SeqCst) || row == nulls_like(&row) {
            true => Ok(row),
            false => Err("not yet"),
        };
        let pipeline =
            Pipeline::read("retry", site.open::<Row>("all.parquet")).try_map("check", check);
        pipeline
            .write("keep", rows.clone())
            .run(&site.engine)
            .await
            .unwrap()
    };
    let report = run().await;
    let content = site.rejects(&report).await.remove(0).content;
    serde_json::from_str::<serde_json::Value>(&content).unwrap();
    assert_has(
        &content,
        &[r#"{"i8":-128,"#, r#""small":{"$decimal":"-0.05"}"#],
    );

    is_fixed.store(true, SeqCst);
    site.engine
        .retry_rejects(report.run.unwrap())
        .await
        .unwrap();
    run().await;
    assert_eq!(rows.items(), [expected[1].clone(), expected[0].clone()]);
}

fn nulls_like(row: &Row) -> Row {
    Row::new(
        row.names().clone(),
        vec![Default::default(); row.values().len()],
    )
}
