//! When a schedule says that something recurs.

use std::iter::successors;

use braidway::periodic::Schedule;
use jiff::Timestamp;
use serde_json::Value;

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn occurrences(schedule: &Schedule, from: &str, count: usize) -> Vec<Timestamp> {
    let all = successors(Some(time(from)), |last| schedule.next(*last));
    all.skip(1).take(count).collect()
}

fn assert_new_york(expression: &str, from: &str, expected: &[&str]) {
    let schedule = Schedule::cron_in(expression, "America/New_York").unwrap();
    let expected = Vec::from_iter(expected.iter().map(|text| time(text)));
    assert_eq!(
        occurrences(&schedule, from, expected.len()),
        expected,
        "{expression}"
    );
}

#[test]
fn a_daily_time_that_the_clocks_skip_occurs_right_after_the_gap() {
    let expected = [
        "2026-03-07T02:30-05",
        "2026-03-08T03:00-04",
        "2026-03-09T02:30-04",
    ];
    assert_new_york("30 2 * * *", "2026-03-07T00:00-05", &expected);
    let expected = ["2026-03-08T03:00-04", "2026-03-08T14:30-04"];
    assert_new_york("30 2,14 * * *", "2026-03-08T00:00-05", &expected);
}

#[test]
fn a_daily_time_that_the_clocks_repeat_occurs_the_first_time_only() {
    let expected = ["2026-11-01T01:30-04", "2026-11-02T01:30-05"];
    assert_new_york("30 1 * * *", "2026-11-01T00:00-04", &expected);
    assert_new_york("30 1 * * *", "2026-11-01T01:10-05", &expected[1..]);
}

#[test]
fn a_frequent_schedule_keeps_its_pace_through_both_changes() {
    let schedule = Schedule::cron_in("*/15 * * * *", "America/New_York").unwrap();
    for from in ["2026-03-08T00:00-05", "2026-11-01T00:00-04"] {
        for pair in occurrences(&schedule, from, 20).windows(2) {
            assert_eq!(pair[1].duration_since(pair[0]).as_secs(), 900, "{pair:?}");
        }
    }
}

#[test]
fn a_schedule_without_a_zone_is_in_utc() {
    let next = Schedule::cron("0 9 * * *")
        .unwrap()
        .next(time("2026-07-01T08:59:59.9Z"));
    assert_eq!(next, Some(time("2026-07-01T09:00Z")));
}

#[test]
fn a_bad_expression_is_refused_with_its_cause() {
    for (expression, cause) in [
        ("0 0 9 * * *", "needs five fields"),
        ("0 9 * * 5-7", "weekdays are from 0"),
        ("0 9 L * *", "`Schedule::custom`"),
        ("0 25 * * *", "is not a cron expression"),
        ("@every day", "such as `90s`"),
        ("TZ=Mars/Olympus 0 9 * * *", "unknown zone \"Mars/Olympus\""),
    ] {
        let error = Schedule::cron(expression).unwrap_err().to_string();
        assert!(
            error.contains(expression) && error.contains(cause),
            "{error}"
        );
    }
}

/// Where we differ from River on purpose: the case, and the occurrence that we add or leave out.
const OVERRULED: [(&str, &str); 4] = [
    ("new_york_skipped_wall_time", "2026-03-08T07:00Z"),
    ("santiago_skipped_midnight", "2026-09-06T04:00Z"),
    ("new_york_repeated_wall_time", "2026-11-01T06:30Z"),
    (
        "santiago_repeated_hour_before_midnight",
        "2026-04-05T03:30Z",
    ),
];

#[test]
#[ignore = "needs ../shared/data; run scripts/test"]
fn shared_data_cron_agrees_with_river_except_on_daylight_saving() {
    let file = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../shared/data/river/maintenance_values.json"
    );
    let vectors: Value = serde_json::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
    let list = |name: &str| vectors[name].as_array().unwrap().iter();
    let mut overruled = 0;
    for case in list("cron_cases").chain(list("cron_named_zone_cases")) {
        let text = |member: &str| case[member].as_str().unwrap();
        // River takes the zone from the time that it starts at.
        let zone = match text("from") {
            from if from.ends_with("-05:00") => "Etc/GMT+5",
            from if from.ends_with("+05:30") => "Asia/Kolkata",
            _ => "UTC",
        };
        let mut expected: Vec<Timestamp> = serde_json::from_value(case["next"].clone()).unwrap();
        if let Some((_, differs)) = OVERRULED.iter().find(|(name, _)| *name == text("name")) {
            match expected.binary_search(&time(differs)) {
                Ok(repeated) => drop(expected.remove(repeated)),
                Err(skipped) => expected.insert(skipped, time(differs)),
            }
            overruled += 1;
        }
        let schedule = Schedule::cron_in(text("expression"), zone).unwrap();
        let found = occurrences(&schedule, text("from"), expected.len().max(1));
        assert_eq!(found, expected, "{}", text("name"));
    }
    assert_eq!(overruled, OVERRULED.len());
    for expression in list("cron_invalid") {
        assert!(
            Schedule::cron(expression.as_str().unwrap()).is_err(),
            "{expression}"
        );
    }
}
