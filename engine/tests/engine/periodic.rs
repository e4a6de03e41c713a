//! Periodic jobs: each occurrence once, whoever leads.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::extension::{insert_begin, periodic_start};
use braidway::job::AnyJob;
use braidway::periodic::{PeriodicJob, Schedule};
use braidway::{Builder, JobId};
use braidway_testbed::{TestDatabase, on_both_databases};
use jiff::Timestamp;

use crate::leading::{OFTEN, Tick, candidate, eager, patient, start};
use crate::running::until;
use crate::script::{Diary, HOUR};

on_both_databases!(
    no_occurrence_is_skipped_or_repeated_by_overlapping_leaders_or_a_restart,
    long_downtime_is_made_up_for_by_one_job,
    a_changed_schedule_takes_over_what_the_old_one_owed,
    a_job_runs_on_start_once_in_each_term_after_the_hook,
    jobs_are_added_and_removed_while_the_engine_runs,
    a_refused_occurrence_is_given_up_only_when_it_is_late_and_the_next_is_due,
    the_last_of_a_backlog_stands_for_an_occurrence_that_is_given_up,
    an_optional_occurrence_is_skipped_alone,
    a_refused_occurrence_stays_owed_until_it_is_accepted,
    an_occurrence_that_the_database_refuses_is_tried_again,
);

const COUNT: &str = "SELECT count(*) FROM river_job";
const CURSORS: &str = "SELECT id FROM braidway_periodic ORDER BY id";
const TICKS: &str = "SELECT args ->> 'second' FROM river_job ORDER BY id";

fn tick(time: Timestamp) -> Tick {
    let second = time.as_second();
    Tick { second }
}

fn ticking(schedule: Schedule) -> PeriodicJob {
    PeriodicJob::new("ticks", schedule, tick)
}

/// Lets an engine store its schedule, and stops it. Then sets the next occurrence to `second`, as if
/// the engine had been down since then.
async fn down_since(database: &TestDatabase, builder: Builder, second: i64) {
    let running = start(database, builder).await;
    database.until(CURSORS, &["ticks"]).await;
    running.stop().await.unwrap();
    let time = if database.is_postgres() {
        format!("to_timestamp({second})")
    } else {
        format!("datetime({second}, 'unixepoch', 'subsec')")
    };
    database
        .sql(&format!(
            "DELETE FROM river_job; UPDATE braidway_periodic SET next_at = {time}"
        ))
        .await;
}

/// Occurs in each of the first `count` seconds of 1970.
fn first_seconds(count: i64) -> Schedule {
    Schedule::custom("first seconds", move |time| {
        let next = Timestamp::from_second(time.as_second() + 1).ok();
        next.filter(|next| next.as_second() < count)
    })
}

async fn until_exhausted(database: &TestDatabase) {
    let next = "SELECT next_at FROM braidway_periodic";
    database.until(next, &["NULL"]).await;
}

async fn no_occurrence_is_skipped_or_repeated_by_overlapping_leaders_or_a_restart(
    database: &TestDatabase,
) {
    let job = ticking(Schedule::every(OFTEN));
    let engine = |id| candidate(id, patient()).periodic(job.clone());
    let more = async || {
        let count = database.sql(COUNT).await.remove(0);
        let enough = format!("{COUNT} WHERE id = {count} + 15");
        database.until(&enough, &["1"]).await;
    };
    let first = start(database, engine("first")).await;
    more().await;
    // The first will not notice for an hour.
    database.sql("DELETE FROM river_leader").await;
    let second = start(database, engine("second")).await;
    until(|| first.is_leader() && second.is_leader()).await;
    more().await;
    first.stop().await.unwrap();
    second.stop().await.unwrap();
    let third = engine("third").open(database.url()).await.unwrap();
    let running = third.start().await.unwrap();
    more().await;
    running.stop().await.unwrap();

    let mut times = Vec::new();
    for id in database.sql("SELECT id FROM river_job ORDER BY id").await {
        times.push(
            third
                .job(JobId(id.parse().unwrap()))
                .await
                .unwrap()
                .unwrap()
                .scheduled_at,
        );
    }
    for pair in times.windows(2) {
        assert_eq!(pair[1], pair[0] + OFTEN);
    }
}

