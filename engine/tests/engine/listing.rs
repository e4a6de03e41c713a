//! Filters, orders and cursors.

use braidway::job::{Cursor, Filter, Order};
use braidway::{Engine, Error, JobId, JobRow, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde_json::{Map, Value, json};

on_both_databases!(
    conditions_combine,
    metadata_is_matched_by_containment,
    the_largest_metadata_filter_is_served,
    pages_visit_each_job_once_in_every_order,
    deleting_many_follows_the_filter_and_spares_running_jobs,
    jobs_are_counted_by_queue_and_state,
);

on_sqlite!(a_bad_filter_is_refused);

/// Six jobs as another client might have written them, with ties, gaps and short fractions.
async fn six_jobs(database: &TestDatabase) -> Engine {
    let engine = Engine::open(database.url()).await.unwrap();
    let sql = "
        INSERT INTO river_job
            (id, args, kind, queue, state, priority, tags, scheduled_at, attempted_at, finalized_at)
        VALUES
            (1, '{}', 'mail', 'a', 'available', 1, '<>', '@3.000', NULL, NULL),
            (2, '{}', 'mail', 'b', 'running', 2, '<\"red\">', '@3', '@5.5', NULL),
            (3, '{}', 'bill', 'a', 'completed', 2, '<\"red\",\"big\">', '@1.250', '@4', '@9.1'),
            (4, '{}', 'bill', 'b', 'discarded', 3, '<\"big\">', '@3.000', '@5.5', '@7.000'),
            (5, '{}', 'mail', 'a', 'completed', 4, '<\"old\">', '@1.25', '@6.001', '@9.1'),
            (6, '{}', 'it''s', 'a', 'scheduled', 1, '<>', '@2.999', NULL, NULL)";
    let (open, close) = if database.is_postgres() {
        ("'{", "}'")
    } else {
        ("'[", "]'")
    };
    let sql = sql.replace("'<", open).replace(">'", close);
    database.sql(&sql.replace('@', "2026-01-02 03:04:0")).await;
    engine
}

fn ids(jobs: &[JobRow]) -> Vec<i64> {
    jobs.iter().map(|job| job.id.0).collect()
}

async fn listed(engine: &Engine, filter: Filter) -> Vec<i64> {
    ids(&engine.jobs(filter).await.unwrap().jobs)
}

async fn conditions_combine(database: &TestDatabase) {
    let engine = six_jobs(database).await;
    let (any, none) = (Filter::new, [""; 0]);
    let cases: [(Filter, &[i64]); 16] = [
        (any(), &[1, 2, 3, 4, 5, 6]),
        (any().descending().limit(2), &[6, 5]),
        (any().ids([JobId(5), JobId(2), JobId(99)]), &[2, 5]),
        (any().kinds(["bill", "it's"]), &[3, 4, 6]),
        (any().kinds(["' OR 1=1 --", "{schema}", "{}"]), &[]),
        (any().queues(["b"]), &[2, 4]),
        (
            any().states([JobState::Running, JobState::Completed]),
            &[2, 3, 5],
        ),
        (any().priorities([2, 4]), &[2, 3, 5]),
        (any().any_tag(["red", "old"]), &[2, 3, 5]),
        (any().all_tags(["red", "big"]), &[3]),
        (
            any().kinds(["mail"]).queues(["a"]).any_tag(["red", "old"]),
            &[5],
        ),
        (any().ids([]), &[]),
        (any().kinds(none), &[]),
        (any().states([]), &[]),
        (any().any_tag(none), &[]),
        (any().all_tags(none), &[1, 2, 3, 4, 5, 6]),
    ];
    for (filter, expected) in cases {
        assert_eq!(
            listed(&engine, filter.clone()).await,
            expected,
            "{filter:?}"
        );
    }
}

async fn with_metadata(database: &TestDatabase, stored: &[Value]) -> Engine {
    let engine = Engine::open(database.url()).await.unwrap();
    let row = |json: &Value| {
        format!(
            "('task', '{{}}', '{}')",
            json.to_string().replace('\'', "''")
        )
    };
    let rows = Vec::from_iter(stored.iter().map(row)).join(",");
    database
        .sql(&format!(
            "INSERT INTO river_job (kind, args, metadata) VALUES {rows}"
        ))
        .await;
    engine
}

/// The rule that `Filter::metadata` states. The run on PostgreSQL shows that it is `@>`.
fn contains(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (Value::Object(stored), Value::Object(wanted)) => wanted
            .iter()
            .all(|(key, wanted)| stored.get(key).is_some_and(|value| contains(value, wanted))),
        (Value::Array(stored), Value::Array(wanted)) => wanted
            .iter()
            .all(|wanted| stored.iter().any(|value| contains(value, wanted))),
        (Value::Number(stored), Value::Number(wanted)) => stored.as_f64() == wanted.as_f64(),
        _ => stored == wanted,
    }
}

