//! Trailing delimiters, what is above and below a header, files without one, and escapes.

use braidway::source::Csv;
use serde::Deserialize;

use crate::{
    CLEAN, Order, Pair, assert_refused, assert_says, file, items, order, read, read_with, rows,
};

fn clean() -> Vec<Order> {
    vec![order(1, "Zoë", Some(2.5)), order(2, "Al B", None)]
}

fn pair(left: &str, right: &str) -> Pair {
    let (left, right) = (left.into(), right.into());
    Pair { left, right }
}

#[test]
fn only_the_rows_or_only_the_header_may_end_in_a_delimiter() {
    for text in [
        "order_id,name,price\n1,Zoë,2.5,\n2,Al B,,\n",
        "order_id,name,price,\n1,Zoë,2.5\n2,Al B,\n",
        "order_id;name;price\r\n1;Zoë;2,5; \r\n2;Al B;;",
    ] {
        assert_eq!(items::<Order>(text), clean(), "{text}");
    }
}

#[test]
fn a_stray_or_missing_delimiter_is_not_taken_for_a_trailing_one() {
    for (header, good, bad) in [
        ("left,right", "a,b", "Smith, Jo,"),
        ("left,right", "a,b,", "Jo,"),
        ("left,right", "a,b,", "Smith, Jo,x"),
        ("left,right,", "a,b,", "Jo,"),
        ("left,right,", "a,b", "Smith, Jo,"),
    ] {
        let text = format!("{header}\n{bad}\n{}", format!("{good}\n").repeat(10));
        let rows = rows::<Pair>(text).unwrap();
        assert_says(rows[0].2.as_ref().unwrap_err(), "cells and the row has");
        assert!(rows[1..].iter().all(|row| row.2 == Ok(pair("a", "b"))));
    }
}

#[test]
fn records_above_the_header_are_never_dropped() {
    for above in [
        "7,Bo,1.5",
        "7,Bo,",
        "7,,",
        "x,Bo,1.5",
        "7,Bo,1.5,",
        "7,\"B\no\",\"1,234\"",
    ] {
        let text = format!("Orders,,\n{above}\n{CLEAN}");
        let header = text.lines().count() - 2;
        let cause = format!("line 2 looks like a record, and is above the header on line {header}");
        assert_refused::<Order>(&text, &cause);
        assert_refused::<Order>(&text, &format!("`skip_lines` to {}", header - 1));
        let rows = read_with::<Order>(&text, |csv| csv.skip_lines(header - 1));
        assert_eq!(Result::from_iter(rows.unwrap()), Ok(clean()));
    }
    assert_refused::<Pair>("a,b\nleft,right\n", "line 1 looks like a record");
    assert_eq!(items::<Pair>("Pairs,\nleft,right\na,b\n"), [pair("a", "b")]);
    let titles = format!("Exported,2024-03-21,\n2024,\nKey,Customer,Money\n{CLEAN}");
    assert_eq!(items::<Order>(titles), clean());
    let error = read_with::<Order>(CLEAN, |csv| csv.skip_lines(9));
    assert_says(&error.unwrap_err(), "`skip_lines`");
}

#[test]
fn a_second_header_never_puts_values_in_other_columns() {
    for header in [
        "name,order_id,price",
        "\u{feff}\"Price\", \"NAME\" ,Order ID",
        "x,order_id,name,price",
        "order_id,name,price,x",
        "order_id,price,cost",
        "order_id,price",
    ] {
        let error = rows::<Order>(format!("{CLEAN}{header}\n3,4,5\n")).unwrap_err();
        assert_says(&error, "line 4 is a second header");
    }
    let late = format!("left,right\n{}right,left\nb,a\n", "a,b\n".repeat(2000));
    assert_says(
        &rows::<Pair>(late).unwrap_err(),
        "line 2002 is a second header",
    );

    let rows = rows::<Pair>("left,right\n\"Left\",RIGHT\nright,right\nlift,rat\n").unwrap();
    assert_says(rows[0].2.as_ref().unwrap_err(), "repeats the header");
    assert_eq!(rows[1].2, Ok(pair("right", "right")));
    assert_eq!(rows[2].2, Ok(pair("lift", "rat")));
}

