//! Rows whose columns are given at run time.

use braidway::source::{Column, ColumnType, Csv, Row, Value};
use braidway::{Pipeline, testing};
use serde_json::json;

use crate::{assert_says, file, read_with};

fn with_schema(csv: Csv<Row>) -> Csv<Row> {
    csv.schema([
        Column::new("order_id", ColumnType::Integer).required(),
        Column::new("zip", ColumnType::Text).alias("postcode"),
        Column::new("price", ColumnType::Decimal),
        Column::new("weight", ColumnType::Float),
        Column::new("paid", ColumnType::Bool),
        Column::new("day", ColumnType::Date),
        Column::new("local", ColumnType::DateTime),
        Column::new("at", ColumnType::Timestamp),
    ])
}

const SAVED: &str = "Orders\nPostcode;Order ID;price;weight;paid;day;local;at;\n\
    00123;1;12.345.678.901.234.567,80;2;yes;21.03.2024;3/21/2024 9:30 PM;21 Mar 2024 9:30 +01:00;\n\
    ;2;1.234;1,5;;03.04.2024;;;\n";

#[test]
fn a_row_has_each_value_in_the_standard_form_of_its_type() {
    let rows: Vec<Row> = Result::from_iter(read_with(SAVED, with_schema).unwrap()).unwrap();

    let first = json!({
        "order_id": 1, "zip": "00123", "price": "12345678901234567.80", "weight": 2.0, "paid": true,
        "day": "2024-03-21", "local": "2024-03-21T21:30:00", "at": "2024-03-21T08:30:00Z",
    });
    let second = json!({
        "order_id": 2, "zip": null, "price": "1234", "weight": 1.5, "paid": null,
        "day": "2024-04-03", "local": null, "at": null,
    });
    assert_eq!(json!(rows), json!([first, second]));
    assert_eq!(rows[1].get("order_id"), Some(&Value::Integer(2)));
}

#[test]
fn a_value_is_rejected_rather_than_cut_to_fit() {
    for (column, value) in [
        ("price", "inf"),
        ("price", "12 EUR"),
        ("day", "21/03/2024 09:30"),
        ("local", "2024-03-21T09:30:00+01:00"),
        ("at", "2024-03-21T09:30:00"),
    ] {
        let text = format!("order_id,{column}\n1,{value}\n2,\n3,2024-03-21T09:30:00Z\n");
        let rows = read_with(text, with_schema).unwrap();
        assert_says(
            rows[0].as_ref().unwrap_err(),
            &format!("column `{column}` has `{value}`"),
        );
        assert_eq!(
            json!(rows[1].as_ref().unwrap()),
            json!({"order_id": 2, column: null})
        );
    }
}

#[test]
fn no_column_of_a_file_is_left_out_unless_it_is_ignored() {
    let text = "order_id,Sales Note\n1,a\n";
    let error = read_with(text, with_schema).unwrap_err();
    assert_says(&error, "column 2 (`Sales Note`) is not in the schema");
    let rows = read_with(text, |csv| with_schema(csv).ignore("sales_note")).unwrap();
    assert_eq!(json!(rows[0].as_ref().unwrap()), json!({"order_id": 1}));

    let error = read_with("zip\n1\n", with_schema).unwrap_err();
    assert_says(&error, "no column `order_id`");
    assert_says(&read_with::<Row>(text, |csv| csv).unwrap_err(), "`schema`");
    assert_says(
        &read_with::<Row>(text, |csv| csv.schema([])).unwrap_err(),
        "`schema`",
    );
}

#[test]
fn text_in_an_unnamed_last_column_is_never_dropped() {
    let text = "order_id,\n1,keep me\n2,\n3,\"\"\n";
    let rows = read_with(text, with_schema).unwrap();
    assert_says(
        rows[0].as_ref().unwrap_err(),
        "column 2 has `keep me` and no name",
    );
    assert!(rows[1].is_ok() && rows[2].is_ok());
    let rows = read_with(text, |csv| with_schema(csv).ignore("")).unwrap();
    assert_eq!(json!(rows[0].as_ref().unwrap()), json!({"order_id": 1}));
}

#[tokio::test]
async fn rows_cross_a_durable_edge_and_are_retried_unchanged() {
    let (engine, file) = (testing::engine().await.unwrap(), file(SAVED));
    let load = async |name, passes: bool, is_durable| {
        let seen = testing::Collector::new();
        let check = move |row: Row| match passes || row.get("zip") != Some(&Value::Null) {
            true => Ok(row),
            false => Err("no zip"),
        };
        let rows =
            Pipeline::read(name, with_schema(Csv::open(file.path()))).try_map("check", check);
        let rows = if is_durable {
            rows.durable("edge")
        } else {
            rows
        };
        let report = rows.write("seen", seen.clone()).run(&engine).await;
        (report.unwrap().run.unwrap(), seen.items())
    };
    let (_, direct) = load("direct", true, false).await;

    let (run, first) = load("durable", false, true).await;
    engine.retry_rejects(run).await.unwrap();
    let (_, second) = load("durable", true, true).await;

    assert_eq!([first, second], [&direct[..1], &direct[1..]]);
}