fn random_object(rng: &mut fastrand::Rng, depth: u8, width: usize) -> Value {
    let member = |_| {
        let key = rng.choice(["0", "a.b\"'\\é[1]"]).unwrap();
        (key.to_owned(), random_value(rng, depth, width))
    };
    Value::Object(Map::from_iter((0..width).map(member)))
}

fn random_value(rng: &mut fastrand::Rng, depth: u8, width: usize) -> Value {
    let size = rng.usize(..=width);
    match rng.u8(if depth == 0 { 2..3 } else { 0..3 }) {
        0 => random_object(rng, depth - 1, size),
        1 => (0..size)
            .map(|_| random_value(rng, depth - 1, width))
            .collect(),
        _ => {
            let alike = json!([
                null, true, false, 0, 1, 1.0, 0.1, "1", "[]", "{}", "null", "é\n"
            ]);
            rng.choice(alike.as_array().unwrap()).unwrap().clone()
        }
    }
}

async fn metadata_is_matched_by_containment(database: &TestDatabase) {
    let rng = &mut fastrand::Rng::with_seed(14);
    let stored = Vec::from_iter((0..100).map(|_| random_object(rng, 2, 4)));
    let engine = with_metadata(database, &stored).await;

    let narrow = (0..100).map(|_| random_object(rng, 2, 1));
    for wanted in narrow.chain(stored[..30].iter().cloned()) {
        let matching = (1..)
            .zip(&stored)
            .filter(|(_, json)| contains(json, &wanted));
        let expected = Vec::from_iter(matching.map(|(id, _)| id));
        let found = listed(&engine, Filter::new().metadata(wanted.clone())).await;
        assert_eq!(found, expected, "{wanted}");
    }
}

async fn the_largest_metadata_filter_is_served(database: &TestDatabase) {
    let wide = |members| Value::Object((0..members).map(|n| (format!("k{n}"), json!(n))).collect());
    let deep = |levels| (0..levels).fold(json!(1), |inner, _| json!({ "in": inner }));
    let engine = with_metadata(database, &[wide(1000), deep(10)]).await;

    assert_eq!(
        listed(&engine, Filter::new().metadata(wide(1000))).await,
        [1]
    );
    assert_eq!(listed(&engine, Filter::new().metadata(deep(10))).await, [2]);
    for larger in [wide(1001), deep(11)] {
        let error = engine
            .jobs(Filter::new().metadata(larger))
            .await
            .unwrap_err();
        assert!(
            error.to_string().contains("1,000 values and 10 levels"),
            "{error}"
        );
    }
}

