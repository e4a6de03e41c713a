//! A damaged row or chunk fails alone and visibly.

use std::time::Duration;

use braidway::batch::{Item, TransactionalOptions};
use braidway::job::{Filter, Order};
use braidway::queue::QueueOptions;
use braidway::{Builder, Engine, InsertOptions, Job, JobError, JobState, Limit, Transaction};
use braidway_testbed::{TestDatabase, fuzz, on_both_databases};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::numbers::{Load, Number, store};
use crate::script::*;

on_both_databases!(
    damaged_jobs_hold_up_no_others,
    damaged_jobs_hold_up_no_others_under_limits,
    damaged_jobs_hold_up_no_transactional_batch,
    a_damaged_chunk_fails_its_run_until_it_is_restored,
    a_damaged_position_fails_its_run_until_it_is_restored,
    a_damaged_position_is_not_taken_for_a_changed_input,
    a_damaged_aggregation_fails_its_run_and_its_reader_until_it_is_restored,
    a_damaged_record_parks_only_its_job,
);

/// Each is a column and a value for it.
fn damages(database: &TestDatabase) -> Vec<(&'static str, &'static str)> {
    let mut damages = vec![("attempt", "-5")];
    let mut cross = |columns: &[&'static str], values: &[&'static str]| {
        for column in columns {
            damages.extend(values.iter().map(|value| (*column, *value)));
        }
    };
    if database.is_postgres() {
        cross(&["args", "metadata"], &["'7'", "'null'", "'[1]'"]);
        let arrays = ["'{{1,2},{3,4}}'", "'[5:6]={1,2}'", "'{NULL,1}'"];
        cross(&["tags", "errors", "attempted_by"], &arrays);
        cross(
            &["created_at", "attempted_at"],
            &["'infinity'", "'-infinity'"],
        );
        cross(&["scheduled_at"], &["'-infinity'", "'4000-01-01 BC'"]);
    } else {
        let not_utf8 = r#"'{"part":"' || x'ff' || '"}'"#;
        let json = [
            "'{oops'",
            "x'ff00'",
            "x'cb0513'",
            // JSONB that SQLite takes for valid, and prints as `01`.
            "x'233031'",
            // The same in a list, in an object.
            "x'6c17783b233031'",
            "7",
            "''",
            "'\"text\"'",
            not_utf8,
        ];
        cross(
            &["args", "metadata", "tags", "errors", "attempted_by"],
            &json,
        );
        cross(
            &["created_at", "attempted_at"],
            &["'never'", "x'ff00'", "1.5"],
        );
        cross(&["scheduled_at"], &["7", "'1' || x'ff'"]);
        cross(&["attempt"], &["0.5"]);
    }
    damages
}

/// Works a job with each damage beside a sound one. Returns the columns whose jobs were discarded.
async fn work_damaged(database: &TestDatabase, builder: Builder) -> Vec<&'static str> {
    let builder = builder.retry_policy(|_, _| Some(Duration::ZERO));
    let engine = builder.open(database.url()).await.unwrap();
    let insert = async || {
        let options = InsertOptions::new().max_attempts(2);
        engine.insert(script("")).options(options).await.unwrap().id
    };
    let (mut jobs, mut changes) = (vec![("none", insert().await)], String::new());
    for (column, value) in damages(database) {
        let id = insert().await;
        changes += &format!("UPDATE river_job SET {column} = {value} WHERE id = {id};");
        jobs.push((column, id));
    }
    let later = if database.is_postgres() {
        "infinity"
    } else {
        "never"
    };
    let waiting = insert().await;
    changes += &format!("UPDATE river_job SET scheduled_at = '{later}' WHERE id = {waiting};");
    database
        .sql(&(changes + "UPDATE river_job SET state = 'scheduled'"))
        .await;

    let page = engine
        .jobs(Filter::new().order(Order::ScheduledAt).limit(1))
        .await
        .unwrap();
    let rest = Filter::new()
        .order(Order::ScheduledAt)
        .after(page.cursor.unwrap());
    assert!(engine.jobs(rest).await.unwrap().jobs.len() >= jobs.len() - 2);
    for filter in [
        Filter::new().any_tag(["x"]),
        Filter::new().metadata(json!({"x": [2]})),
    ] {
        assert_eq!(engine.jobs(filter).await.unwrap().jobs, []);
    }

    if database.is_postgres() {
        let by_time = || Filter::new().order(Order::ScheduledAt);
        let last = engine.jobs(by_time()).await.unwrap().cursor.unwrap();
        assert_eq!(engine.jobs(by_time().after(last)).await.unwrap().jobs, []);
    }

    let running = engine.start().await.unwrap();
    let unfinished = "SELECT id FROM river_job WHERE finalized_at IS NULL";
    database.until(unfinished, &[&waiting.to_string()]).await;
    running.stop().await.unwrap();

    let mut discarded = Vec::new();
    for (column, id) in jobs {
        let job = engine.delete_job(id).await.unwrap();
        if job.state != JobState::Completed {
            assert!(errors(&job)[0].contains(&column[..3]), "{column}: {job:?}");
            discarded.push(column);
        }
    }
    discarded
}

