//! River's own test vectors for what an attempt stores.

use std::time::Duration;

use braidway::{Engine, Job, JobError};
use braidway_testbed::{TestDatabase, run};
use serde_json::{Value, json};

use crate::script::*;

/// Runs `test` on both databases, with one group of vectors and a job to apply them to.
fn with_vectors(file: &str, group: &str, test: impl AsyncFn(&TestDatabase, &Engine, &Value)) {
    let path = format!(
        "{}/../../shared/data/river/{file}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    let vectors: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let work = async |job: Job<Script>| match &*job.args.part {
        "snooze" => Err(JobError::snooze(Duration::ZERO)),
        error => Err(error.into()),
    };
    run(async {
        for database in [TestDatabase::sqlite().await, TestDatabase::postgres().await] {
            let engine = open(&database, Engine::builder(), work).await;
            test(&database, &engine, &vectors[group]).await;
        }
    });
}

#[test]
#[ignore = "needs ../shared/data and PostgreSQL; run scripts/test"]
fn shared_data_retry_delays_keep_to_their_bounds() {
    with_vectors(
        "protocol_values",
        "retry_cases",
        async |database, engine, cases| {
            for case in cases.as_array().unwrap() {
                let number = |name: &str| case[name].as_u64().unwrap();
                let id = insert(engine, "fails").await;
                let earlier = vec![json!({"error": "earlier"}); number("error_count") as usize - 1];
                set_json(database, "errors", &earlier.into()).await;

                let job = replay(engine, id).await;

                // The delay began between the attempt's start and now. SQLite rounds to milliseconds.
                let rounding = Duration::from_millis(2);
                let left = job.scheduled_at.duration_since(jiff::Timestamp::now());
                let left = Duration::try_from(left).unwrap_or_default();
                assert!(
                    wait(&job) + rounding >= Duration::from_nanos(number("min_delay_ns")),
                    "{case}"
                );
                assert!(
                    left <= Duration::from_nanos(number("max_delay_ns")) + rounding,
                    "{case}"
                );
            }
        },
    );
}

#[test]
#[ignore = "needs ../shared/data and PostgreSQL; run scripts/test"]
fn shared_data_snoozes_are_counted_alike() {
    with_vectors(
        "maintenance_values",
        "snooze_counters",
        async |database, engine, cases| {
            let id = insert(engine, "snooze").await;
            for case in cases.as_array().unwrap() {
                set_json(database, "metadata", &case["metadata"]).await;
                let snoozes = &metadata(&replay(engine, id).await)["snoozes"];
                assert_eq!(snoozes, &case["expected_snoozes"], "{case}");
            }
        },
    );
}

#[test]
#[ignore = "needs ../shared/data and PostgreSQL; run scripts/test"]
fn shared_data_an_attempt_error_is_read_and_written_alike() {
    with_vectors(
        "protocol_values",
        "attempt_error",
        async |database, engine, entry| {
            let id = insert(engine, entry["error"].as_str().unwrap()).await;
            set_json(database, "errors", &json!([entry])).await;

            let job = replay(engine, id).await;

            assert_eq!(&serde_json::to_value(&job.errors[0]).unwrap(), entry);
            let second = if database.is_postgres() {
                "errors[2]"
            } else {
                "errors -> 1"
            };
            let stored = database
                .sql(&format!("SELECT {second} FROM river_job"))
                .await;
            assert_eq!(
                serde_json::from_str::<Value>(&stored[0]).unwrap(),
                json!({"at": job.attempted_at, "attempt": 1, "error": entry["error"], "trace": ""})
            );
        },
    );
}
