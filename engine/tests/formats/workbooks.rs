//! Workbooks that openpyxl and XlsxWriter wrote.

use std::fmt::Debug;

use braidway::source::{Column, ColumnType, Row, Schema, Source, Tabular};
use braidway::testing::Collector;
use braidway::{Csv, JsonLines, Lines, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use jiff::civil::Date;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::folder::{Folder, assert_says, insert};
use crate::numbers::Number;
use crate::{assert_refused, on_lines, read, rows};

on_both_databases!(
    two_sheets_of_one_workbook_are_two_inputs,
    a_workbook_that_is_saved_again_loads_only_its_new_rows,
    a_retried_reject_keeps_its_number,
    a_corrected_copy_is_known_when_its_sheet_is_no_longer_named,
);

#[derive(Debug, Deserialize)]
struct Cell<T> {
    #[serde(alias = "mixed")]
    value: T,
}

fn path(name: &str) -> String {
    format!("tests/fixtures/workbooks/{name}.xlsx")
}

fn workbook(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).unwrap()
}

fn numbers(bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    read(Csv::<Number>::open, bytes, false)
}

/// Each row's value or else its reason, or the error of the call.
fn values<T: DeserializeOwned + Debug + Send + 'static>(
    source: Csv<Cell<T>>,
) -> Result<Vec<String>, String> {
    let rows = rows::read(source, false)?.into_iter();
    let shown = |cell: Cell<T>| format!("{:?}", cell.value);
    Ok(Vec::from_iter(rows.map(|(_, (.., cell))| {
        cell.map_or_else(|reason| reason, shown)
    })))
}

#[test]
fn each_cell_gives_its_value_whatever_wrote_it_and_whatever_is_set() {
    let expected = [
        "0.3",
        "3300",
        "1234567890123456",
        "1234567890123450000",
        "-0.00000012",
        "1234.5678",
        "0.25",
        "00123",
        "00123",
        "  a \"b\", c\\",
        "größe\n表",
        "true",
        "2024-03-21",
        "1904-01-02",
        "2024-03-21T00:00:00",
        "2024-03-21T09:30:15.250",
        "2025-01-01T00:00:00",
        "09:30:00",
        "00:00:00",
        "36:15:00",
    ];
    for writer in ["openpyxl", "openpyxl.1904", "xlsxwriter", "xlsxwriter.1904"] {
        let plain = Csv::<Cell<String>>::open(path(&format!("cells.{writer}")));
        let set = plain.clone().delimiter(b'.').encoding("utf-16le");
        for source in [plain, set.decimal_comma().backslash_escapes(true)] {
            let expected = expected.map(|text| format!("{text:?}"));
            assert_eq!(values(source).unwrap(), expected, "{writer}");
        }
    }
}

#[test]
fn dates_are_dates_as_far_as_a_workbook_has_any() {
    for name in ["days", "days.iso"] {
        let days = values(Csv::<Cell<Date>>::open(path(name)).day_first()).unwrap();
        assert_eq!(days[..3], ["1900-01-01", "1900-03-01", "9999-12-31"]);
        assert!(days[3].contains("has `-5`"), "{days:?}");
    }
}

#[test]
fn only_cells_of_text_have_a_notation_or_prove_one() {
    let mixed = || Csv::<Cell<f64>>::open(path("notation"));
    for source in [mixed(), mixed().decimal_comma()] {
        assert_eq!(values(source).unwrap(), ["1.234", "7.25", "1.5", "2.5"]);
    }
    let whole = values(Csv::<Cell<i64>>::open(path("notation")).decimal_comma());
    assert_refused(whole, "has `1.234`: expected a whole number");

    #[derive(Debug, Deserialize)]
    struct Unproven {
        #[serde(rename = "unproven")]
        _value: f64,
    }
    let unproven = read(Csv::<Unproven>::open, workbook("notation"), false);
    assert_refused(unproven, "`1,234` on line 3, which can be read in two ways");
}

#[test]
fn a_formula_gives_its_saved_result_and_only_not_available_is_null() {
    let results = values(Csv::<Cell<Option<f64>>>::open(path("formulas"))).unwrap();
    assert_eq!([&results[0], &results[2]], ["Some(2.5)", "None"]);
    assert!(results[1].contains("#DIV/0!"), "{results:?}");
    assert_refused(numbers(workbook("uncalculated")), "cell B2 has a formula");
    let zeros = numbers(workbook("uncalculated.xlsxwriter"));
    assert_refused(zeros, "cell B2 has a formula");
}

#[test]
fn a_first_cell_declares_no_delimiter() {
    let source = Csv::<Cell<String>>::open(path("sep")).columns(["value"]);
    assert_eq!(values(source).unwrap(), ["\"sep=;\"", "\"a;b\""]);
}