async fn long_downtime_is_made_up_for_by_one_job(database: &TestDatabase) {
    let job = ticking(Schedule::every(HOUR)).catch_up(2 * HOUR);
    let engine = || candidate("a", eager()).periodic(job.clone());
    let latest = Timestamp::now().as_second() - 1800;
    let first = latest - 100 * 3600;
    down_since(database, engine(), first).await;

    let running = start(database, engine()).await;

    let expected = [first, latest - 3600, latest].map(|second| second.to_string());
    database
        .until(TICKS, &expected.each_ref().map(String::as_str))
        .await;
    running.stop().await.unwrap();
    assert_eq!(database.sql(TICKS).await, expected);
}

async fn a_changed_schedule_takes_over_what_the_old_one_owed(database: &TestDatabase) {
    let engine =
        |schedule| candidate("a", eager()).periodic(ticking(schedule).catch_up(Duration::MAX));
    down_since(database, engine(Schedule::every(HOUR)), 7).await;
    let running = start(database, engine(first_seconds(10))).await;
    until_exhausted(database).await;
    running.stop().await.unwrap();
    assert_eq!(database.sql(TICKS).await, ["7", "8", "9"]);

    // Nothing is owed, so the new schedule does not wait for the old one's time.
    down_since(database, engine(Schedule::every(HOUR)), 9_999_999_999).await;
    let _running = start(database, engine(Schedule::every(OFTEN))).await;
    database
        .until(&format!("{COUNT} HAVING count(*) = 0"), &[])
        .await;
}

async fn a_job_runs_on_start_once_in_each_term_after_the_hook(database: &TestDatabase) {
    let terms = Arc::new(AtomicUsize::new(0));
    let counted = terms.clone();
    let hook = periodic_start(move |_| {
        counted.fetch_add(1, SeqCst);
        async { Ok(()) }
    });
    let build = move |_| {
        let second = terms.load(SeqCst) as i64;
        AnyJob::new(Tick { second }).metadata(serde_json::json!({"own": "kept"}))
    };
    let job = PeriodicJob::new("ticks", Schedule::never(), build).run_on_start();
    let running = start(
        database,
        candidate("a", eager()).extension(hook).periodic(job),
    )
    .await;
    database.until(TICKS, &["1"]).await;
    until(|| running.health().is_listening()).await;

    running.request_resign().await.unwrap();

    database.until(TICKS, &["1", "2"]).await;
    let marks = "SELECT state, metadata -> 'periodic', metadata ->> 'river:periodic_job_id',
                        metadata ->> 'own' FROM river_job WHERE id <= 2";
    database
        .until(marks, &["completed|true|ticks|kept"; 2])
        .await;
}

async fn jobs_are_added_and_removed_while_the_engine_runs(database: &TestDatabase) {
    let running = start(database, candidate("a", patient())).await;
    until(|| running.is_leader()).await;
    let jobs = running.periodic();

    jobs.add(ticking(Schedule::every(OFTEN))).unwrap();
    let twice = jobs.add(ticking(Schedule::never())).unwrap_err();
    assert!(twice.to_string().contains("exists already"), "{twice}");
    database
        .until(&format!("{COUNT} WHERE id = 2"), &["1"])
        .await;

    assert!(jobs.remove("ticks") && !jobs.remove("ticks"));
    database.until(CURSORS, &[]).await;
    let before: usize = database.sql(COUNT).await[0].parse().unwrap();

    jobs.add(PeriodicJob::new("once", Schedule::never(), tick).run_on_start())
        .unwrap();
    database.until(CURSORS, &["once"]).await;
    assert_eq!(database.sql(COUNT).await, [(before + 1).to_string()]);
    jobs.clear();
    assert!(jobs.ids().is_empty());
}

