use std::collections::HashMap;
use std::time::Duration;

use braidway::job::{AnyJob, Unique};
use braidway::{Engine, InsertOptions, JobArgs, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::inserting::assert_invalid;
use crate::leading::{candidate, eager, start};

on_both_databases!(
    only_what_is_chosen_tells_jobs_apart,
    a_duplicate_returns_the_holder_unchanged_whatever_its_kind,
    a_key_is_held_in_the_chosen_states,
    a_types_uniqueness_ignores_map_order_and_can_be_turned_off,
    a_key_that_is_repeated_in_a_batch_is_a_duplicate_of_the_first,
    a_finished_job_is_not_cleaned_away_while_its_period_lasts,
    concurrent_batches_insert_each_key_once,
);

on_sqlite!(bad_uniqueness_names_its_cause_and_writes_nothing);

const COUNT: &str = "SELECT count(*) FROM river_job";

const UNFINISHED: [JobState; 4] = [
    JobState::Available,
    JobState::Pending,
    JobState::Running,
    JobState::Scheduled,
];

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    counts: HashMap<u8, u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
}

impl JobArgs for Tally {
    const KIND: &'static str = "tally";

    fn insert_options(&self) -> InsertOptions {
        InsertOptions::new().unique(Unique::new().by_args())
    }
}

fn sync(account: u32, page: u32) -> AnyJob {
    let args = json!({"account": {"id": account, "page": page}});
    AnyJob::raw("sync", args).unique(Unique::new().by_args())
}

async fn only_what_is_chosen_tells_jobs_apart(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let at = |time: &str| sync(1, 1).scheduled_at(format!("2040-01-02T{time}Z").parse().unwrap());
    let hourly = Unique::new().by_period(Duration::from_secs(3600));
    let other_kind = AnyJob::raw("other", ());
    let by = Unique::new;

    for (unique, same, different) in [
        (by().by_args(), sync(1, 1).queue("other"), sync(1, 2)),
        (by().by_field("account.id"), sync(1, 2), sync(2, 1)),
        (by().by_queue(), sync(2, 2), sync(1, 1).queue("other")),
        (hourly, at("03:59:59"), at("04:00:00")),
        (by().by_state([]), sync(2, 2).queue("other"), other_kind),
    ] {
        let insert = |job: AnyJob| engine.insert(job.unique(unique.clone()));
        let first = insert(at("03:00:00")).await.unwrap();
        let same = insert(same).await.unwrap();
        let different = insert(different).await.unwrap();

        let duplicates = [first.duplicate, same.duplicate, different.duplicate];
        assert_eq!(duplicates, [false, true, false], "{unique:?}");
        assert_eq!(same.job, first.job);
        database.sql("DELETE FROM river_job").await;
    }
}

async fn a_duplicate_returns_the_holder_unchanged_whatever_its_kind(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let unique = Unique::new().by_queue().exclude_kind();
    let holder = engine
        .insert(sync(1, 1).unique(unique.clone()))
        .await
        .unwrap();

    // In one transaction, so that the second also meets a row that the first has locked.
    let mut tx = engine.begin().await.unwrap();
    for _ in 0..2 {
        let other = engine.insert(Tally::default()).priority(4).tags(["new"]);
        let other = other.unique(unique.clone()).tx(&mut tx).await.unwrap();
        assert!(other.duplicate);
        assert_eq!(other.job, holder.job);
    }
    for duplicate in [false, true] {
        let own = engine.insert(sync(2, 2)).tx(&mut tx).await.unwrap();
        assert_eq!(own.duplicate, duplicate);
    }
    tx.commit().await.unwrap();

    let rows = "SELECT kind, length(unique_key), unique_states FROM river_job";
    let mask = if database.is_postgres() {
        "11110101"
    } else {
        "245"
    };
    let row = format!("sync|32|{mask}");
    assert_eq!(database.sql(rows).await, [&*row; 2]);
}

async fn a_key_is_held_in_the_chosen_states(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let usual = [&UNFINISHED[..], &[JobState::Completed, JobState::Retryable]].concat();
    let mut account = 0;
    for (unique, held) in [
        (Unique::new(), &usual[..]),
        (Unique::new().by_state(UNFINISHED), &UNFINISHED),
        (Unique::new().by_state(JobState::ALL), &JobState::ALL),
    ] {
        for state in JobState::ALL {
            account += 1;
            let insert = || engine.insert(sync(account, 0).unique(unique.clone().by_args()));
            let id = insert().await.unwrap().id;
            let is_final = ["cancelled", "completed", "discarded"].contains(&state.as_str());
            let end = if is_final { "created_at" } else { "NULL" };
            let change = format!("state = '{state}', finalized_at = {end} WHERE id = {id}");
            database
                .sql(&format!("UPDATE river_job SET {change}"))
                .await;

            let again = insert().await.unwrap();

            assert_eq!(again.duplicate, held.contains(&state), "{state}");
            assert_eq!(again.unique_states, held.iter().copied().collect());
        }
    }
}

async fn a_types_uniqueness_ignores_map_order_and_can_be_turned_off(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let tally = || {
        let counts = (0..50).map(|n| (n, n)).collect();
        engine.insert(Tally {
            counts,
            label: None,
        })
    };

    assert!(!tally().await.unwrap().duplicate);
    assert!(tally().await.unwrap().duplicate);
    assert_eq!(
        tally().unique(Unique::new()).await.unwrap().unique_key,
        None
    );
    let omitted = tally().unique(Unique::new().by_field("label"));
    assert!(!omitted.await.unwrap().duplicate);
}