#[test]
fn a_line_is_the_row_of_the_sheet_and_a_load_resumes_at_any() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Order {
        n: i64,
        #[serde(rename = "long\nname")]
        name: String,
        note: String,
    }
    for crashes in [false, true] {
        let mut rows = read(Csv::<Order>::open, workbook("report"), crashes).unwrap();
        assert!(rows.remove(2).starts_with("8 column `n` has"));
        let expected = [
            r#"5 Order { n: 1, name: "a\nb\nc", note: "first" }"#,
            r#"7 Order { n: 2, name: "wide", note: "" }"#,
            r#"10 Order { n: 4, name: "", note: "last" }"#,
        ];
        assert_eq!(rows, expected);
    }
}

#[test]
fn the_sheet_is_the_named_one_or_the_only_one_in_sight() {
    let named = |sheet, name| {
        let source = |path| Csv::<Number>::open(path).sheet(sheet);
        read(source, workbook(name), false)
    };
    assert_eq!(numbers(workbook("one")), Ok(on_lines(2..=3)));
    assert_eq!(named("Hidden", "one").unwrap(), ["2 Number { n: 7 }"]);
    let choice = r#""North", "South"; set `sheet`"#;
    assert_refused(numbers(workbook("two")), choice);
    assert_refused(named("East", "two"), choice);
    assert_refused(named("Empty", "one"), "\"Empty\" has no cells");
}

#[test]
fn a_cell_in_the_far_corner_makes_one_more_column() {
    let rows = rows::read(Csv::<Number>::open(path("corner")), false).unwrap();
    let rows = rows
        .iter()
        .map(|(_, (line, content, _))| (*line, &**content));
    assert_eq!(Vec::from_iter(rows), [(2, "1,"), (1_048_576, ",\"x\"")]);
}

/// A workbook whose directory gives its first part this size.
fn claiming(size: u32) -> Vec<u8> {
    let mut bytes = workbook("one");
    let entry = bytes.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    bytes[entry + 24..][..4].copy_from_slice(&size.to_le_bytes());
    bytes
}

#[test]
fn neither_the_parts_nor_the_text_may_inflate_past_the_setting() {
    assert_refused(numbers(claiming(65 << 20)), "raise `max_inflation`");
    assert_refused(numbers(claiming(10)), "the workbook is damaged");
    let repeated = Csv::<Cell<String>>::open(path("repeated"));
    let error = repeated.check().unwrap_err().to_string();
    assert!(error.contains("raise `max_inflation`"), "{error}");
    repeated.max_inflation(100_000).check().unwrap();
}

#[test]
fn a_damaged_workbook_never_gives_other_rows() {
    let whole = workbook("grown");
    for at in (4..whole.len()).step_by(97) {
        assert_refused(numbers(&whole[..at]), "truncated or corrupt");
        let mut damaged = whole.clone();
        damaged[at] ^= 4;
        match numbers(damaged) {
            Ok(rows) => assert_eq!(rows, on_lines(2..=4)),
            Err(error) => assert!(error.contains("again"), "{error}"),
        }
    }
}

#[test]
fn only_csv_reads_a_workbook() {
    let cause = "is a workbook, and not text; load it with `Csv`";
    assert_refused(read(Lines::open, workbook("one"), false), cause);
    let json = JsonLines::<Number>::open;
    assert_refused(read(json, workbook("one"), false), cause);
}

#[test]
fn a_workbook_of_another_kind_is_refused_with_its_kind() {
    for (kind, cause) in [
        ("xlsb", "an .xlsb workbook"),
        ("ods", "an .ods workbook"),
        ("docx", "an Office document"),
    ] {
        let bytes = std::fs::read(format!("tests/fixtures/workbooks/outline.{kind}"));
        assert_refused(numbers(bytes.unwrap()), cause);
    }
    let compound = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";
    assert_refused(
        numbers(compound),
        "an .xls workbook, a workbook with a password",
    );
}

/// The inferred types, and then each row under them.
fn untyped(source: Csv<Row>) -> Vec<String> {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    assert_eq!(runtime.block_on(source.dialect()).unwrap()[0], "workbook");
    let columns = runtime.block_on(source.infer()).unwrap();
    let types = Vec::from_iter(columns.iter().map(|it| it.column_type().to_string()));
    let rows = rows::read(source.schema(Schema::new(columns).guessed()), false).unwrap();
    let rows = rows.into_iter().map(|(_, (.., row))| {
        Vec::from_iter(row.unwrap().iter().map(|(_, value)| value.to_string()))
    });
    let lines = [types].into_iter().chain(rows);
    lines.map(|line| line.join("|")).collect()
}