async fn a_refused_occurrence_is_given_up_only_when_it_is_late_and_the_next_is_due(
    database: &TestDatabase,
) {
    let build = |time: Timestamp| match time.as_second() {
        0 => panic!("no arguments today"),
        1 => AnyJob::new(tick(time)).priority(9),
        _ => tick(time).into(),
    };
    let job = PeriodicJob::new("ticks", first_seconds(3), build);
    let engine = || candidate("a", eager()).periodic(job.clone());
    down_since(database, engine(), 0).await;

    let _running = start(database, engine()).await;

    until_exhausted(database).await;
    assert_eq!(database.sql(TICKS).await, ["2"]);
}

async fn the_last_of_a_backlog_stands_for_an_occurrence_that_is_given_up(database: &TestDatabase) {
    let tried = Diary::default();
    let notes = tried.clone();
    let build = move |time: Timestamp| {
        notes.note(time.as_second());
        match time.as_second() {
            99 => tick(time).into(),
            _ => AnyJob::new(tick(time)).priority(9),
        }
    };
    let job = PeriodicJob::new("ticks", first_seconds(100), build);
    let engine = || candidate("a", eager()).periodic(job.clone());
    down_since(database, engine(), 0).await;

    let _running = start(database, engine()).await;

    until_exhausted(database).await;
    let mut tried = tried.take();
    // A step that loses its transaction is made again.
    tried.dedup();
    assert_eq!(tried, ["0", "99"]);
    assert_eq!(database.sql(TICKS).await, ["99"]);
}

async fn an_optional_occurrence_is_skipped_alone(database: &TestDatabase) {
    let build = |time: Timestamp| (time.as_second() != 1).then(|| tick(time));
    let job = PeriodicJob::optional("ticks", first_seconds(3), build).catch_up(Duration::MAX);
    let engine = || candidate("a", eager()).periodic(job.clone());
    down_since(database, engine(), 0).await;

    let _running = start(database, engine()).await;

    until_exhausted(database).await;
    assert_eq!(database.sql(TICKS).await, ["0", "2"]);
}

async fn a_refused_occurrence_stays_owed_until_it_is_accepted(database: &TestDatabase) {
    let calls = Arc::new(AtomicUsize::new(0));
    let engine = || {
        let calls = calls.clone();
        let hook = insert_begin(move |job| {
            let refuses = calls.fetch_add(1, SeqCst) == 1;
            async move {
                if refuses {
                    Err("not now".into())
                } else {
                    Ok(job)
                }
            }
        });
        let job = ticking(first_seconds(3)).catch_up(Duration::MAX);
        candidate("a", eager()).extension(hook).periodic(job)
    };
    down_since(database, engine(), 0).await;

    let _running = start(database, engine()).await;

    until_exhausted(database).await;
    assert_eq!(database.sql(TICKS).await, ["0", "1", "2"]);
}

async fn an_occurrence_that_the_database_refuses_is_tried_again(database: &TestDatabase) {
    let builds = Arc::new(AtomicUsize::new(0));
    let counted = builds.clone();
    let job = PeriodicJob::new("ticks", first_seconds(1), move |time| {
        counted.fetch_add(1, SeqCst);
        tick(time)
    });
    let engine = || candidate("a", eager()).periodic(job.clone());
    down_since(database, engine(), 0).await;
    database
        .sql(
            "CREATE UNIQUE INDEX one_job ON river_job (kind);
         INSERT INTO river_job (kind, args, state) VALUES ('tick', '{}', 'pending')",
        )
        .await;
    let _running = start(database, engine()).await;
    until(|| builds.load(SeqCst) >= 2).await;

    database.sql("DELETE FROM river_job").await;

    database.until(TICKS, &["0"]).await;
}

#[tokio::test]
async fn a_bad_periodic_job_fails_before_the_database_is_opened() {
    let never = |id| PeriodicJob::new(id, Schedule::never(), tick);
    for (maintenance, job, cause) in [
        (eager().never_lead(), never("ticks"), "`never_lead`"),
        (eager(), never(""), "the id of the periodic job \"\""),
        (
            eager(),
            ticking(Schedule::every(Duration::ZERO)),
            "must be from 10ms",
        ),
    ] {
        let refused = candidate("a", maintenance)
            .periodic(job)
            .open("nowhere")
            .await;
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
