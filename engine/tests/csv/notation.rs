//! Numbers and dates as they are written in different places.

use std::fmt::Display;

use braidway::source::Csv;
use jiff::civil::{Date, DateTime, date};
use serde::Deserialize;

use crate::{Item, assert_says, items, read_with};

#[derive(Debug, Deserialize)]
struct Cell<T> {
    value: T,
}

fn file(delimiter: char, cells: &[&str]) -> String {
    let rows = cells.iter().map(|cell| format!("0{delimiter}\"{cell}\"\n"));
    format!("id{delimiter}value\n{}", String::from_iter(rows))
}

/// Each value as it prints, or `rejected`.
fn column_with<T: Item + Display>(
    delimiter: char,
    cells: &[&str],
    set: fn(Csv<Cell<T>>) -> Csv<Cell<T>>,
) -> Result<Vec<String>, String> {
    let show = |row: Result<Cell<T>, _>| row.map_or("rejected".into(), |it| it.value.to_string());
    let rows = read_with(file(delimiter, cells), set)?;
    Ok(rows.into_iter().map(show).collect())
}

fn column<T: Item + Display>(delimiter: char, cells: &[&str]) -> Result<Vec<String>, String> {
    column_with::<T>(delimiter, cells, |csv| csv)
}

fn value<T: Item>(cell: &str) -> T {
    items::<Cell<T>>(file(',', &[cell])).remove(0).value
}

#[test]
fn a_number_with_two_readings_takes_the_one_that_its_column_proves() {
    let cases: [(_, &[_], &[_]); 9] = [
        (';', &["1.234", "1,234", "7,25"], &["1234", "1.234", "7.25"]),
        (';', &["1.234", "1,234", "7.25"], &["1.234", "1234", "7.25"]),
        (';', &["-1.234", "1.234.567"], &["-1234", "1234567"]),
        (
            ';',
            &["1,234", "0,125", "1,5E-3"],
            &["1.234", "0.125", "0.0015"],
        ),
        (
            ';',
            &["1\u{a0}234,5", "1 000", "1’000", "inf"],
            &["1234.5", "1000", "1000", "inf"],
        ),
        (',', &["1,234", "1,234,567.5"], &["1234", "1234567.5"]),
        (',', &["1,234", "1.234,5"], &["1.234", "1234.5"]),
        (
            ';',
            &["7,25", "1,23,4", "12.34,5"],
            &["7.25", "rejected", "rejected"],
        ),
        // A point marks decimals where nothing proves otherwise.
        (';', &["1.234", "12"], &["1.234", "12"]),
    ];
    for (delimiter, cells, values) in cases {
        assert_eq!(
            column::<f64>(delimiter, cells).unwrap(),
            values,
            "{cells:?}"
        );
    }
    let integers = column::<i32>(';', &["1.000", "2.000.000", "7,00", "7,5"]);
    assert_eq!(integers.unwrap(), ["1000", "2000000", "7", "rejected"]);
    let money = column::<rust_decimal::Decimal>(';', &["1.234", "12.345.678.901.234.567,80"]);
    assert_eq!(money.unwrap(), ["1234", "12345678901234567.80"]);
}

#[test]
fn a_number_that_stays_in_doubt_refuses_its_file_until_a_setting_decides() {
    let cases: [(_, &[_], _); 5] = [
        (
            ';',
            &["12", "1,234"],
            "`1,234` on line 3, which can be read",
        ),
        (',', &["1,234", "1.234"], "no value that proves which"),
        (
            ';',
            &["7,25", "1.234", "2.5"],
            "`2.5` on line 4 and `7,25` on line 2",
        ),
        (',', &["2.5", "1,234", "7,25"], "both are in use"),
        (
            ',',
            &["1.234", "1.234,5"],
            "to judge by `1.234,5` on line 3",
        ),
    ];
    for (delimiter, cells, cause) in cases {
        let error = column::<f64>(delimiter, cells).unwrap_err();
        for words in [
            "column `value`",
            cause,
            "set `decimal_point` or `decimal_comma`",
        ] {
            assert_says(&error, words);
        }
    }
    assert_says(&column::<i32>(';', &["1.000"]).unwrap_err(), "two ways");

    #[derive(Debug, Deserialize)]
    struct Two {
        _a: f64,
        _b: f64,
    }
    let error = read_with::<Two>("a;b\n7,25;1.234\n", |csv| csv).unwrap_err();
    assert_says(&error, "column `b` has `1.234` on line 2");

    let cells = ["1,234", "1.234", "7,25", "2.5"];
    let values = column_with::<f64>(',', &cells, Csv::decimal_comma);
    assert_eq!(values.unwrap(), ["1.234", "1234", "7.25", "rejected"]);
    let values = column_with::<f64>(';', &cells, Csv::decimal_point);
    assert_eq!(values.unwrap(), ["1234", "1.234", "rejected", "2.5"]);
}