/// Fails once, with a change to the metadata, so that every column is written.
async fn stumble(job: Job<Script>) -> Result<(), JobError> {
    job.set_metadata("seen", &true)?;
    match job.row().attempt {
        1 => Err(JobError::retry_after(Duration::ZERO, "once")),
        _ => Ok(()),
    }
}

fn damaged_in(database: &TestDatabase, columns: &[&str]) -> Vec<&'static str> {
    let all = damages(database).into_iter().map(|(column, _)| column);
    all.filter(|column| columns.contains(column)).collect()
}

async fn damaged_jobs_hold_up_no_others(database: &TestDatabase) {
    let discarded = work_damaged(database, Engine::builder().worker(stumble)).await;
    assert_eq!(discarded, damaged_in(database, &["args", "metadata"]));
}

async fn damaged_jobs_hold_up_no_others_under_limits(database: &TestDatabase) {
    let options = QueueOptions::new(10).limit_per_key("part", Limit::new().concurrency(5));
    let builder = Engine::builder().queue("default", options).worker(stumble);
    let discarded = work_damaged(database, builder).await;
    assert_eq!(discarded, damaged_in(database, &["args", "metadata"]));
}

async fn damaged_jobs_hold_up_no_transactional_batch(database: &TestDatabase) {
    async fn work(_: Vec<Item<Script>>, _: &mut Transaction) -> Result<(), JobError> {
        Ok(())
    }
    let builder = Engine::builder().transactional_worker(TransactionalOptions::new(100), work);
    let discarded = work_damaged(database, builder).await;
    assert_eq!(discarded, damaged_in(database, &["args"]));
}

#[tokio::test]
async fn fuzzed_jsonb_never_fails_a_listing() {
    let database = TestDatabase::sqlite().await;
    let engine = Engine::open(database.url()).await.unwrap();
    let valid = r#"SELECT hex(jsonb(value)) FROM json_each('[{"part":"a\n","n":[1.5,-2,null]},["x",{"error":"é"}]]')"#;
    let unhex = |text: &String| {
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        Vec::from_iter((0..text.len()).step_by(2).map(byte))
    };
    let valid = Vec::from_iter(database.sql(valid).await.iter().map(unhex));
    for blobs in fuzz::inputs(&valid, 2).chunks(500) {
        let row = |blob: &Vec<u8>| {
            let hex = String::from_iter(blob.iter().map(|byte| format!("{byte:02x}")));
            format!("('script'{})", format!(", x'{hex}'").repeat(5))
        };
        let rows = Vec::from_iter(blobs.iter().map(row)).join(",");
        database
            .sql(&format!(
            "DELETE FROM river_job;
             INSERT INTO river_job (kind, args, metadata, tags, errors, attempted_by) VALUES {rows}"
        ))
            .await;
        let all = engine.jobs(Filter::new().limit(500)).await.unwrap();
        assert_eq!(all.jobs.len(), blobs.len());
        engine.jobs(Filter::new().any_tag(["x"])).await.unwrap();
        engine
            .jobs(Filter::new().metadata(json!({"n": [-2]})))
            .await
            .unwrap();
    }
}

