//! Whatever is inferred of random files, loading them under it rejects, widens and changes nothing.

use braidway::source::{ColumnType, Csv, Row, Schema, Tabular, Value};
use fastrand::Rng;
use jiff::civil::{Date, DateTime, date};
use jiff::tz::TimeZone;
use rust_decimal::Decimal;

use crate::inference::{folder, infer, outcomes};

/// What the writer of a cell meant by it.
#[derive(Clone, Copy, Debug)]
enum Meant {
    Nothing,
    Number(Decimal),
    Truth(bool),
    Civil(DateTime),
    Utc(DateTime),
    /// Only the text itself will do.
    Text,
}

const SORTS: u8 = 9;

/// `is_german` says how its column writes numbers and dates.
fn cell(rng: &mut Rng, sort: u8, is_german: bool) -> (String, Meant) {
    let day: Date = date(rng.i16(1990..2030), rng.i8(1..=12), rng.i8(1..=28));
    let time = day.at(rng.i8(0..24), rng.i8(0..60), rng.i8(0..60), 0);
    let local = if is_german { "%d.%m.%Y" } else { "%-m/%-d/%Y" };
    let size = 10_i64.pow(rng.u32(1..19));
    match sort {
        0..=2 => {
            let scale = if sort == 1 { rng.u32(0..5) } else { 0 };
            let number = Decimal::new(rng.i64(-size..size), scale);
            let [mark, group] = if is_german { [',', '.'] } else { ['.', ','] };
            let mut text = number.to_string().replace('.', &mark.to_string());
            let (mut at, first) = (text.find(mark).unwrap_or(text.len()), text.starts_with('-'));
            while sort == 2 && at > 3 + usize::from(first) {
                at -= 3;
                text.insert(at, group);
            }
            (text, Meant::Number(number))
        }
        3 => (day.to_string(), Meant::Civil(day.into())),
        4 => (day.strftime(local).to_string(), Meant::Civil(day.into())),
        5 => (
            time.strftime(&format!("{local} %T")).to_string(),
            Meant::Civil(time),
        ),
        6 => (format!("{time}Z"), Meant::Utc(time)),
        7 => [("true", true), ("FALSE", false)].map(|(a, b)| (a.into(), Meant::Truth(b)))
            [rng.usize(..2)]
        .clone(),
        _ => {
            let odd = [
                "00123",
                "+49 30 123",
                "+5",
                "1E5",
                "12 34",
                "-007",
                "0x1F",
                "1_000",
                "12%",
                "5.",
                "yes",
                "2024-02-30",
                "21/03/24",
                "2024-03-21T23:59:60",
                "1.2.3",
                "a,b",
                "say \"hi\"",
                " x ",
            ];
            (rng.choice(odd).unwrap().into(), Meant::Text)
        }
    }
}

/// A file, and the cells of its rows. Its columns mostly have their sorts.
fn random_file(rng: &mut Rng, sorts: &[u8]) -> (String, Vec<Vec<(String, Meant)>>) {
    let delimiter = rng.choice([",", ";", "\t"]).unwrap();
    let (is_german, count) = (rng.bool(), rng.usize(1..25));
    let row = |rng: &mut Rng| {
        let mut cells = vec![("1".to_owned(), Meant::Number(Decimal::ONE))];
        cells.extend(sorts.iter().map(|&sort| match rng.u8(..60) {
            0 => {
                let other = rng.u8(..SORTS);
                cell(rng, other, is_german)
            }
            1..6 => (
                rng.choice(["", "NA", "\\N"]).unwrap().into(),
                Meant::Nothing,
            ),
            _ => cell(rng, sort, is_german),
        }));
        cells
    };
    let mut rows = Vec::from_iter((0..count).map(|_| row(rng)));
    // A listing looks less closely at what follows the first thousand rows.
    if rng.u8(..12) == 0 {
        let mut quiet = vec![(String::new(), Meant::Nothing); sorts.len() + 1];
        quiet[0] = rows[0][0].clone();
        rows.splice(..0, vec![quiet; 1001]);
    }
    let names = (0..=sorts.len()).map(|it| format!("c{it}"));
    let mut text = Vec::from_iter(names).join(delimiter) + "\n";
    for row in &rows {
        let write =
            |(cell, _): &(String, _)| match cell.contains([',', '"']) || cell.starts_with(' ') {
                true => format!("\"{}\"", cell.replace('"', "\"\"")),
                false => cell.clone(),
            };
        text += &(Vec::from_iter(row.iter().map(write)).join(delimiter) + "\n");
    }
    (text, rows)
}

fn is_unchanged(value: &Value, column_type: ColumnType, (text, meant): &(String, Meant)) -> bool {
    match (value, *meant) {
        (Value::Null, Meant::Nothing) => text.is_empty() || column_type != ColumnType::Text,
        (Value::Text(own), _) => own == text && column_type == ColumnType::Text,
        (Value::Integer(own), Meant::Number(number)) => Decimal::from(*own) == number,
        // With nothing to prove otherwise, the point of `1.234` marks decimals.
        (Value::Decimal(own), Meant::Number(number)) => *own == number.to_string() || own == text,
        (Value::Bool(own), Meant::Truth(truth)) => *own == truth,
        (Value::Date(own), Meant::Civil(time)) => DateTime::from(*own) == time,
        (Value::DateTime(own), Meant::Civil(time)) => *own == time,
        (Value::Timestamp(own), Meant::Utc(time)) => TimeZone::UTC.to_datetime(*own) == time,
        _ => false,
    }
}

#[test]
fn what_is_inferred_loads_every_value_unchanged() {
    let (seeds, mut loaded, mut typed) = (40, 0, 0);
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let sorts = Vec::from_iter((0..5).map(|_| rng.u8(..SORTS)));
        let files = Vec::from_iter((0..rng.usize(1..3)).map(|_| random_file(rng, &sorts)));
        let (_folder, pattern) = folder(&Vec::from_iter(files.iter().map(|it| it.0.as_bytes())));
        let csv = Csv::<Row>::glob(pattern);
        let columns = match infer(&csv) {
            Ok(columns) => columns,
            Err(error) => {
                assert!(
                    error.contains("`day_first`") || error.contains("`decimal_comma`"),
                    "{error}"
                );
                continue;
            }
        };
        let schema = Schema::new(columns.clone());
        let schema = if seed % 4 == 0 {
            schema
        } else {
            schema.guessed()
        };
        let rows = outcomes(csv.schema(schema)).unwrap_or_else(|it| panic!("seed {seed}: {it}"));

        let written = Vec::from_iter(files.iter().flat_map(|(_, rows)| rows));
        assert_eq!(rows.len(), written.len());
        for (row, cells) in rows.into_iter().zip(written) {
            let row = row.unwrap_or_else(|reason| panic!("seed {seed}: {reason}"));
            assert_eq!(row.values().len(), cells.len());
            for ((value, column), cell) in row.values().iter().zip(&columns).zip(cells) {
                let column_type = column.column_type();
                assert!(
                    column_type.holds(value) && is_unchanged(value, column_type, cell),
                    "seed {seed}: {cell:?} is {value:?} in a column of {column_type}"
                );
            }
        }
        loaded += 1;
        typed += columns[1..]
            .iter()
            .filter(|it| it.column_type() != ColumnType::Text)
            .count() as u64;
    }
    assert!(loaded > seeds / 2 && typed > 2 * loaded, "{loaded} {typed}");
}
