//! The columns that are inferred of CSV files, and the rows that those give.

use braidway::source::{Column, ColumnType, Csv, Row, Schema, Source, Tabular, Value};
use tempfile::TempDir;

use crate::rows::{self, gzip, write_old};
use crate::{assert_says, file};

pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(future)
}

pub(crate) fn infer(source: &impl Tabular) -> Result<Vec<Column>, String> {
    wait(source.infer()).map_err(|error| error.to_string())
}

pub(crate) fn describe(columns: &[Column]) -> String {
    let each = columns
        .iter()
        .map(|it| format!("{}: {}", it.name(), it.column_type()));
    Vec::from_iter(each).join(", ")
}

/// A value after its type.
pub(crate) fn show(value: &Value) -> String {
    (value.column_type()).map_or("null".into(), |it| format!("{it} {value}"))
}

pub(crate) fn outcomes<S: Source + Clone>(
    source: S,
) -> Result<Vec<Result<S::Item, String>>, String> {
    Ok(rows::read(source, false)?
        .into_iter()
        .map(|(_, row)| row.2)
        .collect())
}

/// The inferred columns, and then each row under them, none of whose values may need a wider one.
pub(crate) fn load(source: impl Tabular + Clone) -> Result<Vec<String>, String> {
    let schema = Schema::new(infer(&source)?).guessed();
    let mut lines = vec![describe(schema.columns())];
    for row in outcomes(source.schema(schema.clone())).expect("what is inferred loads") {
        let fitting = |(name, value): (&str, &Value)| {
            let column = &schema.columns()[schema.find(name).unwrap().unwrap()];
            assert!(column.column_type().holds(value), "{name} {value:?}");
            value.to_string()
        };
        let line = |row: Row| Vec::from_iter(row.iter().map(fitting)).join("|");
        lines.push(row.map_or("rejected".into(), line));
    }
    Ok(lines)
}

fn load_text(text: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    load(Csv::open(file(text).path()))
}

/// A folder of these files, and the pattern for them.
pub(crate) fn folder(texts: &[&[u8]]) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    for (index, text) in texts.iter().enumerate() {
        write_old(folder.path().join(format!("{index}.txt")), text);
    }
    let pattern = format!("{}/*.txt", folder.path().display());
    (folder, pattern)
}

fn type_of(cells: &[&str]) -> Result<ColumnType, String> {
    let rows = String::from_iter(cells.iter().map(|cell| format!("1;{cell}\n")));
    let file = file(format!("id;value\n{rows}"));
    Ok(infer(&Csv::open(file.path()))?[1].column_type())
}

#[test]
fn a_column_has_the_narrowest_type_that_loses_nothing() {
    use ColumnType::*;
    let cases: [(_, &[&[_]]); 10] = [
        (Bool, &[&["true", "FALSE", "NA"]]),
        (
            Integer,
            &[
                &["0", "-9223372036854775808", "\\N"],
                &["1.234", "1.234.567"],
                &["7", "1 234"],
            ],
        ),
        (
            Decimal,
            &[
                &["19.90", "7"],
                &["7,25", "1.234"],
                &["1e-05", ".5"],
                &["5.00"],
                &["1.234", "0.5"],
                &["+12.50", "-3"],
                &["+1.234,56", "-7,25", "n/a"],
            ],
        ),
        (
            BigDecimal,
            &[
                &["1.5", "NaN"],
                &["1", "-inf"],
                &["0.5", "9007199254740993"],
                &["0.12345678901234567891"],
            ],
        ),
        (
            Date,
            &[
                &["2024-03-21", "21 Mar 2024", "NULL"],
                &["03/04/2024", "21/03/2024"],
            ],
        ),
        (DateTime, &[&["2024-03-21", "2024-03-21 09:30"]]),
        (
            Timestamp,
            &[&["2024-03-21T09:30:00Z", "2024-03-21 09:30:00.5+01"]],
        ),
        (Time, &[&["09:30:00", "23:59:59.25"]]),
        (Uuid, &[&["0a1b2c3d-0000-4000-8000-00000000abcd"]]),
        (
            Text,
            &[
                &["1", "00123"],
                &["1", "+49"],
                &["+49.301234567"],
                &["+012.50"],
                &["1", "Na"],
                &["+49 30 123"],
                &["1", "1E5"],
                &["12 34"],
                &["555 123 456"],
                &["192.168.100.200"],
                &["1", "123456789012345678901"],
                &["NA", "NA"],
                &["NaN"],
                &[""],
                &["true", "1"],
                &["yes", "no"],
                &["12:34"],
                &["2024-02-30"],
                &["21/03/24"],
                &["2024-03-21T09:30:00Z", "2024-03-21T09:30:00"],
                &["2024-03-21T09:30:00.123456789"],
                &["1,234", "x"],
            ],
        ),
    ];
    for (column_type, columns) in cases {
        for cells in columns {
            assert_eq!(type_of(cells), Ok(column_type), "{cells:?}");
        }
    }
}