/// Leaves a failed run whose first items wait on its edge.
async fn interrupt(load: &Load<'_>) {
    let refuse = async |_: &mut Transaction, _: &[Number]| Err("not yet".into());
    let pipeline = load.read().chunk_size(10).durable_with_capacity("edge", 1);
    pipeline
        .write_with("sum", refuse)
        .run(&load.engine)
        .await
        .unwrap_err();
}

/// Damages a column of an interrupted run, and restores it. Returns the failure in between.
async fn fail_and_resume(load: &Load<'_>, table: &str, column: &str, damaged: &str) -> String {
    let database = load.database;
    database
        .sql(&format!(
            "CREATE TABLE backup AS SELECT id AS row_id, {column} AS sound FROM {table};
         UPDATE {table} SET {column} = {damaged}"
        ))
        .await;
    let run = || store(load.read().durable("edge")).run(&load.engine);
    let failure = run().await.unwrap_err().to_string();

    let other = braidway::Pipeline::read("other", braidway::Csv::<Number>::open(&load.file));
    let ignore = async |_: &mut Transaction, _: &[Number]| Ok(());
    let other = other.durable("edge").write_with("ignore", ignore);
    assert_eq!(other.run(&load.engine).await.unwrap().account.written, 100);

    database
        .sql(&format!(
            "UPDATE {table} SET {column} = sound FROM backup WHERE id = row_id"
        ))
        .await;
    run().await.unwrap();
    load.assert_loaded(100).await;
    failure
}

async fn a_damaged_chunk_fails_its_run_until_it_is_restored(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    interrupt(&load).await;
    let chunk = database
        .sql("SELECT id FROM braidway_chunk")
        .await
        .remove(0);
    // The last byte of the last record changes, which inflates as well.
    let damaged = match database.is_postgres() {
        true => "set_byte(payload, length(payload) - 9, 11)",
        false => {
            "CAST(substr(payload, 1, length(payload) - 9) || x'0b' || substr(payload, -8) AS blob)"
        }
    };

    let failure = fail_and_resume(&load, "braidway_chunk", "payload", damaged).await;

    let named = format!("chunk {chunk}, after `edge`, is damaged");
    assert!(failure.contains(&named), "{failure}");
}

async fn a_damaged_position_fails_its_run_until_it_is_restored(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    interrupt(&load).await;
    let damaged = r#"replace(position, '"offset":', '"offset":1')"#;

    let failure = fail_and_resume(&load, "braidway_split", "position", damaged).await;

    assert!(failure.contains("numbers.csv is damaged"), "{failure}");
}

async fn a_damaged_position_is_not_taken_for_a_changed_input(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    interrupt(&load).await;
    let text = std::fs::read_to_string(&load.file).unwrap();
    std::fs::write(&load.file, text + "101\n").unwrap();
    let run = || store(load.read().durable("edge")).run(&load.engine);

    database
        .sql("UPDATE braidway_split SET position = ' ' || position WHERE file IS NOT NULL")
        .await;
    let failure = run().await.unwrap_err().to_string();
    assert!(failure.contains("numbers.csv is damaged"), "{failure}");

    database
        .sql("UPDATE braidway_split SET position = ltrim(position)")
        .await;
    run().await.unwrap();
    load.assert_loaded(101).await;
}

