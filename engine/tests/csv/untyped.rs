//! Rows whose columns are given at run time.

use braidway::pipeline::Status;
use braidway::source::{Column, ColumnType, Csv, JsonLines, Row, Schema, Tabular, Value};
use braidway::{Pipeline, testing};
use jiff::civil::date;
use serde_json::json;

use crate::inference::{outcomes, show};
use crate::{assert_says, file, read_with};

fn with_schema(csv: Csv<Row>) -> Csv<Row> {
    csv.schema(orders())
}

fn orders() -> Schema {
    Schema::new([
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
    assert_eq!(rows[1].get("price"), Some(&Value::Decimal("1234".into())));
    assert_eq!(rows[1].get("day"), Some(&Value::Date(date(2024, 4, 3))));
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
    let rows = read_with(text, |csv| csv.schema(orders().ignore("sales_note"))).unwrap();
    assert_eq!(json!(rows[0].as_ref().unwrap()), json!({"order_id": 1}));

    let error = read_with("zip\n1\n", with_schema).unwrap_err();
    assert_says(&error, "no column `order_id`");
    assert!(
        error.contains("`alias`") && !error.contains("serde"),
        "{error}"
    );
    assert_says(&read_with::<Row>(text, |csv| csv).unwrap_err(), "`schema`");
    assert_says(
        &read_with::<Row>(text, |csv| csv.schema(Schema::new([]))).unwrap_err(),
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
    let rows = read_with(text, |csv| csv.schema(orders().ignore(""))).unwrap();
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

/// What a column of this type makes of each cell.
fn column(column_type: ColumnType, is_guessed: bool, cells: &[&str]) -> Vec<String> {
    let columns = [("id", ColumnType::Integer), ("value", column_type)];
    let schema = Schema::new(columns.map(|(name, it)| Column::new(name, it)));
    let schema = if is_guessed { schema.guessed() } else { schema };
    let rows = String::from_iter(cells.iter().map(|cell| format!("1;{cell}\n")));
    let rows = read_with(format!("id;value\n{rows}"), |csv| {
        csv.schema(schema.clone())
    });
    let value = |row: Result<Row, _>| row.map_or("rejected".into(), |it| show(&it.values()[1]));
    rows.unwrap().into_iter().map(value).collect()
}

#[test]
fn each_type_reads_its_spellings_and_rejects_the_rest() {
    let uuid = "0a1b2c3d-0000-4000-8000-00000000abcd";
    let (upper, own) = (uuid.replace('-', "").to_uppercase(), format!("UUID {uuid}"));
    let cases: [(_, &[_], &[_]); 8] = [
        (
            ColumnType::Integer,
            &["007", "7.0", "-9223372036854775808", "9223372036854775808"],
            &[
                "integer 7",
                "integer 7",
                "integer -9223372036854775808",
                "rejected",
            ],
        ),
        (
            ColumnType::Decimal,
            &["+007.50", "-.5", "0", "1E5", "NaN"],
            &[
                "decimal 7.50",
                "decimal -0.5",
                "decimal 0",
                "decimal 1E5",
                "rejected",
            ],
        ),
        (
            ColumnType::BigDecimal,
            &["-inf", "x"],
            &["big decimal -Infinity", "rejected"],
        ),
        (
            ColumnType::Float,
            &["2.5", "inf", "1e999"],
            &["float 2.5", "float inf", "rejected"],
        ),
        (
            ColumnType::Time,
            &["9:30 PM", "24:00"],
            &["time 21:30:00", "rejected"],
        ),
        (ColumnType::Uuid, &[&*upper, "abc"], &[&*own, "rejected"]),
        (
            ColumnType::Bytes,
            &["\\x00fF", "a"],
            &["bytes \\x00ff", "bytes \\x61"],
        ),
        (
            ColumnType::Json,
            &["[1.50]", "[1"],
            &["JSON [1.50]", "rejected"],
        ),
    ];
    for (column_type, cells, values) in cases {
        assert_eq!(column(column_type, false, cells), values);
    }
}

#[test]
fn an_integer_may_be_written_as_a_float_that_says_which_it_is() {
    let read = |cells| column(ColumnType::Integer, false, cells);
    let whole = read(&["1e+05", "100.0000", "+2.5e1", "-3.00000"]);
    assert_eq!(
        whole,
        ["integer 100000", "integer 100", "integer 25", "integer -3"]
    );
    assert_eq!(
        read(&["100.0001", "7.000", "1e-05", "1e+18", "e5", ""])[..5],
        ["rejected"; 5]
    );
    assert_eq!(read(&["1.000,0000"]), ["integer 1000"]);
}

#[test]
fn each_column_is_guessed_or_not_by_itself() {
    let schema = Schema::new([
        Column::new("n", ColumnType::Integer),
        Column::new("at", ColumnType::DateTime).guessed(),
    ]);
    let csv = file("n,at\n1,2024-03-21 09:30+01:00\n2,1711009800\n3,2460390.5\n4,soon\n1.5,\n");
    let json = file(
        r#"{"n":1,"at":"2024-03-21 09:30+01:00"} {"n":2,"at":1711009800} {"n":3,"at":2460390.5} {"n":4,"at":"soon"} {"n":1.5}"#
            .replace("} ", "}\n"),
    );
    for rows in [
        outcomes(Csv::open(csv.path()).schema(schema.clone())),
        outcomes(JsonLines::open(json.path()).schema(schema)),
    ] {
        let at = |row: Result<Row, _>| row.map_or("rejected".into(), |it| show(&it.values()[1]));
        let expected = [
            "timestamp 2024-03-21T08:30:00Z",
            "integer 1711009800",
            "decimal 2460390.5",
            "text soon",
            "rejected",
        ];
        assert_eq!(Vec::from_iter(rows.unwrap().into_iter().map(at)), expected);
    }
}

#[test]
fn words_for_null_are_text_only_among_text() {
    let words = [
        "NA", "NULL", "\\N", "N/A", "#N/A", "null", "n/a", "na", "Null",
    ]
    .repeat(2);
    for is_guessed in [false, true] {
        for column_type in [ColumnType::Integer, ColumnType::Date, ColumnType::Bool] {
            assert_eq!(column(column_type, is_guessed, &words), ["null"; 18]);
        }
        let texts = Vec::from_iter(words.iter().map(|it| format!("text {it}")));
        assert_eq!(column(ColumnType::Text, is_guessed, &words), texts);
    }
}

#[test]
fn a_guessed_type_gives_way_to_a_value_that_it_would_change() {
    let cases: [(_, &[_], &[_]); 5] = [
        (
            ColumnType::Integer,
            &["1.5", "007", "+49123", "abc", "1E5", "21.03.2024", "nan"],
            &[
                "decimal 1.5",
                "text 007",
                "text +49123",
                "text abc",
                "text 1E5",
                "text 21.03.2024",
                "big decimal NaN",
            ],
        ),
        (
            ColumnType::Decimal,
            &["7", "9007199254740993"],
            &["decimal 7", "big decimal 9007199254740993"],
        ),
        (
            ColumnType::Date,
            &["21.03.2024 9:30", "21.03.2024 9:30 UTC", "30.02.2024", "7"],
            &[
                "date and time 2024-03-21T09:30:00",
                "text 21.03.2024 9:30 UTC",
                "text 30.02.2024",
                "text 7",
            ],
        ),
        (ColumnType::Date, &["21/03/24"], &["text 21/03/24"]),
        (
            ColumnType::Bool,
            &["TRUE", "yes"],
            &["boolean true", "text yes"],
        ),
    ];
    for (column_type, cells, values) in cases {
        assert_eq!(column(column_type, true, cells), values);
    }
}

#[test]
fn a_file_may_have_few_of_a_wide_schemas_columns() {
    let names = ["id", "name", "type", "amount", "a", "b", "c", "d", "e"];
    let column = |name| match name {
        "id" | "amount" => Column::new(name, ColumnType::Decimal),
        _ => Column::new(name, ColumnType::Text),
    };
    let read = |text: &str| {
        let schema = Schema::new(names.map(column));
        let rows = crate::read(Csv::<Row>::open(file(text).path()).schema(schema), true)?;
        Ok::<_, String>(json!(Vec::from_iter(
            rows.into_iter().map(|it| it.2.unwrap())
        )))
    };
    for (text, rows) in [
        (
            "Report\nname;type\na,b,c;d\n",
            json!([{"name": "a,b,c", "type": "d"}]),
        ),
        ("name,type\na,b\n", json!([{"name": "a", "type": "b"}])),
        ("Name\nid|type\n1|x\n", json!([{"id": "1", "type": "x"}])),
        ("name\ntype\n", json!([{"name": "type"}])),
        (
            "amount\n7,25\n1,5\n",
            json!([{"amount": "7.25"}, {"amount": "1.5"}]),
        ),
    ] {
        assert_eq!(read(text), Ok(rows), "{text}");
    }
    for (text, cause) in [
        (
            "name,other\ntype,a\nx,y\n",
            "column 2 (`other`) is not in the schema",
        ),
        ("one,other\nname,\nx,y\n", "line 1 looks like a record"),
        (
            "one,other\nx,y\n",
            "none of the first 100 lines names a column",
        ),
        (
            "id,name\n1,x\nid,name,type,a,b\n",
            "line 3 is a second header",
        ),
        ("id\n1\nid,name\n2,x\n", "line 2 looks like a record"),
        (
            ",name\n0,x\n1,y\n",
            "column 1 (`column1`) is not in the schema",
        ),
    ] {
        assert_says(&read(text).unwrap_err(), cause);
    }
}

#[tokio::test]
async fn a_listed_file_is_read_on_under_wider_types() {
    let engine = testing::engine().await.unwrap();
    let early = "1\t21.03.2024\t5\n".repeat(1200);
    let late = "1.234\t03.04.2024 9:30\t1.5\n7,25\t\tx\n";
    let (file, seen) = (
        file(format!("n\tday\tcode\n{early}{late}")),
        testing::Collector::new(),
    );
    let load = |types: [ColumnType; 3]| {
        let columns = std::iter::zip(["n", "day", "code"], types);
        let schema = Schema::new(columns.map(|(name, it)| Column::new(name, it))).guessed();
        let csv = Csv::<Row>::open(file.path()).schema(schema);
        let rows = Pipeline::read("rows", csv).chunk_size(600);
        rows.write("seen", seen.clone()).run(&engine)
    };
    let narrow = load([ColumnType::Integer, ColumnType::Date, ColumnType::Integer]);
    assert_eq!(
        narrow.crash_after_commit(1).await.unwrap().status,
        Status::Stopped
    );

    load([ColumnType::Decimal, ColumnType::DateTime, ColumnType::Text])
        .await
        .unwrap();

    let late = json!([
        {"n": "1234", "day": "2024-04-03T09:30:00", "code": "1.5"},
        {"n": "7.25", "day": null, "code": "x"},
    ]);
    assert_eq!(json!(seen.items()[1200..]), late);
}
