use std::time::Duration;

use braidway::extension::{insert_begin, insert_middleware};
use braidway::job::{AnyJob, Unique};
use braidway::{Engine, Error, InsertOptions, Job, JobArgs, JobRow, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::postgres::PgListener;

on_both_databases!(
    each_option_comes_from_the_nearest_place_that_sets_it,
    the_first_state_follows_the_schedule,
    a_large_mixed_batch_comes_back_in_order,
    arguments_reach_their_worker_unchanged,
    a_worker_claims_its_aliases,
    size_limits_are_adjustable_and_checked_first,
    a_refused_insert_leaves_the_transaction_usable,
    hooks_change_jobs_after_the_key_or_abort_the_batch,
    each_queue_given_an_available_job_is_announced_on_commit,
);

on_sqlite!(
    an_engine_with_workers_refuses_other_kinds_unless_told,
    bad_options_name_their_cause_and_write_nothing,
);

const COUNT: &str = "SELECT count(*) FROM river_job";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note {
    text: String,
}

impl JobArgs for Note {
    const KIND: &'static str = "note";
    const ALIASES: &'static [&'static str] = &["memo"];
}

fn note(text: impl ToString) -> AnyJob {
    let text = text.to_string();
    AnyJob::new(Note { text })
}

#[derive(Serialize, Deserialize)]
struct Mail {
    urgent: bool,
}

impl JobArgs for Mail {
    const KIND: &'static str = "mail";

    fn insert_options(&self) -> InsertOptions {
        let options = InsertOptions::new().queue("mail").tags(["typed"]);
        options.priority(if self.urgent { 1 } else { 3 })
    }
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// The metadata without the nonce, which every row has on SQLite alone.
fn metadata(database: &TestDatabase, job: &JobRow) -> Value {
    let mut metadata = parse(&job.metadata);
    let nonce = metadata
        .as_object_mut()
        .unwrap()
        .remove("river:unique_nonce");
    let length = nonce.map(|nonce| nonce.as_str().unwrap().len());
    assert_eq!(length, (!database.is_postgres()).then_some(16));
    metadata
}

#[track_caller]
pub(crate) fn assert_invalid<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.unwrap_err();
    let named = error.to_string().contains(cause);
    assert!(named && matches!(error, Error::Invalid { .. }), "{error}");
}

async fn each_option_comes_from_the_nearest_place_that_sets_it(database: &TestDatabase) {
    let defaults = InsertOptions::new().queue("general").max_attempts(7);
    let defaults = defaults.tags(["engine"]).metadata(json!({"engine": 1}));
    let engine = Engine::builder().insert_defaults(defaults);
    let engine = engine.open(database.url()).await.unwrap();
    let own = AnyJob::new(Mail { urgent: true })
        .queue("own")
        .tags(["one", "two"]);
    let own = own.metadata(json!({"it's": null}));

    let plain = engine.insert(note("")).await.unwrap();
    let typed = engine.insert(Mail { urgent: false }).await.unwrap();
    let batch = engine.insert_many([Mail { urgent: true }.into(), own]);
    let batch = batch
        .queue("call")
        .options(InsertOptions::new().priority(4));
    let batch = batch.await.unwrap();

    for (job, queue, priority, tags, facts) in [
        (&plain, "general", 1, "engine", json!({"engine": 1})),
        (&typed, "mail", 3, "typed", json!({"engine": 1})),
        (&batch[0], "call", 4, "typed", json!({"engine": 1})),
        (&batch[1], "own", 4, "one two", json!({"it's": null})),
    ] {
        assert_eq!(
            (&*job.queue, job.priority, job.max_attempts),
            (queue, priority, 7)
        );
        assert_eq!(
            (&*job.tags.join(" "), metadata(database, job)),
            (tags, facts)
        );
        assert!(!job.duplicate && job.unique_key.is_none());
    }
    let masks = "SELECT count(unique_states) FROM river_job";
    assert_eq!(database.sql(masks).await, ["0"]);
}

