//! The keys that River computes, from its own test vectors.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::*;
use crate::json::encode;

#[derive(Deserialize)]
struct Case {
    name: String,
    kind: String,
    queue: String,
    args: Box<RawValue>,
    now: Timestamp,
    scheduled_at: Option<Timestamp>,
    options: Options,
    selected_unique_components: Option<Vec<Vec<String>>>,
    expected_sha256: Option<String>,
    expected_state_mask: u8,
}

#[derive(Deserialize)]
struct Options {
    by_args: bool,
    by_period_nanos: u64,
    by_queue: bool,
    by_state: Option<Vec<String>>,
    exclude_kind: bool,
}

fn cases() -> Vec<Case> {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../shared/data/river/unique_keys.json"
    );
    let groups: BTreeMap<String, Vec<Case>> =
        serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    groups.into_values().flatten().collect()
}

impl Case {
    fn assert_holds_for(&self, args: &impl Serialize) {
        let options = &self.options;
        let state = |label: &String| JobState::ALL.into_iter().find(|s| s.as_str() == label);
        let states = |labels: &Vec<_>| labels.iter().map(|label| state(label).unwrap()).collect();
        let unique = Unique {
            by_args: options.by_args,
            paths: Vec::new(),
            period: Some(Duration::from_nanos(options.by_period_nanos)).filter(|p| !p.is_zero()),
            by_queue: options.by_queue,
            states: options.by_state.as_ref().map(states),
            exclude_kind: options.exclude_kind,
        };
        let paths = self.selected_unique_components.iter().flatten();
        let unique = paths.fold(unique, Unique::by_path);
        let mut job = NewJob::new(&self.kind, &self.queue, encode(args).unwrap());
        job.due = self.scheduled_at.map_or(Due::Now, Due::At);

        unique.check().unwrap();
        let applied = unique.apply(&mut job, self.now);

        let hex = |key: Vec<u8>| key.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(
            job.unique_key.map(hex),
            self.expected_sha256,
            "{}",
            self.name
        );
        assert_eq!(applied.is_ok(), self.expected_sha256.is_some());
        assert_eq!(unique.states().bits(), self.expected_state_mask);
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_unique_keys_are_rivers() {
    let cases = cases();
    assert!(cases.len() >= 24);
    for case in cases {
        case.assert_holds_for(&case.args);
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn shared_data_typed_arguments_hash_as_in_go() {
    #[derive(Serialize, Deserialize)]
    struct Collections {
        pointer: Option<u8>,
        objects: Vec<Object>,
        missing: (),
        matrix: Vec<Vec<u8>>,
        labels: HashMap<String, String>,
        empty: Vec<u8>,
    }

    #[derive(Serialize, Deserialize)]
    struct Object {
        zulu: char,
        alpha: Option<u8>,
    }

    #[derive(Serialize)]
    #[serde(untagged)]
    enum Float {
        Single(f32),
        Double(f64),
    }

    let cases = cases();
    let case = |name: &str| cases.iter().find(|case| case.name == name).unwrap();
    for case in ["typed_collections_and_nulls", "typed_integer_like_map_keys"].map(case) {
        case.assert_holds_for(&serde_json::from_str::<Collections>(case.args.get()).unwrap());
    }

    let times = case("typed_time_values");
    let parsed: HashMap<&str, Timestamp> = serde_json::from_str(times.args.get()).unwrap();
    times.assert_holds_for(&parsed);

    let floats = case("typed_float_formatting");
    let texts: HashMap<&str, &RawValue> = serde_json::from_str(floats.args.get()).unwrap();
    let parsed = texts.into_iter().map(|(name, text)| {
        let float = if name.starts_with("single") {
            Float::Single(text.get().parse().unwrap())
        } else {
            Float::Double(text.get().parse().unwrap())
        };
        (name, float)
    });
    floats.assert_holds_for(&parsed.collect::<HashMap<_, _>>());
}

#[test]
fn periods_are_counted_from_the_year_one() {
    // That began on a Monday, and 1970 on a Thursday.
    let friday = "2026-01-02T03:04:05Z".parse().unwrap();
    let week = Duration::from_secs(7 * 24 * 3600);
    assert_eq!(
        period_start(Due::Now, friday, week).to_string(),
        "2025-12-29T00:00:00Z"
    );
    assert_eq!(
        period_start(Due::After(week), friday, week).to_string(),
        "2026-01-05T00:00:00Z"
    );
}
