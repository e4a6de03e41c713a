//! Reading and steering jobs and queues.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use braidway::extension::JobLog;
use braidway::job::AnyJob;
use braidway::{Engine, Job, JobArgs, JobError, JobId};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::harness::{UNRULY, assert_has, assert_tame, braidway, command, finish, migrated, run};
use crate::terminal::Terminal;

on_both_databases!(
    a_listing_filters_and_says_how_to_go_on,
    get_follows_a_workflow_through_a_signal,
    get_tells_of_a_sleep_and_of_children,
    a_filter_never_rounds_a_number,
    stored_text_cannot_steer_the_terminal,
    one_bad_id_holds_up_no_other,
    deleting_needs_consent,
    deleting_removes_only_what_it_showed,
    queues_are_counted_paused_and_resumed,
);

const IDS: &str = "SELECT id FROM river_job ORDER BY id";

async fn three_jobs(database: &TestDatabase) -> Engine {
    let engine = migrated(database).await;
    let jobs = [
        AnyJob::raw("mail", json!({})).tags(["red", "big"]),
        AnyJob::raw("mail", json!({}))
            .tags(["red"])
            .priority(2)
            .pending(true),
        AnyJob::raw("bill", json!({}))
            .queue("money")
            .metadata(json!({ "by": "ann" })),
    ];
    engine.insert_many(jobs).await.unwrap();
    engine
}

