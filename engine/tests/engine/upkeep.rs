//! The scheduler, the cleaners and the reindexer.

use std::time::Duration;

use braidway::Error;
use braidway::maintenance::Maintenance;
use braidway::periodic::Schedule;
use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};

use crate::leading::{OFTEN, Tick, ago, candidate, eager};
use crate::script::HOUR;

on_both_databases!(
    the_scheduler_discards_a_job_whose_unique_key_was_taken,
    finished_jobs_are_kept_for_their_retention,
    idle_queues_are_deleted_unless_they_are_paused,
);

on_postgres!(
    indexes_are_rebuilt_unless_missing_or_half_rebuilt,
    a_stop_interrupts_a_rebuild_and_drops_its_copy,
);

on_sqlite!(old_notifications_are_deleted_with_or_without_a_leader);

async fn the_scheduler_discards_a_job_whose_unique_key_was_taken(database: &TestDatabase) {
    let maintenance = eager().never_lead().schedule_interval(OFTEN);
    let engine = candidate("a", maintenance)
        .open(database.url())
        .await
        .unwrap();
    // Unique while available, pending, running or scheduled; and the same, or discarded.
    let (usual, also_discarded) = (0b1101_0001, 0b1101_1001);
    for (state, key, states, minutes_ago) in [
        ("available", "held", usual, 0),
        ("retryable", "held", usual, 1),
        ("retryable", "held", also_discarded, 1),
        ("retryable", "free", usual, 1),
        ("retryable", "free", usual, 2),
        ("scheduled", "own", usual, 1),
        ("retryable", "own", usual, 2),
        ("scheduled", "later", usual, -60),
    ] {
        let cast = if database.is_postgres() {
            "::bit(8)"
        } else {
            ""
        };
        let time = ago(database, minutes_ago);
        database
            .sql(&format!(
                "INSERT INTO river_job (kind, args, state, unique_key, unique_states, scheduled_at)
             VALUES ('other', '{{}}', '{state}', '{key}', {states}{cast}, {time})"
            ))
            .await;
    }

    let _running = engine.start().await.unwrap();

    let jobs = "SELECT state, metadata ->> 'unique_key_conflict' FROM river_job ORDER BY id";
    let (ready, beaten) = ("available|NULL", "discarded|scheduler_discarded");
    let expected = [
        ready,
        beaten,
        beaten,
        beaten,
        ready,
        ready,
        beaten,
        "scheduled|NULL",
    ];
    database.until(jobs, &expected).await;
}

async fn finish(database: &TestDatabase, kind: &str, state: &str, hours_ago: i64, count: u32) {
    let time = ago(database, 60 * hours_ago);
    database
        .sql(&format!(
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
         INSERT INTO river_job (kind, args, state, finalized_at)
         SELECT '{kind}', '{{}}', '{state}', {time} FROM n"
        ))
        .await;
}

async fn finished_jobs_are_kept_for_their_retention(database: &TestDatabase) {
    // One round has to do it all.
    let maintenance = Maintenance::new()
        .keep_cancelled(None)
        .clean_jobs_interval(HOUR);
    let engine = candidate("a", maintenance)
        .open(database.url())
        .await
        .unwrap();
    finish(database, "gone", "completed", 25, 10_001).await;
    finish(database, "gone", "discarded", 169, 1).await;
    finish(database, "kept", "completed", 23, 1).await;
    finish(database, "kept", "discarded", 167, 1).await;
    finish(database, "kept", "cancelled", 10_000, 1).await;

    let running = engine.start().await.unwrap();

    let kinds = "SELECT kind, count(*) FROM river_job GROUP BY kind";
    database.until(kinds, &["kept|3"]).await;
    running.stop().await.unwrap();
    assert_eq!(database.sql(kinds).await, ["kept|3"]);
}

async fn idle_queues_are_deleted_unless_they_are_paused(database: &TestDatabase) {
    let engine = candidate("a", eager()).open(database.url()).await.unwrap();
    let (old, recent) = (ago(database, 25 * 60), ago(database, 23 * 60));
    database
        .sql(&format!(
            "INSERT INTO river_queue (name, updated_at, paused_at)
         VALUES ('idle', {old}, NULL), ('paused', {old}, {old}), ('recent', {recent}, NULL)"
        ))
        .await;

    let _running = engine.start().await.unwrap();

    let queues = "SELECT name FROM river_queue WHERE name <> 'default' ORDER BY name";
    database.until(queues, &["paused", "recent"]).await;
}

