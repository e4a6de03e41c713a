//! The schema of Parquet files, and their values, as other programs read them.

use std::collections::BTreeMap;

use braidway::pipeline::Report;
use braidway::source::{Column, ColumnType, Row, Value};
use braidway::{Engine, Error, Pipeline, testing};
use braidway_connectors::ParquetFiles;
use jiff::{Timestamp, civil};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::place::Place;
use crate::readers::{assert_numbers, python};
use crate::{assert_says, number, reasons};

/// Writes the items, with a commit for each `chunk` of them.
async fn export<T: Clone + Serialize + Send + Sync + 'static>(
    engine: &Engine,
    items: Vec<T>,
    chunk: usize,
    sink: ParquetFiles<T>,
) -> Result<Report, Error> {
    let indexes = testing::source((0..items.len()).collect());
    let name = format!("export {}", fastrand::u64(..));
    let items = Pipeline::read(&name, indexes)
        .chunk_size(chunk)
        .map("make", move |index: usize| items[index].clone());
    let run = items.write("out", sink).run(engine);
    run.reject_limit(1.0).crash_after_commit(99).await
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Colour {
    #[default]
    DarkRed,
    Blue,
}

#[derive(Clone, Serialize, Deserialize)]
enum Payment {
    Cash,
    Card { fee: f64 },
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Id(u64);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Line {
    #[serde(alias = "article", alias = "stock")]
    sku: String,
    sizes: Option<Vec<Option<i16>>>,
    parts: Vec<Line>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Everything {
    id: Id,
    small: Option<i8>,
    count: Option<u32>,
    huge: Option<i128>,
    single: Option<f32>,
    double: Option<f64>,
    paid: Option<bool>,
    #[serde(rename = "it's \"odd\"", skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    bytes: Option<Vec<u8>>,
    colour: Option<Colour>,
    point: Option<[f32; 2]>,
    grid: Vec<Vec<i32>>,
    lines: Option<Vec<Option<Line>>>,
    stock: Option<BTreeMap<String, Vec<i64>>>,
    payment: Option<Payment>,
    #[serde(alias = "date")]
    day: Option<civil::Date>,
    time: Option<civil::Time>,
    local: Option<civil::DateTime>,
    instant: Option<Timestamp>,
    chrono_day: Option<chrono::NaiveDate>,
    chrono_local: Option<chrono::NaiveDateTime>,
    chrono_instant: Option<chrono::DateTime<chrono::FixedOffset>>,
    price: Option<Decimal>,
}

#[tokio::test]
#[ignore = "needs DuckDB and pyarrow; run scripts/test"]
async fn a_struct_keeps_its_types_and_values_after_a_part_without_any() {
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let full = json!({
        "id": u64::MAX, "small": -128, "count": u32::MAX, "huge": i64::MIN, "single": 0.5,
        "double": 0.1, "paid": true, "it's \"odd\"": "Zoë", "bytes": [0, 255], "colour": "dark_red",
        "point": [1.5, 2.5], "grid": [[1, 2], [], [3]],
        "lines": [
            {"sku": "a", "sizes": [1, null], "parts": [{"sku": "b", "parts": []}]},
            null,
            {"sku": "c", "sizes": [], "parts": []},
        ],
        "stock": {"here": [1, 2], "there": []}, "payment": {"Card": {"fee": 1.5}},
        "day": "1969-12-31", "time": "23:59:59.000001", "local": "1969-12-31T23:59:59.999999999",
        "instant": "2024-03-21T08:30:00.123456789Z", "chrono_day": "0001-01-01",
        "chrono_local": "2024-03-21T09:30:00.5", "chrono_instant": "2024-03-21T09:30:00+01:00",
        "price": "-12345678901234567890.12345678",
    });
    let full: Everything = serde_json::from_value(full).unwrap();
    let none = Everything::default;
    let items = vec![none(), none(), none(), full.clone(), none(), full];
    let report = export(&engine, items, 3, ParquetFiles::create(place.folder())).await;
    assert_eq!(
        (report.unwrap().account.written, place.names().len()),
        (6, 2)
    );

    let script = r#"
table = arrow()
for (name, kind, *_), column in zip(sql("DESCRIBE FROM 'FOLDER/*.parquet'"), table.columns):
    assert column.slice(0, 3).to_pylist() in ([None] * 3, [0] * 3, [[]] * 3), name
    assert column[4] == column[0] and column[5] == column[3], name
    value = column[3].value if 'timestamp' in str(column.type) else column[3].as_py()
    if 'TIME' not in kind:
        quoted = name.replace('"', '""')
        theirs = sql(f"SELECT \"{quoted}\" FROM 'FOLDER/*.parquet'")[3][0]
        assert theirs == (dict(value) if 'MAP' in kind else value), (name, theirs, value)
    print(name, '|', column.type if 'TIME' in kind else kind, '|', value)
times = "time::text, epoch_ns(local), epoch_us(instant), epoch_ns(chrono_local), epoch_us(chrono_instant)"
print(*sql(f"SELECT {times} FROM 'FOLDER/*.parquet'")[3])
"#;
    let expected = r#"id | UBIGINT | 18446744073709551615
small | TINYINT | -128
count | UINTEGER | 4294967295
huge | DECIMAL(38,0) | -9223372036854775808
single | FLOAT | 0.5
double | DOUBLE | 0.1
paid | BOOLEAN | True
it's "odd" | VARCHAR | Zoë
bytes | BLOB | b'\x00\xff'
colour | VARCHAR | dark_red
point | FLOAT[] | [1.5, 2.5]
grid | INTEGER[][] | [[1, 2], [], [3]]
lines | STRUCT(sku VARCHAR, sizes SMALLINT[], parts JSON[])[] | [{'sku': 'a', 'sizes': [1, None], 'parts': ['{"sku":"b","sizes":null,"parts":[]}']}, None, {'sku': 'c', 'sizes': [], 'parts': []}]
stock | MAP(VARCHAR, BIGINT[]) | [('here', [1, 2]), ('there', [])]
payment | JSON | {"Card":{"fee":1.5}}
day | DATE | 1969-12-31
time | time64[ns] | 23:59:59.000001
local | timestamp[ns] | -1
instant | timestamp[ns, tz=UTC] | 1711009800123456789
chrono_day | DATE | 0001-01-01
chrono_local | timestamp[ns] | 1711013400500000000
chrono_instant | timestamp[ns, tz=UTC] | 1711009800000000000
price | DECIMAL(38,18) | -12345678901234567890.123456780000000000
23:59:59.000001 -1 1711009800123456 1711013400500000000 1711009800000000"#;
    assert_eq!(
        python(&place.folder(), script),
        Vec::from_iter(expected.lines())
    );
}

#[tokio::test]
#[ignore = "needs DuckDB and pyarrow; run scripts/test"]
async fn rows_take_the_types_of_their_columns() {
    use ColumnType as Type;
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let last = civil::date(9999, 12, 31);
    let cells = [
        (Type::Bool, Value::Bool(false), "BOOLEAN false"),
        (Type::Integer, Value::Integer(-7), "BIGINT -7"),
        (
            Type::Decimal,
            Value::Decimal("-1.5e-1".into()),
            "DECIMAL(38,2) -0.15",
        ),
        (Type::BigDecimal, Value::Integer(3), "DECIMAL(38,2) 3.00"),
        (Type::Float, Value::Float(f64::NAN), "DOUBLE nan"),
        (Type::Date, Value::Date(last), "DATE 9999-12-31"),
        (
            Type::Time,
            Value::Time(civil::time(9, 30, 0, 0)),
            "TIME 09:30:00",
        ),
        (
            Type::DateTime,
            Value::Date(last),
            "TIMESTAMP 9999-12-31 00:00:00",
        ),
        (
            Type::Timestamp,
            Value::Timestamp(Timestamp::constant(1, 0)),
            "TIMESTAMP WITH TIME ZONE 1970-01-01 00:00:01+00",
        ),
        (
            Type::Uuid,
            Value::Uuid(uuid.into()),
            &format!("UUID {uuid}"),
        ),
        (Type::Bytes, Value::Bytes(vec![0, 65]), "BLOB \\x00A"),
        (
            Type::Json,
            Value::Json("[1.10, null]".into()),
            "JSON [1.10, null]",
        ),
        (Type::Text, Value::Integer(7), "VARCHAR 7"),
        (Type::Text, Value::Json("{}".into()), "VARCHAR {}"),
    ];
    let named = || (0..).map(|index| format!("c{index}")).zip(&cells);
    let columns = named().map(|(name, cell)| Column::new(name, cell.0).with_decimals(2));
    let sink = ParquetFiles::with_columns(place.folder(), columns);
    let mut row = Vec::from_iter(named().map(|(name, cell)| (name, cell.1.clone())));
    row.reverse();
    let rows = vec![Row::from_iter([("c3", Value::Null)]), Row::from_iter(row)];
    export(&engine, rows, 1, sink).await.unwrap();

    let script = r#"
connection.sql("SET TimeZone = 'UTC'")
assert [column.null_count for column in arrow().columns] == [1] * 14
for name, kind, *_ in sql("DESCRIBE FROM 'FOLDER/*.parquet'"):
    print(kind, sql(f"SELECT {name}::text FROM 'FOLDER/*.parquet'")[1][0])
print(*sql("SELECT DISTINCT compression FROM parquet_metadata('FOLDER/*.parquet')")[0])
"#;
    let expected = cells.iter().map(|cell| cell.2).chain(["ZSTD"]);
    assert_eq!(python(&place.folder(), script), Vec::from_iter(expected));
}

#[tokio::test]
#[ignore = "needs DuckDB and pyarrow; run scripts/test"]
async fn large_commits_are_read_whole_and_in_order() {
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let items = Pipeline::read("export", testing::source(vec![0, 1, 2]))
        .chunk_size(1)
        .flat_map("many", |at: i64| {
            (at * 70_000..(at + 1) * 70_000).map(number)
        })
        .durable("edge");
    items
        .write("out", place.parquet())
        .run(&engine)
        .await
        .unwrap();
    assert_numbers(&place.folder(), 210_000);
}

#[tokio::test]
async fn a_value_that_its_column_would_change_is_rejected_alone() {
    use ColumnType as Type;
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let columns = [
        Column::new("n", Type::Integer),
        Column::new("price", Type::Decimal).with_decimals(2),
        Column::new("day", Type::Date),
        Column::new("time", Type::Time),
        Column::new("local", Type::DateTime),
        Column::new("instant", Type::Timestamp),
        Column::new("fine", Type::Timestamp).with_decimals(9),
        Column::new("float", Type::Float),
        Column::new("uuid", Type::Uuid),
    ];
    let faults = [
        ("price", json!("1.005"), "more than 2 digits after"),
        ("price", json!(0.1 + 0.2), "more than 2 digits after"),
        ("price", json!("1e36"), "more than 36 digits before"),
        ("price", json!("1e2147483647"), "more than 36 digits before"),
        ("price", json!("NaN"), "no finite number"),
        ("day", json!("2024-03-21T09:30"), "has a time"),
        ("day", json!("2024-02-30"), "no date"),
        ("time", json!("09:30:00+01:00"), "no time of day"),
        (
            "time",
            json!("09:30:00.0000001"),
            "finer than a microsecond",
        ),
        ("local", json!("2024-03-21T09:30+01:00"), "has an offset"),
        ("instant", json!("2024-03-21T09:30"), "has no offset"),
        ("instant", json!("2016-12-31T23:59:60Z"), "leap second"),
        ("fine", json!("2300-01-01T00:00Z"), "outside the years"),
        (
            "float",
            json!((1_i64 << 53) + 1),
            "more digits than a float",
        ),
        ("uuid", json!("1234"), "no UUID"),
        ("n", json!(u64::MAX), "outside the range"),
        ("n", json!(1.5), "no whole number"),
        (
            "n",
            json!([1]),
            "it is a list, where the schema has integers",
        ),
        ("stray", json!(1), "no column"),
    ];
    let items = (0..).zip(&faults).flat_map(|(n, (name, value, _))| {
        [json!({"n": n, "price": "1e35"}), json!({*name: value})]
    });
    let sink = ParquetFiles::with_columns(place.folder(), columns);
    let report = export(&engine, items.collect(), 100, sink).await.unwrap();

    assert_eq!(place.numbers(), crate::below(faults.len() as i64));
    let reasons = reasons(&engine, &report).await;
    assert_eq!(reasons.len(), faults.len());
    for (reason, (name, _, words)) in reasons.iter().zip(&faults) {
        assert_says(reason, &format!("field `{name}`: "));
        assert_says(reason, words);
    }
}

#[tokio::test]
async fn a_reject_names_the_field_within_a_field() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Order {
        n: i64,
        charges: Vec<Charge>,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Charge {
        price: Decimal,
        payment: Payment,
    }
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let order = |n, scale, payment| {
        let price = Decimal::new(1, scale);
        let charges = vec![Charge { price, payment }];
        Order { n, charges }
    };
    let orders = vec![
        order(1, 19, Payment::Cash),
        order(2, 18, Payment::Cash),
        order(3, 0, Payment::Card { fee: f64::NAN }),
    ];
    let report = export(
        &engine,
        orders.clone(),
        9,
        ParquetFiles::create(place.folder()),
    )
    .await;
    let reasons = reasons(&engine, &report.unwrap()).await;
    assert_says(
        &reasons[0],
        "field `charges.price`: \"0.0000000000000000001\"",
    );
    assert_says(&reasons[1], "field `charges.payment`: JSON cannot hold NaN");
    assert_eq!(place.numbers(), [2]);

    let (place, price) = (
        Place::local(),
        Column::new("charges.price", ColumnType::Decimal),
    );
    let finer = ParquetFiles::create(place.folder()).column(price.with_decimals(19));
    export(&engine, orders, 9, finer).await.unwrap();
    assert_eq!(place.numbers(), [1, 2]);
}

#[tokio::test]
async fn a_type_that_does_not_fit_its_schema_stops_the_run_with_the_remedy() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Uneven {
        n: i64,
        #[serde(deserialize_with = "is_yes")]
        paid: bool,
    }
    fn is_yes<'de, D: serde::Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
        Ok(String::deserialize(from)? == "yes")
    }
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let items = || vec![Uneven { n: 1, paid: true }];
    let (traced, folder) = (ParquetFiles::create(place.folder()), place.folder());
    let n = || Column::new("n", ColumnType::Integer);
    let long = Column::new("n", ColumnType::Decimal).with_decimals(39);
    for (sink, words) in [
        (
            traced.clone(),
            "field `paid`: it is a boolean, where the schema has text",
        ),
        (
            ParquetFiles::with_columns(&folder, [n()]),
            "field `paid`: the schema has no column",
        ),
        (
            ParquetFiles::with_columns(&folder, [n(), n()]),
            "two columns \"n\"",
        ),
        (ParquetFiles::with_columns(&folder, []), "no columns"),
        (traced.clone().column(long), "has 39 decimals"),
        (
            traced
                .clone()
                .column(Column::new("payed", ColumnType::Bool)),
            "column \"payed\" is no field",
        ),
        (
            traced.clone().column(Column::new("n.n", ColumnType::Bool)),
            "column \"n.n\" is no field",
        ),
    ] {
        assert_says(export(&engine, items(), 9, sink).await.unwrap_err(), words);
    }
    let rows = vec![Row::from_iter([("n", Value::Null)])];
    let untyped = export(&engine, rows, 9, ParquetFiles::create(&folder)).await;
    assert_says(untyped.unwrap_err(), "name them with `with_columns`");

    let mended = traced.column(Column::new("paid", ColumnType::Bool));
    export(&engine, items(), 9, mended).await.unwrap();
    assert_eq!(place.numbers(), [1]);
}

#[tokio::test]
#[ignore = "needs DuckDB and pyarrow; run scripts/test"]
async fn a_column_reaches_into_lists_and_an_alias_is_no_column() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Visit {
        #[serde(alias = "ip")]
        address: std::net::IpAddr,
        fees: Vec<Decimal>,
        page: Page,
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Page {
        #[serde(alias = "at", deserialize_with = "absolute")]
        path: String,
        line: Line,
        size: i64,
    }
    fn absolute<'de, D: serde::Deserializer<'de>>(from: D) -> Result<String, D::Error> {
        let path = Some(String::deserialize(from)?).filter(|it| it.starts_with('/'));
        path.ok_or_else(|| serde::de::Error::custom("it is relative"))
    }
    let (engine, place) = (testing::engine().await.unwrap(), Place::local());
    let page = json!({"at": "/", "line": {"sku": "a", "parts": []}, "size": 7});
    let visit = json!({"ip": "10.0.0.1", "fees": ["1.5"], "page": page});
    let visits = vec![serde_json::from_value::<Visit>(visit).unwrap()];
    let sink = ParquetFiles::create(place.folder())
        .column(Column::new("fees", ColumnType::Decimal).with_decimals(2))
        .column(Column::new("page.line", ColumnType::Json));
    let error = export(&engine, visits.clone(), 1, sink.clone()).await;
    assert_says(error.unwrap_err(), r#"the names ["page.at", "page.path"]"#);

    let sink = sink.column(Column::new("page.path", ColumnType::Text));
    export(&engine, visits, 1, sink).await.unwrap();
    let script = r#"
for name, kind, *_ in sql("DESCRIBE FROM 'FOLDER/*.parquet'"):
    print(name, kind)
print(*sql("SELECT address, fees[1], page.size FROM 'FOLDER/*.parquet'")[0])
"#;
    let expected = [
        "address VARCHAR",
        "fees DECIMAL(38,2)[]",
        "page STRUCT(path VARCHAR, line JSON, size BIGINT)",
        "10.0.0.1 1.50 7",
    ];
    assert_eq!(python(&place.folder(), script), expected);
}