async fn a_damaged_aggregation_fails_its_run_and_its_reader_until_it_is_restored(
    database: &TestDatabase,
) {
    let load = Load::new(database, 100).await;
    let run = |last: i64| {
        // A commit takes every chunk that is ready, so those after `last` wait for the first.
        let (begun, has_begun) = tokio::sync::watch::channel(false);
        let hold = move |number: Number| {
            let mut has_begun = has_begun.clone();
            async move {
                let _ = has_begun.wait_for(|begun| *begun || number.n <= last).await;
                number
            }
        };
        let check = async move |_: &mut Transaction, numbers: &[Number]| {
            begun.send_replace(true);
            match numbers.iter().any(|number| number.n > last) {
                true => Err("not yet".into()),
                false => Ok(()),
            }
        };
        let add = |sum: &mut i64, number: &Number| *sum += number.n;
        let held = load.read().chunk_size(10).map_async("hold", 100, hold);
        let summed = held.aggregate("sum", |_| 0, add);
        summed.write_with("check", check).run(&load.engine)
    };
    run(10).await.unwrap_err();
    let id = database.sql("SELECT id FROM braidway_run").await.remove(0);
    let id = braidway::pipeline::RunId(id.parse().unwrap());
    let read = || {
        load.engine
            .aggregate::<i64, i64>(id, "sum")
            .try_collect::<Vec<_>>()
    };
    let set = async |change: &str| {
        database
            .sql(&format!("UPDATE braidway_state SET {change}"))
            .await
    };
    // A small number is one byte of MessagePack, so each of these decodes.
    let total = |total: u8| match database.is_postgres() {
        true => format!("value = set_byte(value, 0, {total})"),
        false => format!("value = CAST(x'{total:02x}' || substr(value, 2) AS blob)"),
    };
    assert_eq!(read().await.unwrap(), [(0, 55)]);

    set(&total(54)).await;
    for failure in [run(100).await.unwrap_err(), read().await.unwrap_err()] {
        let failure = failure.to_string();
        assert!(
            failure.contains("key 0 of aggregation `sum` is damaged"),
            "{failure}"
        );
    }

    set(&total(55)).await;
    run(100).await.unwrap();
    assert_eq!(read().await.unwrap(), [(0, 5050)]);

    set(match database.is_postgres() {
        true => "cell = 's1'",
        false => "cell = CAST('s1' AS blob)",
    })
    .await;
    let failure = read().await.unwrap_err().to_string();
    assert!(failure.contains("is damaged"), "{failure}");
}

async fn a_damaged_record_parks_only_its_job(database: &TestDatabase) {
    let work = async |job: Job<Script>| {
        job.step("price", || async { Ok::<_, std::io::Error>(7) })
            .await?;
        match job.row().attempt {
            1 => Err(JobError::from("once")),
            _ => Ok(()),
        }
    };
    let engine = open(database, Engine::builder(), work).await;
    for (change, state) in [
        ("payload = '{oops'", JobState::Pending),
        ("payload = ''", JobState::Pending),
        ("payload = '[7]'", JobState::Pending),
        ("payload = '{}'", JobState::Pending),
        (
            "payload = substr(payload, 1, length(payload) - 1)",
            JobState::Pending,
        ),
        (r#"payload = '{"value":8}'"#, JobState::Pending),
        ("key = 'prices'", JobState::Pending),
        ("version = 1", JobState::Pending),
        ("payload = '{oops', checksum = NULL", JobState::Pending),
        (
            r#"payload = '{"value":8}', checksum = NULL"#,
            JobState::Completed,
        ),
        ("kind = 'other'", JobState::Pending),
        ("recorded_at = 9000000000000000000", JobState::Pending),
        ("kind = kind", JobState::Completed),
    ] {
        let (id, sound) = (play(&engine, "").await.id, play(&engine, "").await.id);
        database
            .sql(&format!(
                "UPDATE braidway_record SET {change} WHERE job_id = {id}"
            ))
            .await;
        let job = replay(&engine, id).await;
        assert_eq!(job.state, state, "{change}: {job:?}");
        assert_eq!(replay(&engine, sound).await.state, JobState::Completed);
        assert!(
            state == JobState::Completed || errors(&job)[1].contains("price"),
            "{job:?}"
        );
    }
}
