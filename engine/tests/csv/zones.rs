//! Times that have no offset, where a timestamp is wanted.

use braidway::source::{Column, ColumnType, Csv, JsonLines, Row, Schema, Tabular};
use serde::Deserialize;

use crate::inference::outcomes;
use crate::{Item, assert_says, file};

/// Each time in Paris, and its instant or some words of its reject.
const TIMES: [(&str, &str); 6] = [
    ("2024-01-21 09:30:00", "2024-01-21T08:30:00Z"),
    ("21.07.2024 9:30", "2024-07-21T07:30:00Z"),
    ("2024-07-21", "2024-07-20T22:00:00Z"),
    ("2024-07-21T09:30:00-04:00", "2024-07-21T13:30:00Z"),
    ("2024-03-31 02:30:00", "skips that time"),
    ("2024-10-27 02:30:00", "has that time twice"),
];

#[derive(Debug, Deserialize)]
struct Event<T> {
    at: T,
}

fn csv() -> String {
    format!("at\n{}\n", TIMES.map(|it| it.0).join("\n"))
}

fn check<T>(rows: Result<Vec<Result<T, String>>, String>, show: impl Fn(T) -> String) {
    let rows = rows.unwrap();
    assert_eq!(rows.len(), TIMES.len());
    for (row, (_, expected)) in rows.into_iter().zip(TIMES) {
        assert_says(&row.map_or_else(|reason| reason, &show), expected);
    }
}

#[test]
fn a_zone_places_the_times_of_untyped_rows() {
    let json = String::from_iter(TIMES.map(|it| format!("{{\"at\":\"{}\"}}\n", it.0)));
    let (csv, json) = (file(csv()), file(json));
    let strict = Schema::new([Column::new("at", ColumnType::Timestamp)]);
    let show = |row: Row| row.values()[0].to_string();
    for schema in [strict.clone().guessed(), strict] {
        let csv = |zone| Csv::open(csv.path()).time_zone(zone).schema(schema.clone());
        let json = |zone| {
            JsonLines::open(json.path())
                .time_zone(zone)
                .schema(schema.clone())
        };
        check(outcomes(csv("Europe/Paris")), show);
        check(outcomes(json("Europe/Paris")), show);
        for outcome in [outcomes(csv("Paris")), outcomes(json("Paris"))] {
            assert_says(&outcome.unwrap_err(), "\"Paris\" is no known time zone");
        }
    }
}

#[test]
fn a_zone_places_the_timestamps_of_each_date_library() {
    fn check_with<T>(seconds: fn(T) -> i64)
    where
        Event<T>: Item,
    {
        let file = file(csv());
        let rows = outcomes(Csv::<Event<T>>::open(file.path()).time_zone("Europe/Paris"));
        check(rows, |it| {
            jiff::Timestamp::from_second(seconds(it.at))
                .unwrap()
                .to_string()
        });
    }
    check_with(jiff::Timestamp::as_second);
    check_with(|it: chrono::DateTime<chrono::Utc>| it.timestamp());
    check_with(time::OffsetDateTime::unix_timestamp);
}