async fn pages_visit_each_job_once_in_every_order(database: &TestDatabase) {
    use JobState::{Available, Completed, Discarded, Running, Scheduled};
    let engine = six_jobs(database).await;
    let by = |order| Filter::new().order(order);
    let cases: [(Filter, &[i64]); 6] = [
        (by(Order::Id), &[1, 2, 3, 4, 5, 6]),
        (by(Order::ScheduledAt), &[3, 5, 6, 1, 2, 4]),
        (by(Order::Time), &[3, 5, 6, 1, 2, 4]),
        (
            by(Order::FinalizedAt).states([Completed, Discarded]),
            &[4, 3, 5],
        ),
        (
            by(Order::Time).states([Completed, Available, Discarded, Running]),
            &[4, 3, 5, 1, 2],
        ),
        (
            by(Order::Time).states([Running, Available, Completed, Discarded, Scheduled]),
            &[3, 2, 4, 5, 1, 6],
        ),
    ];
    for (filter, ascending) in cases {
        let descending = Vec::from_iter(ascending.iter().rev().copied());
        for (filter, expected) in [
            (filter.clone(), ascending),
            (filter.descending(), &descending),
        ] {
            assert_eq!(
                listed(&engine, filter.clone()).await,
                expected,
                "{filter:?}"
            );

            let mut next = filter.limit(1);
            for id in expected {
                let page = engine.jobs(next.clone()).await.unwrap();
                assert_eq!(ids(&page.jobs), [*id], "{next:?}");
                next = next.after(page.cursor.unwrap().to_string().parse().unwrap());
            }
            let end = engine.jobs(next).await.unwrap();
            assert_eq!((end.jobs.len(), end.cursor), (0, None));
        }
    }
}

async fn a_bad_filter_is_refused(database: &TestDatabase) {
    let engine = six_jobs(database).await;
    let by_id: Cursor = engine.jobs(Filter::new()).await.unwrap().cursor.unwrap();
    let finalized = Filter::new().order(Order::FinalizedAt);
    for (filter, problem) in [
        (Filter::new().limit(0), "from 1 to 10,000"),
        (Filter::new().limit(10_001), "from 1 to 10,000"),
        (Filter::new().ids((0..100_001).map(JobId)), "100001 values"),
        (Filter::new().kinds(["a\0"]), "NUL"),
        (Filter::new().metadata(json!({ "a": "\0" })), "NUL"),
        (Filter::new().metadata(json!([1])), "JSON object"),
        (finalized.clone(), "final states"),
        (
            finalized.states([JobState::Completed, JobState::Running]),
            "final states",
        ),
        (
            Filter::new().order(Order::Time).after(by_id),
            "order Id, not Time",
        ),
    ] {
        let error = engine.jobs(filter).await.unwrap_err();
        assert!(matches!(error, Error::Invalid { .. }), "{error}");
        assert!(error.to_string().contains(problem), "{error}");
    }
}

async fn deleting_many_follows_the_filter_and_spares_running_jobs(database: &TestDatabase) {
    let engine = six_jobs(database).await;
    let vacuous = Filter::new().all_tags([""; 0]).metadata(json!({})).limit(5);
    for filter in [Filter::new(), vacuous] {
        let error = engine.delete_jobs(filter).await.unwrap_err();
        assert!(error.to_string().contains("Filter::all()"), "{error}");
    }
    let deleted = async |filter| ids(&engine.delete_jobs(filter).await.unwrap());
    assert_eq!(deleted(Filter::new().ids([])).await, [0; 0]);

    let latest = Filter::all()
        .order(Order::ScheduledAt)
        .descending()
        .limit(3);
    assert_eq!(deleted(latest).await, [4, 1, 6]);
    assert_eq!(deleted(Filter::new().kinds(["mail"])).await, [5]);
    assert_eq!(listed(&engine, Filter::new()).await, [2, 3]);

    if database.is_postgres() {
        let mut other = engine.begin().await.unwrap();
        engine.retry_job(JobId(3)).tx(&mut other).await.unwrap();
        assert_eq!(deleted(Filter::all()).await, [0; 0]);
        other.commit().await.unwrap();
    }
    assert_eq!(deleted(Filter::all()).await, [3]);
}

async fn jobs_are_counted_by_queue_and_state(database: &TestDatabase) {
    let engine = six_jobs(database).await;
    let counted = async |filter| {
        let counts = engine.count_jobs(filter).await.unwrap();
        Vec::from_iter(
            counts
                .iter()
                .map(|c| format!("{} {} {}", c.queue, c.state, c.jobs)),
        )
    };
    assert_eq!(
        counted(Filter::new().limit(1)).await,
        [
            "a available 1",
            "a completed 2",
            "a scheduled 1",
            "b discarded 1",
            "b running 1"
        ]
    );
    assert_eq!(
        counted(Filter::new().kinds(["bill"])).await,
        ["a completed 1", "b discarded 1"]
    );
}
