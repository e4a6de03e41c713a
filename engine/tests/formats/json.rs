//! JSON arrays, whole numbers that are written as floats, and the fields of rejects.

use std::collections::BTreeMap;

use braidway::{JsonLines, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::folder::{Folder, assert_says, insert};
use crate::numbers::Number;
use crate::rows::gzip;
use crate::{assert_refused, on_lines, read};

on_both_databases!(
    a_large_array_on_one_line_goes_on_after_crashes_and_a_short_copy,
    rejected_elements_are_mended_as_lines,
    a_watch_loads_an_array_that_has_no_line_ending,
);

fn numbers(bytes: impl AsRef<[u8]>, crashes: bool) -> Result<Vec<String>, String> {
    read(JsonLines::<Number>::open, bytes, crashes)
}

#[test]
fn an_array_gives_its_elements_with_their_lines_and_resumes_anywhere() {
    let array = json!([{"n": 1, "x": ["],\"{", {}]}, {"n": 2}, {"n": 3}]);
    let indented = serde_json::to_string_pretty(&array).unwrap();
    for (text, lines) in [
        (array.to_string(), [1, 2, 3]),
        (indented.clone(), [2, 9, 12]),
        (
            format!("\u{feff}\n{indented}\n\n").replace('\n', "\r\n"),
            [3, 10, 13],
        ),
        ("[{\"n\":1}\n,{\"n\":2}\r\r,{\"n\":3}\n]".into(), [1, 2, 4]),
    ] {
        assert_eq!(numbers(&text, true), Ok(on_lines(lines)), "{text}");
        assert_eq!(numbers(gzip(&text), true), Ok(on_lines(lines)), "{text}");
    }
    for empty in ["[]", "[ ]\n", "[\n]"] {
        assert_eq!(numbers(empty, false), Ok(vec![]));
    }
}

#[test]
fn an_element_may_be_cut_anywhere_by_the_end_of_a_block() {
    let rest = "\",\r\n -1.5e+3 ,true,{\"a\":[\"\\u00e9\"]}\r\n]\r\n";
    for cut in 0..=rest.len() {
        let text = format!("[\n\"{}{rest}", "x".repeat((64 << 10) - 3 - cut));
        let whole: Vec<Value> = serde_json::from_str(&text).unwrap();
        let rows = (2..).zip(whole).map(|(line, it)| format!("{line} {it:?}"));
        assert_eq!(
            read(JsonLines::<Value>::open, text, false),
            Ok(rows.collect())
        );
    }
}

#[test]
fn lists_on_lines_stay_items() {
    let lists = |text| read(JsonLines::<Vec<Number>>::open, text, false).unwrap();
    assert_eq!(lists("[{\"n\":1}]"), ["1 [Number { n: 1 }]"]);
    assert_eq!(lists("[]\n[{\"n\":1}]"), ["1 []", "2 [Number { n: 1 }]"]);
    let count = |text| read(JsonLines::<Value>::open, text, false).unwrap().len();
    assert_eq!(
        ["[{},{},{}]\n", "[{},{},{}]\n[{}]", "[1,2]", "[]"].map(count),
        [3, 2, 1, 0]
    );
    assert_eq!(
        numbers("[INFO] begun\n{\"n\":1}", false).unwrap()[1..],
        on_lines([2])
    );
    assert_eq!(
        read(JsonLines::<u8>::open, "[7,8]", false).unwrap(),
        ["1 7", "2 8"]
    );
    assert_eq!(
        read(JsonLines::<u8>::open, "[7.0,8.0]", false).unwrap(),
        ["1 7", "2 8"]
    );
}

#[test]
fn a_broken_array_is_refused_with_its_line() {
    let whole = "[\n{\"n\":1},\n{\"n\":2.0}\n]";
    for length in 2..whole.len() {
        assert_refused(
            numbers(&whole[..length], false),
            "ends before its JSON array does",
        );
    }
    for (text, line) in [
        ("[\n{\"n\":1}\n{\"n\":2}]", 3),
        ("[\n{\"n\":1},\n{\n\"n:2},\n{\"n\":3}]", 4),
        ("[{\"n\":1}]\n[{\"n\":2}]\n", 2),
    ] {
        assert_refused(numbers(text, false), &format!("broken on line {line},"));
    }
    let long = format!("[{{\"n\":1}},{{\"x\":\"{}\"}}]", "x".repeat(100));
    let limited = |path| JsonLines::<Number>::open(path).max_record_bytes(100);
    assert_refused(
        read(limited, long, false),
        "line 2 is longer than 100 bytes",
    );
}

#[test]
fn a_float_is_an_integer_only_if_it_is_exactly_one() {
    let exact = [
        ("1.0", 1),
        ("-7.000", -7),
        ("-0.0", 0),
        ("1e3", 1000),
        ("1.25E+2", 125),
        ("1200e-2", 12),
        ("9007199254740993.0", 9_007_199_254_740_993),
        ("-9223372036854775808.0", i64::MIN),
    ];
    let inexact = "1.5 1e-1 5e-9 1.00000000000000000001 1.2345678901234568e18 9223372036854775808.0 \
                   1e99 \"1\" \"1.0\" null true";
    let texts = exact.iter().map(|it| it.0).chain(inexact.split(' '));
    let rows = numbers(
        String::from_iter(texts.map(|it| format!("{{\"n\":{it}}}\n"))),
        false,
    )
    .unwrap();
    for ((_, n), row) in exact.iter().zip(&rows) {
        assert!(row.ends_with(&format!(" Number {{ n: {n} }}")), "{row}");
    }
    assert_eq!(rows.len(), 19);
    for row in &rows[exact.len()..] {
        assert!(row.contains(" field `n`: invalid "), "{row}");
    }
}

#[test]
fn nested_fields_take_whole_floats_and_are_named_in_rejects() {
    #[derive(Debug, Deserialize)]
    #[allow(dead_code)]
    enum Part {
        Box { count: Option<u8> },
        Bag(BTreeMap<u8, i128>),
        Other(Value),
    }
    let text = r#"{"parts":[{"Box":{"count":2.0}},{"Bag":{"1":3.0}},{"Other":1.0}]}
{"parts":[{"Box":{"count":2.0}},{"Box":{"count":256}}]}
{"parts":[]} x"#;
    assert_eq!(
        read(JsonLines::<BTreeMap<String, Vec<Part>>>::open, text, false).unwrap(),
        [
            r#"1 {"parts": [Box { count: Some(2) }, Bag({1: 3}), Other(Number(1.0))]}"#,
            "2 field `parts[1].Box.count`: invalid value: integer `256`, expected u8",
            "3 trailing characters at column 14",
        ]
    );
}

fn array(folder: &Folder<'_>) -> Pipeline<Number> {
    Pipeline::read("numbers", JsonLines::open(folder.path("a")))
}

async fn a_large_array_on_one_line_goes_on_after_crashes_and_a_short_copy(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let pad = "x".repeat(10_000);
    let elements = Vec::from_iter((1..=600).map(|n| format!("{{\"n\":{n},\"x\":\"{pad}\"}}")));
    let text = format!("[{}]", elements.join(","));
    let load = || insert(array(&folder).chunk_size(50)).run(folder.engine());
    folder.write("a", &text[..5_000_000]);
    load().crash_after_commit(2).await.unwrap();
    assert_says(load().await, &["ends before its JSON array does"]);

    folder.write("a", &text);
    load().crash_after_commit(1).await.unwrap();
    folder.write("a", gzip(text + "\n"));
    load().await.unwrap();

    folder.assert_holds(1..=600).await;
}

async fn rejected_elements_are_mended_as_lines(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    let engine = folder.engine();
    folder.write("a", "[{\"n\":1},{\"n\":\"2\"},{\n  \"n\": \"3\"\n}]");
    let run = insert(array(&folder))
        .run(engine)
        .await
        .unwrap()
        .run
        .unwrap();

    let causes = engine.reject_causes(run).await.unwrap();
    assert!(
        matches!(&causes[..], [it] if it.column.as_deref() == Some("n")),
        "{causes:?}"
    );
    let mut records = Vec::new();
    engine
        .export_records(run, None, &mut records)
        .await
        .unwrap();
    assert_eq!(records, b"{\"n\":\"2\"}\n{ \"n\": \"3\" }\n");
    engine
        .mend_rejects(run, None, b"{\"n\":2}\n{\"n\":3}\n")
        .await
        .unwrap();
    insert(array(&folder)).run(engine).await.unwrap();

    folder.assert_holds(1..=3).await;
}

async fn a_watch_loads_an_array_that_has_no_line_ending(database: &TestDatabase) {
    let folder = Folder::new(database).await;
    folder.write("a", "[{\"n\":1},{\"n\":2}]");
    let watch = Pipeline::read("numbers", JsonLines::open(folder.path("a")).watch());

    insert(watch)
        .run(folder.engine())
        .until_idle()
        .await
        .unwrap();

    folder.assert_holds(1..=2).await;
}