#[test]
fn a_value_after_many_plain_rows_still_counts() {
    let after = |plain, last: &[&'static str]| [&[plain; 1100][..], last].concat();
    let values = column::<i32>(';', &after("7", &["1.234", "1.234.567"]));
    assert_eq!(values.unwrap()[1100], "1234");
    let error = column::<f64>(',', &after("2.5", &["1,234", "7,25"]));
    assert_says(&error.unwrap_err(), "both are in use");
    let days = column::<Date>(',', &after("01/01/2024", &["02/01/2024", "13/01/2024"]));
    assert_eq!(days.unwrap()[1100], "2024-01-02");
    let error = column::<Date>(',', &after("21/03/2024", &["03/04/2024", "03/21/2024"]));
    assert_says(&error.unwrap_err(), "both are in use");
}

#[test]
fn dates_read_as_jiff_prints_them_in_any_common_format() {
    let times = Vec::from_iter(
        (0..40).map(|n: i8| date(1990 + i16::from(n), n % 12 + 1, n % 28 + 1).at(n % 24, n, 0, 0)),
    );
    let days = [
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%-d %b %Y",
        "%d-%b-%Y",
        "%B %-d, %Y",
        "%-m/%-d/%Y",
        "%d/%m/%Y",
        "%F",
    ];
    let clocks = ["", " %-H:%M", " %T", "T%T.000", ", %-I:%M:%S %p"];
    for (day, clock) in days
        .into_iter()
        .flat_map(|day| clocks.map(|clock| (day, clock)))
    {
        #[derive(Debug, Deserialize)]
        struct Both {
            day: Date,
            time: Option<DateTime>,
        }
        let format = format!("\"{day}\",\"{day}{clock}\"\n");
        let rows = String::from_iter(times.iter().map(|it| it.strftime(&format).to_string()));
        let read = items::<Both>(format!("day,time\n{rows}"));
        assert_eq!(read.len(), times.len());
        for (row, &time) in read.into_iter().zip(&times) {
            let time = if clock.is_empty() {
                time.date().into()
            } else {
                time
            };
            assert_eq!((row.day, row.time), (time.date(), Some(time)), "{format}");
        }
    }
}

#[test]
fn the_types_of_each_date_library_are_read_and_text_is_left_alone() {
    let (day, time, instant) = ("21.03.2024", "3/21/2024 9:30 PM", "21 Mar 2024 22:30 +0100");
    let seconds = 1_711_056_600;
    assert_eq!(value::<jiff::Timestamp>(instant).as_second(), seconds);
    assert_eq!(
        value::<jiff::Timestamp>("2024/03/21 21:30 UTC").as_second(),
        seconds
    );
    assert_eq!(
        value::<chrono::NaiveDate>("21/03/2024 00:00").to_string(),
        "2024-03-21"
    );
    for time in [time, "2024-03-21 21:30:00"] {
        assert_eq!(
            value::<chrono::NaiveDateTime>(time).and_utc().timestamp(),
            seconds
        );
        assert_eq!(
            value::<time::PrimitiveDateTime>(time)
                .assume_utc()
                .unix_timestamp(),
            seconds
        );
    }
    assert_eq!(
        value::<chrono::DateTime<chrono::Utc>>(instant).timestamp(),
        seconds
    );
    assert_eq!(value::<time::Date>(day).to_string(), "2024-03-21");
    assert_eq!(
        value::<time::OffsetDateTime>(instant).unix_timestamp(),
        seconds
    );

    #[derive(Debug, Deserialize)]
    struct Wrapped(Option<Date>);
    assert_eq!(value::<Wrapped>(day).0, Some(date(2024, 3, 21)));
    #[derive(Debug, Deserialize)]
    #[serde(try_from = "String")]
    struct Own(Date);
    impl TryFrom<String> for Own {
        type Error = jiff::Error;
        fn try_from(text: String) -> Result<Self, jiff::Error> {
            Date::strptime("%m/%d/%Y", text).map(Self)
        }
    }
    assert_eq!(value::<Own>("03/04/2024").0, date(2024, 3, 4));
    let texts = ["03/04/2024", "21.03.2024", "1,234"];
    assert_eq!(column::<String>(';', &texts).unwrap(), texts);
}

#[test]
fn the_order_of_day_and_month_is_never_guessed() {
    for cells in [
        ["03/04/2024", "05/05/2024"],
        ["03.04.2024", "31/31/2024"],
        ["3-4-2024", "2024-03-21"],
    ] {
        let error = column::<Date>(',', &cells).unwrap_err();
        assert_says(
            &error,
            &format!("column `value` has `{}` on line 2", cells[0]),
        );
        assert_says(&error, "set `day_first` or `month_first`");
    }
    let cells = [
        "03/04/2024",
        "21/03/2024",
        "03/21/2024",
        "30/02/2024",
        "21/03/24",
    ];
    let days = column_with::<Date>(',', &cells, Csv::day_first).unwrap();
    assert_eq!(
        days,
        [
            "2024-04-03",
            "2024-03-21",
            "rejected",
            "rejected",
            "rejected"
        ]
    );
    let days = column_with::<Date>(',', &cells[..3], Csv::month_first).unwrap();
    assert_eq!(days, ["2024-03-04", "rejected", "2024-03-21"]);
}

#[test]
fn decimal_commas_are_strays_only_as_a_small_minority() {
    let commas = ["7,25"; 20];
    let cases: [(_, &[_]); 4] = [
        (',', &["1.234"]),
        (';', &["0.5", "1.234"]),
        (';', &["0.5"]),
        (';', &["0.5"; 199]),
    ];
    for (delimiter, points) in cases {
        let error = column::<f64>(delimiter, &[points, &commas].concat()).unwrap_err();
        assert_says(&error, "`7,25` on line");
        assert_says(&error, "set `decimal_point` or `decimal_comma`");
    }
    for (delimiter, point) in [(',', "1.234"), (';', "0.5")] {
        let values = column::<f64>(delimiter, &[&commas[..], &[point; 200]].concat());
        assert_eq!(
            values.unwrap(),
            [&["rejected"; 20][..], &[point; 200]].concat()
        );
    }
    assert_eq!(
        column::<f64>(',', &["2.5", "1,234.5"]).unwrap(),
        ["2.5", "1234.5"]
    );
}

#[test]
fn dates_in_another_form_count_after_many_iso_dates() {
    let after = |last: &[&'static str]| [&["2024-03-21"; 1100][..], last].concat();
    for late in [["03/04/2024", "21/03/2024"], ["3-4-2024", " 21. 3. 2024"]] {
        let days = column::<Date>(',', &after(&late)).unwrap();
        assert_eq!(days[1100..], ["2024-04-03", "2024-03-21"]);
    }
    let error = column::<Date>(',', &after(&["03/04/2024"])).unwrap_err();
    assert_says(&error, "`03/04/2024` on line 1102");
}

#[test]
fn a_column_with_no_readable_date_refuses_its_file() {
    let short = ["", "?", "21/03/24", "22-Mar-24"];
    for set in [|csv| csv, Csv::day_first] {
        let error = column_with::<Date>(',', &short, set).unwrap_err();
        assert_says(
            &error,
            "column `value` can be read, such as `21/03/24` on line 4",
        );
        assert_says(&error, "save the years with four");
    }
    let local = ["2024-03-21T09:30:00", "21.03.2024 9:30"];
    for outcome in [
        column::<jiff::Timestamp>(',', &local),
        column::<chrono::DateTime<chrono::Utc>>(',', &local),
        column::<time::OffsetDateTime>(',', &local),
    ] {
        assert_says(&outcome.unwrap_err(), "no offset from UTC");
    }
    assert_says(
        &column::<Date>(',', &["soon"; 10]).unwrap_err(),
        "no date in a known form",
    );

    let sparse = read_with::<Cell<Option<Date>>>(file(',', &["soon", ""]), |csv| csv).unwrap();
    assert!(sparse[0].is_err() && sparse[1].is_ok());
    let days = column::<Date>(',', &["21/03/24", "20240321"]);
    assert_eq!(days.unwrap(), ["rejected", "2024-03-21"]);
}

#[test]
fn a_late_proof_is_seen_in_any_column_of_unquoted_rows() {
    for (header, row) in [
        ("value,a,b,c", "#,1,2,3"),
        ("a,b,value,c", "1,2,#,3"),
        ("a,b,value,c", "1,2,#,"),
        ("a,b,c,value", "1,2,3,#"),
        ("a,b,c,value", "1,2,3,#,"),
        ("a,b,c,value,", "1,2,3,#"),
    ] {
        let days = [&["2024-03-21"; 1100][..], &["03/04/2024", "21/03/2024"]].concat();
        let rows = String::from_iter(days.iter().map(|day| row.replace('#', day) + "\r\n"));
        let read = items::<Cell<Date>>(format!("{header}\r\n{rows}"));
        assert_eq!(read[1100].value, date(2024, 4, 3), "{header} {row}");
    }
}

#[test]
fn dates_in_an_unknown_form_that_starts_with_a_year_refuse_their_file() {
    let error = column::<Date>(',', &["2024-05-03", "2024-21-03", "2024-22-03"]).unwrap_err();
    assert_says(
        &error,
        "`2024-21-03` on line 3: its day seems to be before its month",
    );
    for outcome in [
        column::<chrono::NaiveDateTime>(',', &["20240321 0930"; 10]),
        column::<Date>(',', &["2024 week 12"; 10]),
    ] {
        assert_says(&outcome.unwrap_err(), "no date in a known form");
    }
    let slips = column::<Date>(',', &["2024-21-03", "2024-22-03", "2024-03-21"]);
    assert_eq!(slips.unwrap(), ["rejected", "rejected", "2024-03-21"]);
    assert_eq!(
        column::<Date>(',', &["20240321"; 10]).unwrap(),
        ["2024-03-21"; 10]
    );
}