#[test]
fn an_ambiguous_column_fails_as_its_load_would() {
    for (cells, column_type) in [
        ("1;12\n2;1,234\n", ColumnType::Decimal),
        ("1;7,25\n2;1.234\n3;2.5\n", ColumnType::Decimal),
        ("1;1.234\n2;12\n", ColumnType::Decimal),
        ("1;03/04/2024\n", ColumnType::Date),
    ] {
        let file = file(format!("id;value\n{cells}"));
        let csv = Csv::<Row>::open(file.path());
        let error = infer(&csv).unwrap_err();
        let columns = [("id", ColumnType::Integer), ("value", column_type)];
        let schema = Schema::new(columns.map(|(name, it)| Column::new(name, it)));
        assert_says(&outcomes(csv.clone().schema(schema)).unwrap_err(), &error);

        load(csv.clone().decimal_comma().day_first()).unwrap();
        let ignoring = csv.schema(Schema::new([]).ignore("value"));
        assert_eq!(
            describe(&infer(&ignoring).unwrap()),
            "id: integer, value: text"
        );
    }
}

#[test]
fn the_header_and_the_delimiter_are_found_without_names() {
    let clean = "id,name,price\n1,Zoë,2.5\n2,Al B,\n";
    for text in [
        clean,
        &clean.replace(',', ";").replace('.', ","),
        &clean.replace(',', "\t"),
        &clean.replace(',', " | "),
        &format!("sep=:\r\n{}", clean.replace(',', ":")),
        &clean.replace('\n', ",\n"),
        &clean.replace('\n', ",,,\n,,,,,\n\n"),
        &clean.replacen('\n', ",\n", 1),
        "id,name,price\n1,Zoë,2.5,\n2,Al B,,\n",
        &format!("Orders, all\nBy name\n\n{clean}"),
        &format!("Orders,,\nReport,Q1,\nExported,2024-03-21,\n,,\n{clean}"),
        &format!("Orders, all\n{}", clean.replace(',', ";").replace('.', ",")),
        ",id,name,,price\n,1,Zoë,,2.5\n,2,Al B,,\n",
    ] {
        let lines = [
            "id: integer, name: text, price: decimal",
            "1|Zoë|2.5",
            "2|Al B|",
        ];
        assert_eq!(load_text(text).unwrap(), lines, "{text}");
    }
    let others: [(_, &[_]); 9] = [
        (
            ",name,score\nr1,Ann,-\nr2,Bob,3\nr3,Cy,4\n",
            &[
                "column1: text, name: text, score: text",
                "r1|Ann|-",
                "r2|Bob|3",
                "r3|Cy|4",
            ],
        ),
        ("id\n1\n2\n", &["id: integer", "1", "2"]),
        ("Numbers\n\nid\n1\n", &["id: integer", "1"]),
        (
            "name\nBo\nAl\nSmith, Jo\nDoe, Jo\n",
            &["name: text", "Bo", "Al", "rejected", "rejected"],
        ),
        ("a,b", &["a: text, b: text"]),
        (
            "id,tags\n1,a|b|c\n2,d|e|f\n",
            &["id: integer, tags: text", "1|a|b|c", "2|d|e|f"],
        ),
        (
            ",n\n0,x\n1,y\n",
            &["column1: integer, n: text", "0|x", "1|y"],
        ),
        (
            "a,b,\n1,2,x\n3,4,\n",
            &["a: integer, b: integer, column3: text", "1|2|x", "3|4|"],
        ),
        (
            "_id;id\n1,5;1.5\n1.234;1,234\n",
            &["_id: decimal, id: decimal", "1.5|1.5", "1234|1234"],
        ),
    ];
    for (text, lines) in others {
        assert_eq!(load_text(text).unwrap(), lines, "{text}");
    }
}