async fn old_notifications_are_deleted_with_or_without_a_leader(database: &TestDatabase) {
    let engine = candidate("a", eager()).open(database.url()).await.unwrap();
    for (payload, minutes) in [("ancient", 61), ("old", 6), ("recent", -10)] {
        let insert = "INSERT INTO river_notification (topic, payload, created_at)";
        let time = ago(database, minutes);
        database
            .sql(&format!("{insert} VALUES ('test', '{payload}', {time})"))
            .await;
    }
    let left = "SELECT payload FROM river_notification WHERE topic = 'test' ORDER BY id";

    // Senders do it once in every few hundred.
    database
        .sql("UPDATE sqlite_sequence SET seq = 255 WHERE name = 'river_notification'")
        .await;
    engine.insert(Tick { second: 0 }).await.unwrap();
    assert_eq!(database.sql(left).await, ["old", "recent"]);

    let _running = engine.start().await.unwrap();
    database.until(left, &["recent"]).await;
}

const KIND_FILE: &str = "SELECT pg_relation_filenode('river_job_kind')";
const COPIES: &str = "SELECT relname FROM pg_class WHERE relname LIKE 'river_job_kind_cc%'
                      AND relnamespace = current_schema()::regnamespace";

fn reindexing(indexes: &[&str]) -> Maintenance {
    let maintenance = eager().reindex_schedule(Schedule::every(OFTEN));
    maintenance.reindex(indexes.iter().copied())
}

async fn indexes_are_rebuilt_unless_missing_or_half_rebuilt(database: &TestDatabase) {
    let odd = r#"odd"; {now} --"#;
    let maintenance = reindexing(&["missing", "river_job_kind", odd]);
    let engine = candidate("a", maintenance)
        .open(database.url())
        .await
        .unwrap();
    database
        .sql(r#"CREATE INDEX "odd""; {now} --" ON river_job (queue)"#)
        .await;
    database
        .sql("CREATE INDEX river_job_kind_ccnew1 ON river_job (kind)")
        .await;
    let odd_file = format!("pg_relation_filenode(quote_ident('{odd}'))");
    let before = database.sql(&format!("SELECT {odd_file}")).await.remove(0);
    let kind_before = database.sql(KIND_FILE).await;

    let running = engine.start().await.unwrap();

    database
        .until(&format!("SELECT {odd_file} <> {before}"), &["t"])
        .await;
    running.stop().await.unwrap();
    assert_eq!(database.sql(KIND_FILE).await, kind_before);
    assert_eq!(database.sql(COPIES).await, ["river_job_kind_ccnew1"]);
}

async fn a_stop_interrupts_a_rebuild_and_drops_its_copy(database: &TestDatabase) {
    let maintenance = reindexing(&["river_job_kind"]).reindex_timeout(HOUR);
    let engine = candidate("a", maintenance)
        .open(database.url())
        .await
        .unwrap();
    let before = database.sql(KIND_FILE).await;
    // A rebuild waits for every transaction that has written to the table.
    let mut writer = engine.begin().await.unwrap();
    engine
        .insert(Tick { second: 0 })
        .tx(&mut writer)
        .await
        .unwrap();
    let running = engine.start().await.unwrap();
    database.until(COPIES, &["river_job_kind_ccnew"]).await;

    let release = async {
        let dropping = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active'
                        AND query LIKE '/* braidway % DROP INDEX % ' || current_schema() || '.%'";
        database.until(dropping, &["1"]).await;
        drop(writer);
    };
    tokio::join!(running.stop(), release).0.unwrap();

    assert_eq!(database.sql(COPIES).await, [""; 0]);
    assert_eq!(database.sql(KIND_FILE).await, before);
}

#[tokio::test]
async fn bad_settings_fail_before_the_database_is_opened() {
    let new = Maintenance::new;
    for (maintenance, cause) in [
        (
            new().rescue_after(Duration::from_secs(59)),
            "below the job timeout of 60s",
        ),
        (new().elect_interval(Duration::ZERO), "elect interval"),
        (new().keep_completed(Duration::MAX), "jobs' retention"),
        (
            new().keep_notifications(2 * HOUR),
            "notifications' retention",
        ),
        (
            new().reindex_schedule(Schedule::every(Duration::ZERO)),
            "interval of 0ns",
        ),
    ] {
        let error = candidate("a", maintenance)
            .open("nowhere")
            .await
            .unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}