async fn a_listing_filters_and_says_how_to_go_on(database: &TestDatabase) {
    three_jobs(database).await;
    let ids = async |options: &str| {
        let page = run(database, &format!("jobs list --json {options}"))
            .await
            .json();
        let jobs = page["jobs"].as_array().unwrap().iter();
        String::from_iter(jobs.map(|job| job["id"].to_string()))
    };
    for (options, expected) in [
        ("--kind mail", "21"),
        ("--queue money", "3"),
        ("--state available --order scheduled-at --ascending", "13"),
        ("--priority 2", "2"),
        ("--tag red,big", "1"),
        ("--any-tag red,big", "21"),
        (r#"--metadata {"by":"ann"}"#, "3"),
        ("--id 1,3", "31"),
    ] {
        assert_eq!(ids(options).await, expected, "{options}");
    }
    let first = run(database, "jobs list --limit 2").await;
    assert_has(
        first.success(),
        &["ID KIND QUEUE STATE", "3 bill money available 0/25"],
    );
    let (_, cursor) = first.stderr.trim().split_once("--after ").unwrap();
    assert_eq!(ids(&format!("--after {cursor}")).await, "1");
    assert_eq!(run(database, "jobs list --limit 3").await.stderr, "");
    assert_eq!(
        run(database, "jobs list --kind none").await.success(),
        "No jobs match.\n"
    );

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let unread = finish(command(database, &["jobs", "list"]).stdout(writer)).await;
    assert_eq!((unread.code, &*unread.stderr), (Some(0), ""));
}

#[derive(Serialize, Deserialize)]
struct Auction {}

impl JobArgs for Auction {
    const KIND: &'static str = "auction";
}

async fn auction(job: Job<Auction>) -> Result<(), JobError> {
    writeln!(JobLog::writer(), "opening {UNRULY}").unwrap();
    if job.row().errors.is_empty() {
        return Err(std::io::Error::other(format!("no hall {UNRULY}")).into());
    }
    job.step("reserve", || async { Ok::<_, JobError>(250) })
        .await?;
    let bid: Option<i64> = job
        .wait_for_signal("bid", Duration::from_secs(3600))
        .await?;
    Ok(job.set_output(&json!({ "sold": bid }))?)
}

async fn get_follows_a_workflow_through_a_signal(database: &TestDatabase) {
    let builder = Engine::builder().worker(auction).plugin(JobLog::new());
    let engine = builder.open(database.url()).await.unwrap();
    let running = engine.start().await.unwrap();
    run(database, "jobs insert auction {} --max-attempts 1")
        .await
        .success();
    database
        .until("SELECT state FROM river_job", &["discarded"])
        .await;
    assert_eq!(
        run(database, "jobs retry 1").await.success(),
        "Job 1 is available.\n"
    );
    database
        .until("SELECT count(*) FROM braidway_wait", &["1"])
        .await;

    let waiting = run(database, "jobs get 1").await;
    let parts = [
        "Error in attempt 1",
        "no hall",
        "Log of attempt 1 opening",
        "reserve: done 250",
    ];
    assert_has(waiting.success(), &parts);
    assert_has(&waiting.stdout, &["bid: waits for the signal bid until"]);
    assert_tame(&waiting.stdout);
    assert_eq!(
        run(database, "jobs get 1 --json").await.json()["waits"][0]["signal"],
        "bid"
    );

    let misspelt = run(database, "jobs signal 1 bdi 7").await;
    assert_has(misspelt.success(), &["the job waits for bid"]);
    run(database, "jobs signal 1 bid true").await.success();
    database
        .until("SELECT state FROM river_job", &["pending"])
        .await;
    let parked = run(database, "jobs get 1").await;
    assert_has(parked.success(), &["can be withdrawn"]);
    let withdraw = "jobs withdraw-signal 1 bid";
    run(database, withdraw).await.success();
    let none_left = run(database, withdraw).await;
    assert_has(none_left.failure(), &["no unreceived signal"]);
    run(database, "jobs retry 1").await.success();

    let sent = run(database, "jobs signal 1 bid -7").await;
    assert_eq!(sent.success(), "Sent the signal bid to job 1.\n");
    database
        .until("SELECT state FROM river_job", &["completed"])
        .await;
    let done = run(database, "jobs get 1 --json").await.json();
    assert_eq!(
        (&done["output"], &done["steps"][0]["value"]),
        (&json!({ "sold": -7 }), &json!(250))
    );
    assert_eq!(done["logs"][0]["log"], format!("opening {UNRULY}\n"));
    assert_has(
        run(database, "jobs signal 1 bid").await.failure(),
        &["is completed"],
    );
    assert_has(
        run(database, "jobs get 2").await.failure(),
        &["job 2 does not exist"],
    );
    running.stop().await.unwrap();
}

#[derive(Serialize, Deserialize)]
struct Errand {
    children: usize,
}

impl JobArgs for Errand {
    const KIND: &'static str = "errand";
}

async fn errand(job: Job<Errand>) -> Result<(), JobError> {
    if job.args.children == 0 {
        return job.sleep("nap", Duration::from_secs(3600)).await;
    }
    let children = (0..job.args.children).map(|_| Errand { children: 0 });
    job.children::<()>("brood", children).await.map(drop)
}

async fn get_tells_of_a_sleep_and_of_children(database: &TestDatabase) {
    let engine = Engine::builder().worker(errand).open(database.url());
    let engine = engine.await.unwrap();
    engine.insert(Errand { children: 2 }).await.unwrap();
    let running = engine.start().await.unwrap();
    let asleep = "SELECT count(*) FROM river_job WHERE state = 'scheduled'";
    database.until(asleep, &["3"]).await;
    running.stop().await.unwrap();

    let parent = run(database, "jobs get 1").await;
    assert_has(parent.success(), &["brood: waits for 2 of its 2 children"]);
    let wait = json!([{ "step": "brood", "for": "children", "started": 2, "unfinished": 2 }]);
    assert_eq!(
        run(database, "jobs get 1 --json").await.json()["waits"],
        wait
    );

    let child = run(database, "jobs get 2 --json").await.json();
    assert_eq!(child["waits"][0]["for"], "time");
    let until = child["waits"][0]["until"].as_str().unwrap();
    let left = jiff::Timestamp::now().duration_until(until.parse().unwrap());
    assert!((50..=60).contains(&left.as_mins()), "{until}");
    let line = format!("nap: sleeps until {} UTC", until[..19].replace('T', " "));
    assert_has(run(database, "jobs get 2").await.success(), &[&line]);
}

async fn a_filter_never_rounds_a_number(database: &TestDatabase) {
    migrated(database).await;
    let kept = r#"{"a":9223372036854775807,"b":[0.10,-2.5e3],"c":"1234567890123456789012345"}"#;
    let insert = format!("jobs insert mail {{}} --metadata {kept}");
    run(database, &insert).await.success();
    let delete =
        async |json: &str| run(database, &format!("jobs delete -y --metadata {json}")).await;
    for number in [
        "9223372036854775808",
        "123456789012345678901234567890",
        "0.10000000000000000001",
        "1e-999",
    ] {
        let refused = delete(&format!(r#"{{"b":[{number}]}}"#)).await;
        assert_has(refused.failure(), &[&format!("{number} would be rounded")]);
    }
    delete(r#"{"a":9223372036854775806}"#).await.success();
    assert_eq!(database.sql(IDS).await, ["1"]);
    assert_eq!(delete(kept).await.success(), "Deleted 1 job.\n");
}

async fn stored_text_cannot_steer_the_terminal(database: &TestDatabase) {
    let engine = migrated(database).await;
    let json = json!({ UNRULY: UNRULY });
    engine
        .insert(AnyJob::raw("mail", &json).metadata(&json))
        .await
        .unwrap();
    database
        .sql(&format!(
            "UPDATE river_job SET kind = '{UNRULY}', queue = '{UNRULY}'"
        ))
        .await;
    for line in [
        "jobs list",
        "jobs get 1",
        "queues list",
        "queues list --json",
    ] {
        assert_tame(run(database, line).await.success());
    }
    let exact = run(database, "jobs get 1 --json").await;
    assert_tame(&exact.stdout);
    assert_eq!(
        (&exact.json()["kind"], &exact.json()["args"]),
        (&json!(UNRULY), &json)
    );
    assert_tame(run(database, "jobs delete 1").await.failure());
    assert_tame(
        braidway(database, &["queues", "pause", UNRULY])
            .await
            .failure(),
    );
}

async fn one_bad_id_holds_up_no_other(database: &TestDatabase) {
    three_jobs(database).await;
    let outcome = run(database, "jobs cancel 1 9 3").await;
    assert_has(outcome.failure(), &["job 9 does not exist", "1 of 3 jobs"]);
    assert_eq!(outcome.stdout, "Job 1 is cancelled.\nJob 3 is cancelled.\n");
    let retried = run(database, "jobs retry 1 2 --json").await.json();
    assert_eq!(
        (&retried["jobs"][1]["id"], &retried["failed"]),
        (&json!(2), &json!([]))
    );
    let states = database
        .sql("SELECT state FROM river_job ORDER BY id")
        .await;
    assert_eq!(states, ["available", "available", "cancelled"]);
}

async fn deleting_needs_consent(database: &TestDatabase) {
    three_jobs(database).await;
    database
        .sql("UPDATE river_job SET state = 'running' WHERE id = 3")
        .await;
    for (line, cause) in [
        ("jobs delete --all", "give --yes"),
        ("jobs delete --yes", "no jobs were named"),
        ("jobs delete --yes --metadata {}", "at least one member"),
        ("jobs delete --yes 1 --kind mail", "cannot be used with"),
        ("jobs delete --yes --all --kind mail", "cannot be used with"),
        ("jobs delete --yes 1 9", "job 9 does not exist"),
        ("jobs delete --yes 1 3", "job 3 is running"),
    ] {
        assert_has(run(database, line).await.failure(), &[cause]);
    }
    let ask = || Terminal::start(database, &["jobs", "delete", "1", "2"]);
    for keys in ["n\n", "\n", "\u{4}"] {
        let (status, screen) = ask().answer(keys).await;
        assert!(
            status.code() == Some(1) && screen.contains("nothing was changed"),
            "{screen}"
        );
    }
    let mut terminal = ask();
    terminal.question().await;
    terminal.interrupt();
    assert_eq!(terminal.finish().await.0.signal(), Some(2));
    assert_eq!(database.sql(IDS).await, ["1", "2", "3"]);

    assert!(ask().answer("yes\n").await.0.success());
    assert_eq!(database.sql(IDS).await, ["3"]);
}

async fn deleting_removes_only_what_it_showed(database: &TestDatabase) {
    let engine = migrated(database).await;
    let mail = || AnyJob::raw("mail", json!({})).pending(true);
    engine.insert_many((0..600).map(|_| mail())).await.unwrap();
    let mut terminal = Terminal::start(database, &["jobs", "delete", "--kind", "mail"]);
    assert_has(
        &terminal.question().await,
        &["deletes 600 jobs", "default mail pending 600"],
    );

    engine.retry_job(JobId(7)).await.unwrap();
    engine.insert(mail()).await.unwrap();
    let (status, screen) = terminal.answer("y\n").await;
    assert_has(&screen, &["Deleted 599 jobs.", "kept 1 job"]);
    assert_eq!(status.code(), Some(1));
    assert_eq!(database.sql(IDS).await, ["7", "601"]);
    let rest = run(database, "jobs delete --all --yes --json").await;
    assert_eq!(rest.json(), json!({ "deleted": 2 }));
}

async fn queues_are_counted_paused_and_resumed(database: &TestDatabase) {
    let engine = Engine::builder()
        .worker(auction)
        .open(database.url())
        .await
        .unwrap();
    assert_has(
        run(database, "queues list").await.success(),
        &["There are no queues."],
    );
    engine.start().await.unwrap().stop().await.unwrap();
    three_jobs(database).await;
    let paused = "SELECT name FROM river_queue WHERE paused_at IS NOT NULL";

    assert_has(
        run(database, "queues pause default Typo").await.failure(),
        &["\"Typo\" does not exist"],
    );
    assert!(database.sql(paused).await.is_empty());
    run(database, "queues pause default").await.success();
    assert_has(
        run(database, "queues list").await.success(),
        &["default paused", "money active"],
    );
    let listed = run(database, "queues list --json").await.json();
    let jobs = &listed["queues"][0]["jobs"];
    assert_eq!(
        [&jobs["available"], &jobs["pending"], &jobs["running"]],
        [1, 1, 0]
    );
    assert_has(
        run(database, "queues pause money").await.success(),
        &["money, which no engine has worked yet"],
    );
    run(database, "queues resume --all").await.success();
    assert!(database.sql(paused).await.is_empty());
}