#[test]
fn a_file_without_a_clear_header_names_the_setting() {
    for (text, cause) in [
        (
            "1,Zoë,2024-03-21\n2,Bo,2024-03-22\n",
            "name the columns with `columns`",
        ),
        ("Zoë,21.03.2024\nBo,22.03.2024\n", "`columns`"),
        ("Title\n1,Zoë\n", "`columns`"),
        ("7\n8\n", "`columns`"),
        ("1,Zoë\nid,name\n2,Bo\n", "`skip_lines` to 1"),
        ("a,b,c\nx,y\nz,w\nu,v\n", "`skip_lines`"),
        ("a,b;c\nx,y;z\n", "set `delimiter`"),
        ("a,b\n1,2,3\n", "`delimiter`"),
        (
            "id,,score\nr1,Ann,-\nr2,Bob,3\n",
            "line 1 and line 2 could each be the header",
        ),
        (
            "id,name,Name\n1,a,b\n",
            "columns 2 (`name`) and 3 (`Name`) have the same name",
        ),
        ("\n", "is empty"),
        ("i\0d\0\n\0", "not text"),
    ] {
        assert_says(&load_text(text).unwrap_err(), cause);
    }
    let years = file("land;2023\nx;1,5\n");
    let csv = Csv::open(years.path())
        .skip_lines(1)
        .columns(["land", "2023"]);
    let lines = load(csv.delimiter(b';')).unwrap();
    assert_eq!(lines, ["land: text, 2023: decimal", "x|1.5"]);
}

#[test]
fn a_set_null_is_one_even_if_it_looks_like_a_value() {
    let file = file("n,day,name\n-999,-999,-999\n?,?,?\n1,2024-03-21,NA\n");
    assert_eq!(
        load(Csv::open(file.path()).null("-999").null("?")).unwrap(),
        [
            "n: integer, day: date, name: text",
            "||",
            "||",
            "1|2024-03-21|NA"
        ]
    );
}

#[test]
fn rows_that_are_rejected_whatever_the_types_do_not_count() {
    let good = "1,né\n".repeat(3);
    let bad: &[u8] = b"x\nx,y,z\nx,y,\nid,name\n\"ID\",Name\nx,\"a\"b\nx,\xff\n";
    let lines = load_text([b"id,name\n", good.as_bytes(), bad, good.as_bytes()].concat()).unwrap();
    assert_eq!(lines[0], "id: integer, name: text");
    assert_eq!(lines[4..11], ["rejected"; 7]);
}

#[test]
fn files_give_the_union_of_their_columns() {
    let (_folder, pattern) = folder(&[
        b"Order ID,code,day\n1,\"1,234\",2024-03-21\n",
        &gzip("day;order_id;note;code\n21.03.2024 9:30;1,5;hi;x\n"),
    ]);
    assert_eq!(
        load(Csv::glob(pattern)).unwrap(),
        [
            "Order ID: decimal, code: text, day: date and time, note: text",
            "1|1,234|2024-03-21T00:00:00",
            "1.5|x|2024-03-21T09:30:00|hi",
        ]
    );
}

#[test]
fn a_refused_file_stops_inference_only_if_a_setting_mends_it_or_none_is_left() {
    let cut = gzip("id,cut\nx,y\n");
    let titled = b"Konto;DE12\nDatum;Text;Betrag\n";
    let refused: [&[u8]; 5] = [b"", titled, &cut[..20], b"a,b\n1,2\nb,a\n", b"a,b\n1,\"2\n"];
    let beside = |others: &[&[u8]]| infer(&Csv::glob(&folder(&[others, &[b"id\n1\n"]].concat()).1));
    assert_eq!(describe(&beside(&refused).unwrap()), "id: integer");
    assert_says(
        &infer(&Csv::glob(&folder(&refused).1)).unwrap_err(),
        "0.txt: the file is empty",
    );

    assert_says(
        &beside(&[b"id,name\n1,Zo\xeb\n"]).unwrap_err(),
        "`encoding`",
    );
    assert_says(
        &beside(&[b"id,a\n1,\"16\\\"\"\n"]).unwrap_err(),
        "`backslash_escapes`",
    );
    assert_says(&beside(&[b"1,2\n3,4\n"]).unwrap_err(), "`columns`");
    assert_says(
        &infer(&Csv::glob(&folder(&[]).1)).unwrap_err(),
        "no file matches",
    );
}

