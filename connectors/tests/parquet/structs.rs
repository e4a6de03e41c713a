//! What serde's types get.

use std::collections::BTreeMap;

use braidway_testbed::TestDatabase;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, date};
use serde::Deserialize;

use crate::support::{Site, assert_has, on_sqlite};

on_sqlite!(
    fields_match_loosely_and_take_every_type,
    a_value_that_a_field_would_change_is_rejected,
    the_types_of_other_crates_get_values_exact_or_not_at_all,
    a_file_whose_columns_can_never_fit_is_refused_once,
);

#[derive(Clone, Debug, PartialEq, Deserialize)]
enum Size {
    Small,
    Large,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Point {
    x: f32,
    label: Option<String>,
}

async fn fields_match_loosely_and_take_every_type(database: &TestDatabase) {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Order {
        order_id: u64,
        #[serde(alias = "sum")]
        total: String,
        price: f64,
        count: i8,
        huge: i128,
        placed: Timestamp,
        local: DateTime,
        day: Date,
        size: Size,
        points: Vec<Point>,
        stock: BTreeMap<i32, Vec<u8>>,
        extra: Point,
        any: serde_json::Value,
        #[serde(default)]
        absent: i64,
    }
    let script = r#"
noon = dt.datetime(2024, 3, 21, 12)
write("a.parquet", {
    "unused": [1], "Order ID": pa.array([2**64 - 1], pa.uint64()), "SUM": [Decimal("12345678901234567.890")],
    "price": [Decimal("19.90")], "count": [7.0], "huge": [Decimal(-10**30)], "placed": [noon], "local": [noon],
    "day": [dt.datetime(2024, 3, 21)], "size": pa.array(["Large"]).dictionary_encode(),
    "points": pa.array([[{"x": 0.1, "label": None}]], pa.list_(pa.struct([("x", pa.float32()), ("label", pa.string())]))),
    "stock": pa.array([[(1, b"\xff")]], pa.map_(pa.int32(), pa.binary())),
    "extra": pa.array(['{"x": 1.50, "label": "a"}'], pa.json_()), "any": [{"a": [1, None]}],
}, use_deprecated_int96_timestamps=True)"#;
    let site = Site::new(database, script).await;
    let expected = Order {
        order_id: u64::MAX,
        total: "12345678901234567.890".into(),
        price: 19.9,
        count: 7,
        huge: -(10_i128.pow(30)),
        placed: "2024-03-21T12:00:00Z".parse().unwrap(),
        local: date(2024, 3, 21).at(12, 0, 0, 0),
        day: date(2024, 3, 21),
        size: Size::Large,
        points: vec![Point {
            x: 0.1,
            label: None,
        }],
        stock: [(1, vec![255])].into(),
        extra: Point {
            x: 1.5,
            label: Some("a".into()),
        },
        any: serde_json::json!({"a": [1, null]}),
        absent: 0,
    };
    assert_eq!(site.read(site.open::<Order>("a.parquet")).await, [expected]);
}

async fn a_value_that_a_field_would_change_is_rejected(database: &TestDatabase) {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Narrow {
        byte: u8,
        single: f32,
        double: f64,
        day: Date,
        whole: i64,
    }
    let script = r#"
columns = {"byte": [1] * 7, "single": [0.1] * 7, "double": [Decimal(1)] * 7,
           "day": [dt.datetime(2024, 3, 21)] * 7, "whole": [1.0] * 7}
odd = [256, 0.123456789012, Decimal("12345678901234567.89"), dt.datetime(2024, 3, 21, 9), 1.5]
for row, (values, value) in enumerate(zip(columns.values(), odd)): values[row] = value
columns["byte"][5] = None
write("a.parquet", columns)"#;
    let site = Site::new(database, script).await;
    let (items, rejects) = site
        .try_read(site.open::<Narrow>("a.parquet"))
        .await
        .unwrap();
    assert_eq!((items.len(), rejects.len()), (1, 6));
    assert_has(&rejects[0], &["1: column `byte`", "256"]);
    assert_has(&rejects[1], &["2: column `single`", "0.123456789012"]);
    assert_has(&rejects[2], &["3: column `double`", "12345678901234567.89"]);
    assert_has(&rejects[3], &["4: column `day`", "time of day"]);
    assert_has(&rejects[4], &["5: column `whole`", "1.5"]);
    assert_has(&rejects[5], &["6: column `byte`", "`Option`"]);
}

async fn the_types_of_other_crates_get_values_exact_or_not_at_all(database: &TestDatabase) {
    #[derive(Clone, Debug, Deserialize)]
    struct Others {
        utc: (
            chrono::DateTime<chrono::Utc>,
            time::OffsetDateTime,
            jiff::ZonedDateTime,
        ),
        local: (chrono::NaiveDateTime, time::PrimitiveDateTime),
        day: (chrono::NaiveDate, time::Date),
        time: (chrono::NaiveTime, time::Time, jiff::civil::Time),
        money: rust_decimal::Decimal,
        any: serde_json::Value,
    }
    let script = r#"
at = dt.datetime(2024, 3, 21, 9, 30, 0, 1)
write("a.parquet", {
    "utc": [[at.replace(tzinfo=dt.timezone.utc)] * 3] * 3, "local": [[at] * 2] * 3, "day": [[at.date()] * 2] * 3,
    "time": [[at.time()] * 3] * 3, "money": [Decimal("19.9"), Decimal("0." + "1" * 29), Decimal(1)],
    "any": [0.5, 0.5, float("nan")],
})"#;
    let site = Site::new(database, script).await;
    let (items, rejects) = site
        .try_read(site.open::<Others>("a.parquet"))
        .await
        .unwrap();
    assert_eq!(rejects.len(), 2, "{rejects:?}");
    assert_has(&rejects[0], &["2: column `money`", "28 digits"]);
    assert_has(&rejects[1], &["3: column `any`", "NaN"]);
    let Others {
        utc,
        local,
        day,
        time,
        money,
        any,
    } = items[0].clone();
    let microseconds = [
        utc.0.timestamp_micros(),
        (utc.1.unix_timestamp_nanos() / 1000) as i64,
        utc.2.timestamp().as_microsecond(),
        local.0.and_utc().timestamp_micros(),
        (local.1.assume_utc().unix_timestamp_nanos() / 1000) as i64,
        day.0.and_time(time.0).and_utc().timestamp_micros(),
        (day.1.with_time(time.1).assume_utc().unix_timestamp_nanos() / 1000) as i64,
    ];
    assert_eq!(microseconds, [1_711_013_400_000_001; 7]);
    assert_eq!(
        format!("{} {} {any}", time.2, money.normalize()),
        "09:30:00.000001 19.9 0.5"
    );
}

async fn a_file_whose_columns_can_never_fit_is_refused_once(database: &TestDatabase) {
    #[derive(Clone, Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code)]
    struct Sale {
        size: Size,
        id: i64,
        at: Option<Timestamp>,
    }
    let script = r#"
good = {"size": ["Small"], "id": [1], "at": pa.array([0], pa.timestamp("us", "UTC"))}
def without(name): return {key: value for key, value in good.items() if key != name}
write("good", good)
write("no id", without("id"))
write("no option", without("at"))
write("unknown", good | {"more": [1]})
write("twice", good | {"ID": [1]})
write("text", good | {"id": ["1"]})
write("list", good | {"id": [[1]]})
write("no zone", good | {"at": pa.array([0], pa.timestamp("us"))})"#;
    let site = Site::new(database, script).await;
    assert_eq!(site.read(site.open::<Sale>("good")).await.len(), 1);
    for (file, cause) in [
        ("no id", r#"there is no column "id""#),
        ("no option", r#"there is no column "at""#),
        ("unknown", r#"column "more" is no field"#),
        ("twice", r#""id" and "ID" both match"#),
        (
            "text",
            r#"column "id" is of type text, which can never fit"#,
        ),
        ("list", "list of integer"),
        ("no zone", "timestamp without a zone"),
    ] {
        assert_has(
            site.refusal(site.open::<Sale>(file)).await,
            &[&format!("{file}: "), cause],
        );
    }
}
