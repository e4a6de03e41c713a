//! Untyped rows from JSON, which are inferred and read as those from CSV are.

use std::sync::Arc;

use braidway::source::{Column, ColumnType, JsonLines, Row, Schema, Tabular};

use crate::inference::{describe, folder, infer, load, outcomes, show, wait};
use crate::{assert_says, file};

fn read(text: &str, schema: Schema) -> Vec<Result<Row, String>> {
    outcomes(JsonLines::open(file(text).path()).schema(schema)).unwrap()
}

fn column(column_type: ColumnType, is_guessed: bool, values: &str) -> Vec<String> {
    let schema = Schema::new([Column::new("v", column_type)]);
    let schema = if is_guessed { schema.guessed() } else { schema };
    let text = String::from_iter(values.split(' ').map(|it| format!("{{\"v\":{it}}}\n")));
    let value = |row: Result<Row, _>| row.map_or("rejected".into(), |it| show(&it.values()[0]));
    read(&text, schema).into_iter().map(value).collect()
}

#[test]
fn members_are_inferred_with_all_their_digits() {
    let (_folder, pattern) = folder(&[
        br#"{"Order ID":1,"sum":19.90,"big":12345678901234567890,"zip":"123","at":"2024-03-21T09:30:00+01:00"}
{"Order ID":"x","Order ID":"y"}
7
{"day":"2024-03-21","local":"21.03.2024","tags":"a","_id":"a","id":null}
"#,
        br#"[{"order_id":2,"sum":1e2,"tags":[1.50, {}],"ok":true}]"#,
    ]);
    assert_eq!(
        load(JsonLines::glob(pattern)).unwrap(),
        [
            "Order ID: integer, sum: decimal, big: big decimal, zip: text, at: timestamp, day: date, \
             local: text, tags: JSON, _id: text, id: text, ok: boolean",
            "1|19.90|12345678901234567890|123|2024-03-21T08:30:00Z",
            "rejected",
            "rejected",
            "2024-03-21|21.03.2024|\"a\"|a|",
            "2|1e2|[1.50, {}]|true",
        ]
    );
}

#[test]
fn a_value_fits_its_column_or_is_rejected_or_widens_a_guess() {
    let integers = r#"1.0 1.5 "7" true [] null"#;
    assert_eq!(
        column(ColumnType::Integer, false, integers),
        [
            "integer 1",
            "rejected",
            "integer 7",
            "rejected",
            "rejected",
            "null"
        ]
    );
    assert_eq!(
        column(ColumnType::Integer, true, integers),
        [
            "integer 1",
            "decimal 1.5",
            "text 7",
            "text true",
            "JSON []",
            "null"
        ]
    );
    let days = r#""21.03.2024" "03/04/2024" "2024-03-21T09:30" 20240321"#;
    assert_eq!(
        column(ColumnType::Date, false, days),
        ["date 2024-03-21", "rejected", "rejected", "rejected"]
    );
    assert_eq!(
        column(ColumnType::Date, true, days)[1..],
        [
            "text 03/04/2024",
            "date and time 2024-03-21T09:30:00",
            "text 20240321"
        ]
    );
    assert_eq!(
        column(ColumnType::Json, false, r#"1.50 "a" null"#),
        ["JSON 1.50", "JSON \"a\"", "null"]
    );
    assert_eq!(
        column(ColumnType::Text, false, r#"1.50 "\u00e9" "NA""#),
        ["text 1.50", "text é", "text NA"]
    );
}

#[test]
fn a_row_has_the_members_of_its_record_and_shares_their_names() {
    let schema = Schema::new([
        Column::new("id", ColumnType::Integer).required(),
        Column::new("name", ColumnType::Text),
    ]);
    let text = r#"{"ID":1,"name":"a","skip":0}
{"name":"b","id":2}
{"id":3}
{"extra":0.10,"id":4}
{"name":"c"}
{"id":"x"}"#;
    let rows = read(text, schema.ignore("skip"));
    let names = |index: usize| rows[index].as_ref().unwrap().names();
    assert!(Arc::ptr_eq(names(0), names(1)));
    assert_eq!(
        [0, 2, 3].map(|it| names(it).join(" ")),
        ["id name", "id", "id extra"]
    );
    assert_eq!(show(&rows[3].as_ref().unwrap().values()[1]), "decimal 0.10");
    assert_says(rows[4].as_ref().unwrap_err(), "missing field `id`");
    assert_says(
        rows[5].as_ref().unwrap_err(),
        "field `id`: expected a whole number",
    );
}

#[test]
fn an_input_with_no_members_or_too_many_is_not_inferred() {
    let members = |count| {
        let text = String::from_iter((0..count).map(|it| format!("{{\"m{it}\":1}}\n")));
        infer(&JsonLines::open(file(text).path()))
    };
    assert_eq!(describe(&members(4096).unwrap()[4095..]), "m4095: integer");
    assert_says(&members(4097).unwrap_err(), "over 4096 different");
    assert_says(&members(0).unwrap_err(), "there are no columns");
}

#[test]
fn the_dialect_says_whether_it_is_one_array() {
    let dialect = |text| wait(JsonLines::<Row>::open(file(text).path()).dialect()).unwrap();
    assert_eq!(
        dialect("\u{feff}[{}]"),
        ["one JSON array", "UTF-8 encoding"]
    );
    assert_eq!(dialect("{}\n"), ["a JSON object on each line"]);
}

#[test]
fn a_long_list_is_one_item_if_lines_follow_it() {
    let list = format!("[{{\"a\":\"{}\"}},{{}},{{}}]\n", "x".repeat(200_000));
    let count =
        |text| outcomes(JsonLines::<serde_json::Value>::open(file(text).path())).map(|it| it.len());
    assert_eq!([list.clone() + "[{}]\n", list].map(count), [Ok(2), Ok(3)]);
}