async fn the_first_state_follows_the_schedule(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let past = "2001-02-03T04:05:06.789Z".parse().unwrap();
    let (short, long) = (
        Duration::from_millis(1500),
        Duration::from_secs(9_000_000_000),
    );
    let jobs = [
        note("now"),
        note("past").scheduled_at(past),
        note("short").delay(short),
        note("long").delay(long),
        note("held").scheduled_at(past).pending(true),
    ];

    let jobs = engine.insert_many(jobs).await.unwrap();

    let now = jobs[0].created_at;
    let stored = Vec::from_iter(jobs.iter().map(|job| (job.state, job.scheduled_at)));
    let expected = [
        (JobState::Available, now),
        (JobState::Scheduled, past),
        (JobState::Available, now + short),
        (JobState::Scheduled, now + long),
        (JobState::Pending, past),
    ];
    assert_eq!(stored, expected);
}

async fn a_large_mixed_batch_comes_back_in_order(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let job = |n: usize| match n % 3 {
        0 => note(n),
        1 => note(n).unique(Unique::new().by_args()),
        _ => AnyJob::raw("other", json!({ "text": n.to_string() })),
    };
    let holder = engine.insert(job(4000)).await.unwrap();

    let mut jobs = engine.insert_many((0..5000).map(job)).await.unwrap();

    for (n, job) in jobs.iter().enumerate() {
        assert_eq!(parse(&job.args)["text"], n.to_string());
        assert_eq!(
            (job.kind == "other", job.duplicate),
            (n % 3 == 2, n == 4000)
        );
    }
    assert_eq!(jobs.remove(4000).job, holder.job);
    assert!(jobs.is_sorted_by_key(|job| job.id));
    assert_eq!(database.sql(COUNT).await, ["5000"]);
}

async fn arguments_reach_their_worker_unchanged(database: &TestDatabase) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Odd(String, u64, i64, Vec<f64>);

    impl JobArgs for Odd {
        const KIND: &'static str = "odd";
    }

    let mut random = fastrand::Rng::with_seed(7);
    let floats = (0..200).map(|_| random.f64() * 10_f64.powi(random.i32(-30..30)));
    let floats = floats.chain([1.0, f64::MAX, 5e-324]).collect();
    let text = "<a href=\"\\u0000\">'&\u{2028}\u{1}\n😀".to_owned();
    let odd = Odd(text, u64::MAX, i64::MIN, floats);
    let (sender, mut worked) = tokio::sync::mpsc::channel(1);
    let engine = Engine::builder().worker(move |job: Job<Odd>| {
        sender.try_send(job.args).unwrap();
        async { Ok(()) }
    });
    let engine = engine.open(database.url()).await.unwrap();

    let mut events = engine.subscribe();
    engine.insert(odd.clone()).await.unwrap();
    let running = engine.start().await.unwrap();

    assert_eq!(events.recv().await.unwrap().job.errors, []);
    assert_eq!(worked.recv().await.unwrap(), odd);
    running.stop().await.unwrap();
}

async fn a_worker_claims_its_aliases(database: &TestDatabase) {
    let engine = Engine::builder().worker(async |_: Job<Note>| Ok(()));
    let engine = engine.open(database.url()).await.unwrap();
    let old = AnyJob::raw("memo", json!({"text": "old"}));
    engine.insert_many([old, note("new")]).await.unwrap();

    let running = engine.start().await.unwrap();

    let states = "SELECT kind, state FROM river_job ORDER BY id";
    database
        .until(states, &["memo|completed", "note|completed"])
        .await;
    running.stop().await.unwrap();
}

#[tokio::test]
async fn an_alias_may_not_be_another_workers_kind() {
    #[derive(Serialize, Deserialize)]
    struct Memo {}

    impl JobArgs for Memo {
        const KIND: &'static str = "memo";
    }

    let builder = Engine::builder().worker(async |_: Job<Note>| Ok(()));
    let builder = builder.worker(async |_: Job<Memo>| Ok(()));
    assert_invalid(builder.open("nonsense").await, "\"memo\" has two workers");
}