async fn a_finished_job_is_not_cleaned_away_while_its_period_lasts(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let century = Unique::new()
        .by_args()
        .by_period(Duration::from_hours(876_000));
    let second = Unique::new().by_period(Duration::from_secs(1));
    let lasting = || sync(1, 0).unique(century.clone());
    let keyless = sync(2, 0).unique(century.clone().by_state(UNFINISHED));
    let over = sync(3, 0)
        .unique(second)
        .scheduled_at(jiff::Timestamp::UNIX_EPOCH);
    let jobs = engine
        .insert_many([lasting(), keyless, over, sync(4, 0)])
        .await;
    let kept = jobs.unwrap()[0].id.to_string();
    let finish = "UPDATE river_job SET state = 'completed', finalized_at = '2001-01-01 00:00:00'";
    database.sql(finish).await;

    let running = start(database, candidate("cleaner", eager())).await;

    database.until("SELECT id FROM river_job", &[&kept]).await;
    running.stop().await.unwrap();
    assert!(engine.insert(lasting()).await.unwrap().duplicate);
}

async fn concurrent_batches_insert_each_key_once(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let batches = (0..6).map(|seed| {
        let mut accounts = Vec::from_iter(0..300);
        fastrand::Rng::with_seed(seed).shuffle(&mut accounts);
        let engine = engine.clone();
        tokio::spawn(async move {
            let jobs = accounts.iter().map(|&account| sync(account, 0));
            let rows = engine.insert_many(jobs).await.unwrap();
            accounts.into_iter().zip(rows)
        })
    });

    let (mut ids, mut new) = (HashMap::new(), 0);
    for (account, row) in try_join_all(batches).await.unwrap().into_iter().flatten() {
        assert_eq!(*ids.entry(account).or_insert(row.id), row.id);
        new += usize::from(!row.duplicate);
    }
    assert_eq!(new, 300);
    assert_eq!(database.sql(COUNT).await, ["300"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_batch_outlives_a_deadlock_with_a_writer_of_its_holders() {
    let database = TestDatabase::postgres().await;
    let engine = Engine::open(database.url()).await.unwrap();
    let batch = || engine.insert_many([sync(1, 0), sync(2, 0)]);
    let mut holders = batch().await.unwrap();
    holders.sort_by_key(|job| job.unique_key.clone());
    let lock = |place: usize| {
        let id = holders[place].id;
        sqlx::AssertSqlSafe(format!("UPDATE river_job SET priority = 2 WHERE id = {id}"))
    };
    let pool = sqlx::PgPool::connect(database.url()).await.unwrap();
    let mut writer = pool.begin().await.unwrap();
    let pid = sqlx::query_scalar("SELECT pg_backend_pid()");
    let pid: i32 = pid.fetch_one(&mut *writer).await.unwrap();
    sqlx::raw_sql(lock(1)).execute(&mut *writer).await.unwrap();

    let (rows, ()) = tokio::join!(batch().into_future(), async {
        let blocked = format!("{pid} = ANY (pg_blocking_pids(pid))");
        let blocked = format!("SELECT count(*) FROM pg_stat_activity WHERE {blocked}");
        database.until(&blocked, &["1"]).await;
        // The batch has waited longer and so gives way, unless this machine stalls for a second.
        let _ = sqlx::raw_sql(lock(0)).execute(&mut *writer).await;
        writer.rollback().await.unwrap();
    });

    assert!(rows.unwrap().iter().all(|row| row.duplicate));
}

async fn a_key_that_is_repeated_in_a_batch_is_a_duplicate_of_the_first(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let held = engine.insert(sync(2, 0)).await.unwrap();
    let plain = || AnyJob::raw("plain", json!({}));
    let (new, again) = (sync(1, 0).priority(2), sync(1, 0).priority(3));
    let batch = [new, plain(), sync(2, 0), again, plain(), sync(2, 0)];

    let rows = engine.insert_many(batch).await.unwrap();

    let duplicates = Vec::from_iter(rows.iter().map(|row| row.duplicate));
    assert_eq!(duplicates, [false, false, true, true, false, true]);
    assert_eq!((&rows[3].job, rows[3].priority), (&rows[0].job, 2));
    assert_eq!([rows[2].id, rows[5].id], [held.id; 2]);
    assert_ne!(rows[1].id, rows[4].id);
    assert_eq!(database.sql(COUNT).await, ["4"]);
}

async fn bad_uniqueness_names_its_cause_and_writes_nothing(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let by = Unique::new;
    for (unique, cause) in [
        (
            by().by_period(Duration::from_millis(999)),
            "period of 999ms",
        ),
        (by().exclude_kind(), "without the kind"),
        (by().by_state([JobState::Running]), "must include available"),
        (by().by_field("counts.0"), "numeric"),
        (by().by_field(""), "empty"),
        (
            by().by_field("counts.a").by_field("counts"),
            "contains another",
        ),
        (by().by_field("lable"), "\"lable\" is not one of"),
    ] {
        assert_invalid(engine.insert(Tally::default()).unique(unique).await, cause);
    }
    let list = engine
        .insert(AnyJob::raw("list", [1]))
        .unique(by().by_args());
    assert_invalid(list.await, "must be a JSON object");
    assert_eq!(database.sql(COUNT).await, ["0"]);
}