#[test]
fn the_columns_of_a_sheet_are_inferred_from_its_cells() {
    let orders = [
        "integer|text|decimal|date|date and time|time|boolean",
        "1|00123|1.234|2024-03-04|2024-03-21T00:00:00|09:30:00|true",
        "2|04567||2024-03-05|2024-03-21T09:30:00|00:00:00|false",
    ];
    let source = Csv::open(path("orders"));
    assert_eq!(untyped(source.clone()), orders);
    assert_eq!(untyped(source.decimal_comma().delimiter(b';')), orders);
    let notation = [
        "decimal|decimal",
        "1.234|1.5",
        "7.25|1.234",
        "1.500|2",
        "2.5|3",
    ];
    assert_eq!(
        untyped(Csv::open(path("notation")).decimal_comma()),
        notation
    );
}

#[test]
fn a_format_with_dashes_or_sections_keeps_its_zeros() {
    let codes = untyped(Csv::open(path("special")));
    assert_eq!(codes, ["text", "012345678", "001234567", "00123"]);
}

#[test]
fn a_sheet_is_no_sign_that_the_points_of_its_text_mark_decimals() {
    let german = Csv::<Row>::open(path("german"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let error = runtime.block_on(german.infer()).unwrap_err().to_string();
    assert!(error.contains("to judge by `12,50`"), "{error}");
    let columns = ["Menge", "Preis"].map(|it| Column::new(it, ColumnType::Decimal));
    let source = |path| Csv::<Row>::open(path).schema(Schema::new(columns.clone()));
    assert_refused(
        read(source, workbook("german"), false),
        "to judge by `12,50`",
    );

    assert_eq!(
        untyped(Csv::open(path("grouped"))),
        ["decimal", "1234", "1234.50"]
    );
}

#[test]
fn the_lines_that_are_skipped_are_rows_of_the_sheet() {
    let source = Csv::open(path("broken"))
        .skip_lines(1)
        .columns(["net", "tax"]);
    assert_eq!(untyped(source), ["integer|integer", "1|2"]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let dialect = runtime.block_on(Csv::<Row>::open(path("orders")).dialect());
    assert_eq!(dialect.unwrap()[1], "header on line 3");
}

fn sheet(folder: &Folder<'_>, name: &str) -> Pipeline<Number> {
    Pipeline::read("numbers", folder.csv("a").sheet(name))
}

async fn two_sheets_of_one_workbook_are_two_inputs(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", workbook("two"));
    let half = insert(sheet(&folder, "North").chunk_size(1)).run(folder.engine());
    half.crash_after_commit(1).await.unwrap();

    for name in ["South", "North", "South", "North"] {
        let load = insert(sheet(&folder, name));
        load.run(folder.engine()).await.unwrap();
    }

    folder.assert_holds([1, 2, 2, 3]).await;
    let source = folder.csv::<Number>("a").sheet("North");
    assert!(source.name().ends_with("a[North]"));
}

async fn a_workbook_that_is_saved_again_loads_only_its_new_rows(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    for name in ["one", "grown"] {
        folder.write("a", workbook(name));
        folder.load("a").await.unwrap();
    }
    folder.assert_holds(1..=3).await;

    folder.write("a", workbook("corrected"));
    let named = insert(sheet(&folder, "North")).run(folder.engine()).await;
    assert_says(named, &["would repeat records"]);
    folder.assert_holds(1..=3).await;
}

async fn a_corrected_copy_is_known_when_its_sheet_is_no_longer_named(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", workbook("corrected"));
    let named = insert(sheet(&folder, "North")).run(folder.engine());
    named.await.unwrap();

    folder.write("a", workbook("grown"));
    assert_says(folder.load("a").await, &["would repeat records"]);
    folder.assert_holds([0, 2]).await;
}

async fn a_retried_reject_keeps_its_number(database: &TestDatabase) {
    let (folder, seen) = (Folder::new(database).await, Collector::<f64>::new());
    let pipeline = |least: f64| {
        let source = Csv::open(path("notation")).decimal_comma().delimiter(b';');
        let check = move |Cell { value }| (value > least).then_some(value).ok_or("too small");
        let checked = Pipeline::read("notation", source).try_map("check", check);
        checked.write("seen", seen.clone())
    };
    let run = pipeline(2.0).run(folder.engine()).await.unwrap().run;

    folder.engine().retry_rejects(run.unwrap()).await.unwrap();
    pipeline(0.0).run(folder.engine()).await.unwrap();

    assert_eq!(seen.items(), [7.25, 2.5, 1.234, 1.5]);
}