async fn an_engine_with_workers_refuses_other_kinds_unless_told(database: &TestDatabase) {
    let builder = || Engine::builder().worker(async |_: Job<Note>| Ok(()));
    let strict = builder().open(database.url()).await.unwrap();
    assert_invalid(
        strict.insert(Mail { urgent: true }).await,
        "\"mail\" has no worker",
    );

    let lenient = builder().insert_unknown_kinds(true).open(database.url());
    let lenient = lenient.await.unwrap();
    lenient.insert(Mail { urgent: true }).await.unwrap();
    assert_eq!(database.sql(COUNT).await, ["1"]);
}

async fn bad_options_name_their_cause_and_write_nothing(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    for (job, cause) in [
        (note("a\0b"), "NUL"),
        (AnyJob::raw("a b", ()), "the kind \"a b\""),
        (AnyJob::raw("sum", [f64::NAN]), "no number NaN"),
        (note("").tags(["fine", "no"]), "the tag \"no\""),
        (note("").tags(["-first"]), "the tag \"-first\""),
        (note("").metadata([1]), "must be a JSON object"),
        (note("").metadata(json!({"a": "\0"})), "NUL"),
        (note("").delay(Duration::MAX), "292 years"),
        (note("").scheduled_at(jiff::Timestamp::MIN), "before 1970"),
    ] {
        assert_invalid(engine.insert_many([note("fine"), job]).await, cause);
    }
    for (options, cause) in [
        (InsertOptions::new().queue("Big Queue"), "\"Big Queue\""),
        (InsertOptions::new().priority(5), "priority 5"),
        (InsertOptions::new().max_attempts(0), "0 attempts"),
    ] {
        let batch = engine.insert_many([note("fine"), note("")]);
        assert_invalid(batch.options(options).await, cause);
    }
    assert_invalid(engine.insert_many(Vec::<Note>::new()).await, "is empty");
    assert_eq!(database.sql(COUNT).await, ["0"]);
}

#[tokio::test]
async fn bad_insert_settings_fail_before_the_database_is_touched() {
    let defaults = InsertOptions::new().priority(9);
    for (builder, cause) in [
        (Engine::builder().insert_defaults(defaults), "priority 9"),
        (Engine::builder().max_job_size(1 << 30), "`max_job_size`"),
        (Engine::builder().max_batch_size(0), "`max_batch_size`"),
    ] {
        assert_invalid(builder.open("nonsense").await, cause);
    }
}

async fn size_limits_are_adjustable_and_checked_first(database: &TestDatabase) {
    // With `{"text":""}` and the empty metadata.
    let of_size = |bytes: usize| note("x".repeat(bytes - 13));
    let engine = Engine::open(database.url()).await.unwrap();
    let too_large = "takes 20000000 bytes, over the limit of 16777216";
    assert_invalid(engine.insert(of_size(20_000_000)).await, too_large);
    let huge = engine.insert_many([note("small"), of_size(20_000_000)]);
    assert_invalid(huge.await, too_large);

    let strict = Engine::builder().max_job_size(1000).max_batch_size(2000);
    let strict = strict.open(database.url()).await.unwrap();
    for job in [
        of_size(1001),
        of_size(1000).tags(["tag"]),
        of_size(1000).metadata(json!({"a": 1})),
    ] {
        assert_invalid(strict.insert(job).await, "over the limit of 1000");
    }
    let batch = strict.insert_many([of_size(1000), of_size(1000)]);
    assert_invalid(batch.await, "over the limit of 2000");
    assert_eq!(database.sql(COUNT).await, ["0"]);

    engine.insert(note("small")).await.unwrap();
    strict.insert(of_size(1000)).await.unwrap();
    let roomy = Engine::builder()
        .max_job_size(17 << 20)
        .open(database.url());
    roomy
        .await
        .unwrap()
        .insert(of_size(17 << 20))
        .await
        .unwrap();
    assert_eq!(database.sql(COUNT).await, ["3"]);
}

