//! A column that no row can fill refuses its file once.

use braidway::source::{Column, ColumnType, Csv, JsonLines, Row, Schema, Tabular};

use crate::inference::outcomes;
use crate::{assert_says, file};

/// How many rows are rejected, of CSV and of JSON with these values.
fn rejects(column: Column, values: &[&str]) -> [Result<usize, String>; 2] {
    let schema = Schema::new([Column::new("id", ColumnType::Integer), column]);
    let csv = String::from_iter(values.iter().map(|it| format!("1;{it}\n")));
    let json = String::from_iter(values.iter().map(|it| format!("{{\"id\":1,\"v\":{it}}}\n")));
    let (csv, json) = (file(format!("id;v\n{csv}")), file(json));
    let reads = [
        outcomes(Csv::<Row>::open(csv.path()).schema(schema.clone())),
        outcomes(JsonLines::<Row>::open(json.path()).schema(schema)),
    ];
    reads.map(|rows| Ok(rows?.iter().filter(|row| row.is_err()).count()))
}

#[test]
fn a_file_is_refused_if_none_of_a_columns_first_values_can_be_read() {
    for (column_type, bad, good, cause) in [
        (
            ColumnType::Decimal,
            "\"$12.50\"",
            "12.5",
            "expected a number",
        ),
        (ColumnType::Integer, "2.5", "2", "expected a whole number"),
        (ColumnType::Bool, "\"ja\"", "true", "expected true or false"),
        (ColumnType::Time, "\"noon\"", "\"12:00\"", "expected a time"),
        (
            ColumnType::Date,
            "1711013400000",
            "\"2024-03-21\"",
            "2024-03-21",
        ),
        (
            ColumnType::Timestamp,
            "\"2024-03-21T09:30:00\"",
            "\"2024-03-21T09:30:00Z\"",
            "set `time_zone`",
        ),
    ] {
        let (column, mut values) = (Column::new("v", column_type), vec![bad; 10]);
        values.push("null");
        for outcome in rejects(column.clone(), &values) {
            let error = outcome.unwrap_err();
            assert_says(&error, "none of the first values of column `v` can be read");
            assert_says(&error, cause);
        }
        assert_eq!(rejects(column.clone().guessed(), &values), [Ok(0), Ok(0)]);
        values.push(good);
        assert_eq!(rejects(column, &values), [Ok(10), Ok(10)]);
    }
}

#[test]
fn a_few_values_that_cannot_be_read_are_their_own_rows_fault() {
    let column = Column::new("v", ColumnType::Decimal);
    let values = [&["\"x\""; 9][..], &["null"]].concat();
    assert_eq!(rejects(column, &values), [Ok(9), Ok(9)]);
}
