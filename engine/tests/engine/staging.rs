//! The output, metadata and errors that an attempt leaves, and their limits.

use braidway::{Engine, Error, Job, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde_json::{Value, json};

use crate::script::*;

on_both_databases!(
    staged_keys_are_replaced_whole_and_keep_nulls,
    text_that_cannot_be_stored_holds_up_no_other_job,
    a_huge_value_fails_only_its_own_attempt,
);

async fn staged_keys_are_replaced_whole_and_keep_nulls(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        job.set_metadata("nested", &json!({"new": null}))?;
        job.set_metadata("nulled", &())?;
        job.set_metadata("a.\"b\"", "é")?;
        job.set_output("first")?;
        job.set_output(&[u64::MAX])?;
        Err("stored with a failure too".into())
    };
    let engine = open(database, Engine::builder(), work).await;
    let kept = json!({"null": null, "big": u64::MAX, "text": "{}", "yes": true});
    let before = json!({"nested": {"old": 1}, "nulled": 1, "a.\"b\"": 1, "kept": kept, "no": null});
    let id = insert(&engine, "").await;
    let mut after = json!({
        "nested": {"new": null}, "nulled": null, "a.\"b\"": "é", "output": [u64::MAX],
    });

    set_json(database, "metadata", &json!({})).await;
    assert_eq!(metadata(&replay(&engine, id).await), after);

    set_json(database, "metadata", &before).await;
    (after["kept"], after["no"]) = (kept, Value::Null);
    assert_eq!(metadata(&replay(&engine, id).await), after);
    let keys = if database.is_postgres() {
        "jsonb_each"
    } else {
        "json_each"
    };
    let count = format!("SELECT count(*) FROM river_job, {keys}(metadata)");
    assert_eq!(database.sql(&count).await, ["6"]);
}

/// Works `parts` among enough others to make a hundred, and returns the first error of each.
async fn among_a_hundred(engine: &Engine, parts: &[&str]) -> Vec<String> {
    let jobs = parts.iter().copied().chain(std::iter::repeat("")).take(100);
    let once = braidway::InsertOptions::new().max_attempts(1);
    engine
        .insert_many(jobs.map(script))
        .options(once)
        .await
        .unwrap();
    let mut events = engine.subscribe();
    let running = engine.start().await.unwrap();
    let mut jobs = Vec::new();
    while jobs.len() < 100 {
        jobs.push(events.recv().await.unwrap().job);
    }
    running.stop().await.unwrap();

    jobs.sort_by_key(|job| job.id);
    let (bad, good) = jobs.split_at(parts.len());
    assert!(good.iter().all(|job| job.state == JobState::Completed));
    assert!(bad.iter().all(|job| metadata(job) == json!({})));
    bad.iter().map(|job| job.errors[0].error.clone()).collect()
}

async fn text_that_cannot_be_stored_holds_up_no_other_job(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        match &*job.args.part {
            "error" => return Err("a\0b".into()),
            "panic" => panic!("a\0b"),
            "long" => return Err("é".repeat(5_000_000).into()),
            "output" => job.set_output("a\0b")?,
            "member" => job.set_metadata("key", &json!([{"a\0b": 1}]))?,
            "key" => job.set_metadata("a\0b", &1)?,
            "nan" => job.set_output(&f64::NAN)?,
            "deep" => job.set_output(&(0..127).fold(json!(1), |inner, _| json!([inner])))?,
            _ => job.set_output("\\u0000")?,
        }
        Ok(())
    };
    let engine = open(database, Engine::builder(), work).await;
    let cases = [
        ("error", "a\\0b"),
        ("panic", "panicked: a\\0b"),
        ("long", "é [9983616 more bytes]"),
        ("output", "\"output\" contains a NUL"),
        ("member", "\"key\" contains a NUL"),
        ("key", "contains a NUL"),
        ("nan", "cannot be written as JSON"),
        ("deep", "is nested over 100 levels"),
    ];

    let errors = among_a_hundred(&engine, &cases.map(|case| case.0)).await;

    for (error, (part, expected)) in errors.iter().zip(cases) {
        assert!(error.contains(expected), "{part}: {error}");
    }
}

async fn a_huge_value_fails_only_its_own_attempt(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        let text = |bytes| "x".repeat(bytes);
        match &*job.args.part {
            "output" => Ok(job.set_output(&text(2000))?),
            "cursor" => {
                let step = async |_: String, cursor: braidway::job::StepCursor<_>| {
                    Ok(cursor.checkpoint(&text(2000)).await?)
                };
                job.resumable_step_with_cursor("step", step).await
            }
            _ => {
                // A key counts once, however often it is set; two keys count together.
                job.set_metadata("a", &text(600))?;
                job.set_metadata("a", &text(600))?;
                assert!(job.set_metadata("b", &text(600)).is_err());
                Ok(())
            }
        }
    };
    let refused = Engine::builder()
        .max_staged_bytes(usize::MAX)
        .open(database.url())
        .await;
    assert!(matches!(refused, Err(Error::Invalid { .. })));
    let engine = open(database, Engine::builder().max_staged_bytes(1000), work).await;

    let errors = among_a_hundred(&engine, &["output", "cursor"]).await;

    assert!(
        errors[0].contains("2008 staged bytes, over the limit of 1000"),
        "{errors:?}"
    );
    assert!(
        errors[1].contains("2006 staged bytes, over the limit of 1000"),
        "{errors:?}"
    );
}

#[test]
fn a_hundred_megabytes_are_over_the_default_limit() {
    braidway_testbed::run(async {
        let work = async |job: Job<Script>| Ok(job.set_output(&"x".repeat(100_000_000))?);
        let database = TestDatabase::sqlite().await;
        let job = play(&open(&database, Engine::builder(), work).await, "").await;
        assert!(errors(&job)[0].contains("100000008 staged bytes, over the limit of 33554432"));
    });
}