#[test]
fn a_file_without_a_header_is_read_by_the_names_given() {
    let named = |csv: Csv<Order>| csv.columns(["name", "unused", "Order ID", "price"]);
    for text in [
        "Zoë,x,1,2.5\nAl B,,2,\n",
        "Zoë;x,y;1;2,5\nAl B;;2;",
        "sep=:\nZoë:x:1:2.5:\nAl B::2::\n",
    ] {
        assert_refused::<Order>(text, "name the columns with `columns`");
        let file = file(text);
        let rows = read(named(Csv::open(file.path())), true).unwrap();
        assert_eq!(
            Result::from_iter(rows.into_iter().map(|row| row.2)),
            Ok(clean())
        );
    }
    assert_eq!(read_with("", named), Ok(vec![]));
    assert_says(
        &read_with("a,1\n", named).unwrap_err(),
        "`columns` has 4 names",
    );
    let error = read_with::<Order>("1,2\n", |csv| csv.columns(["order_id", "price"]));
    assert_says(&error.unwrap_err(), "`columns` has no `name`");
}

#[test]
fn a_delimiter_is_never_guessed_for_a_file_without_a_header() {
    let named = |csv: Csv<Pair>| csv.columns(["left", "right"]);
    for text in ["Meier;7,25\n", "Meier;7,25\nJo;3,50\nAl;1,5;x\n"] {
        assert_says(&read_with(text, named).unwrap_err(), "set `delimiter`");
        let rows = read_with(text, |csv| named(csv).delimiter(b';')).unwrap();
        assert_eq!(rows[0], Ok(pair("Meier", "7,25")));
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct One {
        id: u8,
    }
    let rows = read_with("1\n2\n", |csv| csv.columns(["id"]));
    assert_eq!(rows, Ok(vec![Ok(One { id: 1 }), Ok(One { id: 2 })]));
}

#[test]
fn backslash_escapes_are_a_setting_that_the_error_names() {
    for (written, text) in [
        (r#""pipe 16\"""#, "pipe 16\""),
        (r#""say \"hi\" now""#, "say \"hi\" now"),
        (r#""a\",b""#, "a\",b"),
        (r"Smith\, Jo", "Smith, Jo"),
    ] {
        let file = format!("left,right\na,{written}\n\"b\",\"C:\\\\new\\t\"\n");
        assert_says(&rows::<Pair>(&file).unwrap_err(), "`backslash_escapes`");
        let rows = read_with(&file, |csv| csv.backslash_escapes(true));
        assert_eq!(
            rows,
            Ok(vec![Ok(pair("a", text)), Ok(pair("b", r"C:\new\t"))])
        );
    }
    let paths = "left,right\n\"C:\\\",D:\\\n";
    assert_eq!(items::<Pair>(paths), [pair(r"C:\", r"D:\")]);
    let rows = read_with::<Pair>(format!("{paths}a\\,b,c\n"), |csv| {
        csv.backslash_escapes(false)
    });
    assert_says(rows.unwrap()[1].as_ref().unwrap_err(), "the row has 3");
}

#[test]
fn escapes_read_as_the_csv_crate_writes_them() {
    let mut random = fastrand::Rng::with_seed(10);
    let mut cell = || -> String {
        let pieces = ["a", "é", " ", "\"", ",", "\n", "\r\n"];
        (0..4).map(|_| random.choice(pieces).unwrap()).collect()
    };
    let pairs = Vec::from_iter((0..200).map(|_| pair(&cell(), &cell())));
    let mut writer = csv::WriterBuilder::new()
        .double_quote(false)
        .quote_style(csv::QuoteStyle::Always)
        .from_writer(b"left,right\n".to_vec());
    for Pair { left, right } in &pairs {
        writer.write_record([left, right]).unwrap();
    }
    let rows = read_with(writer.into_inner().unwrap(), |csv| {
        csv.backslash_escapes(true)
    });
    assert_eq!(Result::from_iter(rows.unwrap()), Ok(pairs));
}

#[test]
fn shared_data_saved_files_give_the_clean_rows_or_name_their_fault() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Sale {
        id: i64,
        customer: String,
        amount: f64,
        day: jiff::civil::Date,
        note: Option<String>,
    }
    let folder = std::path::Path::new("../../shared/data/saved-files");
    let saved = |name| std::fs::read(folder.join(format!("{name}.csv"))).unwrap();
    for name in ["decimal-comma", "day-first", "trailing-delimiter"] {
        assert_eq!(items::<Sale>(saved(name)), items::<Sale>(saved("clean")));
    }
    for (name, cause) in [
        ("rows-above-header", "line 1 looks like a record"),
        ("second-header", "line 3 is a second header"),
        ("ambiguous-dates", "column `day` has `03/04/2024` on line 2"),
        ("backslash-quote", "`backslash_escapes`"),
    ] {
        assert_says(&rows::<Sale>(saved(name)).unwrap_err(), cause);
    }
    let sales = read_with::<Sale>(saved("backslash-quote"), |csv| csv.backslash_escapes(true));
    let note = sales.unwrap().remove(0).unwrap().note;
    assert_eq!(note.as_deref(), Some("pipe 16\""));
}