async fn a_refused_insert_leaves_the_transaction_usable(database: &TestDatabase) {
    let spoil = insert_begin(async |mut job| {
        if job.queue == "database" {
            job.priority = 9;
        }
        Ok(job)
    });
    let regret = insert_middleware(async |jobs, next| {
        let rows = next.run(jobs).await?;
        if rows[0].queue == "middleware" {
            return Err("too late".into());
        }
        Ok(rows)
    });
    let engine = Engine::builder().extension(spoil).extension(regret);
    let engine = engine.open(database.url()).await.unwrap();
    let mut tx = engine.begin().await.unwrap();

    engine
        .insert(note(1))
        .queue("before")
        .tx(&mut tx)
        .await
        .unwrap();
    for unique in [Unique::new(), Unique::new().by_args()] {
        let batch = || {
            engine
                .insert_many([note(2), note(3)])
                .unique(unique.clone())
        };
        let refused = batch().queue("database").tx(&mut tx).await;
        assert!(matches!(refused, Err(Error::Database(_))), "{refused:?}");
        let undone = batch().queue("middleware").tx(&mut tx).await;
        assert!(matches!(undone, Err(Error::Extension(_))), "{undone:?}");
    }
    engine
        .insert(note(4))
        .queue("after")
        .tx(&mut tx)
        .await
        .unwrap();
    tx.commit().await.unwrap();

    let queues = database
        .sql("SELECT queue FROM river_job ORDER BY id")
        .await;
    assert_eq!(queues, ["before", "after"]);
}

async fn hooks_change_jobs_after_the_key_or_abort_the_batch(database: &TestDatabase) {
    let seal = insert_begin(async |mut job| {
        if job.args.contains("forbidden") {
            return Err(std::io::Error::other("no key").into());
        }
        job.args = json!({ "sealed": fastrand::u64(..).to_string() }).to_string();
        Ok(job)
    });
    let engine = Engine::builder().extension(seal);
    let engine = engine.open(database.url()).await.unwrap();
    let secret = || {
        engine
            .insert(note("secret"))
            .unique(Unique::new().by_args())
    };

    assert!(secret().await.unwrap().args.contains("sealed"));
    assert!(secret().await.unwrap().duplicate);
    let aborted = engine.insert_many([note("fine"), note("forbidden")]).await;

    assert!(matches!(aborted, Err(Error::Extension(cause)) if cause.is::<std::io::Error>()));
    assert_eq!(database.sql(COUNT).await, ["1"]);
}

async fn each_queue_given_an_available_job_is_announced_on_commit(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let mut listener = None;
    if database.is_postgres() {
        let channel = database
            .sql("SELECT current_schema() || '.river_insert'")
            .await;
        let listener = listener.insert(PgListener::connect(database.url()).await.unwrap());
        listener.listen(&channel[0]).await.unwrap();
    }
    let to = |queue: &str| note("").queue(queue);
    let unique = || to("twice").unique(Unique::new().by_args());

    let mut tx = engine.begin().await.unwrap();
    engine.insert(to("undone")).tx(&mut tx).await.unwrap();
    drop(tx);
    let later = to("later").delay(Duration::from_secs(60));
    let batch = [to("a"), to("held").pending(true), to("b"), later, to("a")];
    engine.insert_many(batch).await.unwrap();
    engine.insert(unique()).await.unwrap();
    assert!(engine.insert(unique()).await.unwrap().duplicate);

    let expected = ["a", "b", "twice", "twice"].map(|queue| json!({ "queue": queue }).to_string());
    if let Some(mut listener) = listener {
        for payload in expected {
            assert_eq!(listener.recv().await.unwrap().payload(), payload);
        }
    } else {
        let sent =
            "SELECT payload FROM river_notification WHERE topic = 'river_insert' ORDER BY id";
        assert_eq!(database.sql(sent).await, expected);
    }
}
