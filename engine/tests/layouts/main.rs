//! Describing, making and widening tables, and copying untyped rows from one database to another.

/// Turns each `async fn name(database: &TestDatabase)` into the test `name::sqlite`.
macro_rules! on_sqlite {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use braidway_testbed::{TestDatabase, run};

            #[test]
            fn sqlite() {
                run(async { super::$name(&TestDatabase::sqlite().await).await });
            }
        }
    )+};
}

mod copying;
mod creating;
mod describing;
mod sources;
mod widening;

use braidway::pipeline::{Report, Status, TableInfo};
use braidway::source::ColumnType::*;
use braidway::source::{Column, ColumnType, Row, Schema, Tabular, Untyped, Value};
use braidway::testing::{self, Collector};
use braidway::{Engine, Keyset, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};

async fn open(database: &TestDatabase) -> Engine {
    Engine::open(database.url()).await.unwrap()
}

/// An SQLite file that no engine has opened, after these statements.
async fn file_with(sql: &str) -> TestDatabase {
    let database = TestDatabase::sqlite().await;
    std::fs::write(database.folder().join("test.db"), "").unwrap();
    database.sql(sql).await;
    database
}

async fn describe(database: &TestDatabase, table: &str) -> TableInfo {
    let info = Table::named(table).describe(database.url()).await;
    info.unwrap().unwrap()
}

fn types(columns: &[Column]) -> Vec<ColumnType> {
    columns.iter().map(Column::column_type).collect()
}

fn untyped(database: &TestDatabase, table: &str) -> Keyset<Row, Untyped> {
    Keyset::table(database.url(), table).untyped()
}

/// A load of these rows, which is a pipeline of its own.
fn loading(rows: Vec<Row>) -> Pipeline<Row> {
    let source = testing::source(Vec::from_iter(0..rows.len()));
    let pipeline = Pipeline::read(&format!("load {}", fastrand::u64(..)), source);
    pipeline.map("row", move |index| rows[index].clone())
}

async fn write(engine: &Engine, table: Table, rows: Vec<Row>) {
    let report = loading(rows)
        .write("store", table)
        .run(engine)
        .await
        .unwrap();
    assert_eq!(reasons(engine, &report).await, [""; 0]);
}

async fn reasons(engine: &Engine, report: &Report) -> Vec<String> {
    use futures_util::TryStreamExt;
    let rejects = engine.rejects(report.run.unwrap()).map_ok(|it| it.reason);
    rejects.try_collect().await.unwrap()
}

async fn read(engine: &Engine, source: Keyset<Row, Untyped>) -> Vec<Row> {
    let out = Collector::new();
    let pipeline = Pipeline::read(&format!("read {}", fastrand::u64(..)), source);
    let report = pipeline
        .write("out", out.clone())
        .run(engine)
        .await
        .unwrap();
    assert_eq!(reasons(engine, &report).await, [""; 0]);
    out.items()
}

/// Values of each type, in the spelling that both databases give back.
fn samples() -> Vec<(ColumnType, Vec<Value>)> {
    fn all<T>(make: impl Fn(T) -> Value, values: impl IntoIterator<Item = T>) -> Vec<Value> {
        values.into_iter().map(make).collect()
    }
    fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>>(
        make: impl Fn(T) -> Value,
        texts: &[&str],
    ) -> Vec<Value> {
        all(make, texts.iter().map(|text| text.parse().unwrap()))
    }
    let decimals = [
        "-19.9",
        "0.30000000000000004",
        "0.0001",
        "100000000000000000000",
    ];
    let floats = [0.1 + 0.2, 1.0, -1.5e-7, 1e21, f64::NEG_INFINITY];
    vec![
        (Bool, all(Value::Bool, [true, false])),
        (Integer, all(Value::Integer, [i64::MIN, 7])),
        (Decimal, parsed(Value::Decimal, &decimals)),
        (
            BigDecimal,
            parsed(Value::Decimal, &["12345678901234567890.10", "NaN"]),
        ),
        (Float, all(Value::Float, floats)),
        (Date, parsed(Value::Date, &["2024-03-04", "0001-01-01"])),
        (Time, parsed(Value::Time, &["09:30", "23:59:59.12"])),
        (
            DateTime,
            parsed(
                Value::DateTime,
                &["2024-03-04T00:00", "1969-12-31T23:59:59.000001"],
            ),
        ),
        (
            Timestamp,
            parsed(Value::Timestamp, &["2024-03-04T05:06:07.25+02:00"]),
        ),
        (
            Uuid,
            parsed(Value::Uuid, &["123e4567-e89b-12d3-a456-426614174000"]),
        ),
        (Bytes, all(Value::Bytes, [vec![0, 255], vec![]])),
        (
            Json,
            parsed(
                Value::Json,
                &[r#"{"b":1.0,"a":[]}"#, "null", "\"a\"", "1.50", "true"],
            ),
        ),
        (Text, parsed(Value::Text, &["00123", "", "é\t\\N'"])),
    ]
}

/// The key `k`, and a column for each type.
fn sample_columns() -> Vec<Column> {
    let columns = samples()
        .into_iter()
        .map(|(it, _)| Column::new(it.to_string(), it));
    std::iter::once(Column::new("k", Integer))
        .chain(columns)
        .collect()
}

/// Rows of those, with keys from `first`.
fn sample_rows(first: i64) -> Vec<Row> {
    let row = |index: usize| {
        let values = samples().into_iter();
        let values =
            values.map(|(it, all)| (it.to_string(), all.get(index).cloned().unwrap_or_default()));
        let key = ("k".to_owned(), Value::Integer(first + index as i64));
        std::iter::once(key).chain(values).collect()
    };
    (0..5).map(row).collect()
}