#[test]
fn a_watch_infers_nothing_from_what_is_half_written() {
    let watch = |texts: &[&[u8]]| describe(&infer(&Csv::glob(&folder(texts).1).watch()).unwrap());
    assert_eq!(watch(&[]), "");
    assert_eq!(watch(&[b"", b"id,da"]), "");
    assert_eq!(
        watch(&[b"id,day\n1,2024-03-21\n2,2024-"]),
        "id: integer, day: date"
    );
}

#[test]
fn the_last_row_of_a_large_file_counts() {
    let early = format!("1;03/04/2024;1.234;{}\n", "x".repeat(9000)).repeat(1100);
    let file = file(format!("a;b;c;pad\n{early}007;21/03/2024;1.234.567;\n"));
    let columns = infer(&Csv::open(file.path())).unwrap();
    assert_eq!(
        describe(&columns),
        "a: text, b: date, c: integer, pad: text"
    );
}

#[test]
fn the_dialect_is_said_in_phrases() {
    let file = file(gzip(b"Sales\nwho;sum;day\nZo\xeb;7,25;21/03/2024;\n"));
    let csv = Csv::<Row>::open(file.path()).encoding("latin1");
    let phrases = [
        "gzip compression",
        "windows-1252 encoding",
        "delimiter `;`",
        "header on line 2",
        "a delimiter ends each row",
        "decimal comma in `sum`",
        "day first in `day`",
    ];
    assert_eq!(wait(csv.dialect()).unwrap(), phrases);
    let texts = ["who", "sum", "day"].map(|it| Column::new(it, ColumnType::Text));
    assert_eq!(
        wait(csv.schema(Schema::new(texts)).dialect()).unwrap(),
        phrases[..5]
    );
}

#[test]
fn januarys_flights_are_integers_with_gaps() {
    let csv = Csv::open("../examples/flights/data/flights-2013-01.csv.gz");
    let columns = infer(&csv).unwrap();
    let others = columns
        .iter()
        .filter(|it| it.column_type() != ColumnType::Integer);
    assert_eq!(
        (columns.len(), &*describe(&Vec::from_iter(others.cloned()))),
        (
            19,
            "carrier: text, tailnum: text, origin: text, dest: text, time_hour: timestamp"
        )
    );
}

#[test]
fn shared_data_saved_files_are_inferred_and_give_the_clean_rows_or_name_their_fault() {
    let saved = |name| Csv::<Row>::open(format!("../../shared/data/saved-files/{name}"));
    let clean = load(saved("clean.csv")).unwrap();
    assert_eq!(
        clean[0],
        "id: integer, customer: text, amount: decimal, day: date, note: text"
    );
    for name in [
        "decimal-comma.csv",
        "day-first.csv",
        "trailing-delimiter.csv",
        "clean.zip",
    ] {
        assert_eq!(load(saved(name)).unwrap(), clean);
    }
    let schema = Schema::new(infer(&saved("clean.csv")).unwrap());
    for (name, cause) in [
        ("rows-above-header.csv", "line 1 "),
        ("second-header.csv", "line 3 is a second header"),
        ("windows-1252.csv", "`encoding`"),
        (
            "ambiguous-dates.csv",
            "column `day` has `03/04/2024` on line 2",
        ),
        ("backslash-quote.csv", "`backslash_escapes`"),
    ] {
        assert_says(&infer(&saved(name)).unwrap_err(), cause);
        assert_says(
            &outcomes(saved(name).schema(schema.clone())).unwrap_err(),
            cause,
        );
    }
    assert_eq!(
        load(saved("windows-1252.csv").encoding("windows-1252")).unwrap(),
        clean
    );
    let escaped = load(saved("backslash-quote.csv").backslash_escapes(true)).unwrap();
    assert!(escaped[1].ends_with("|pipe 16\""));
}
