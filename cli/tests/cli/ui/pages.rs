//! What the pages tell, on both databases.

use std::time::Duration;

use braidway::job::{AnyJob, Filter};
use braidway::{BoxError, Engine, InsertOptions, Job, JobArgs, JobError, JobId};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::dashboard::Dashboard;
use crate::harness::{assert_has, migrated};

on_both_databases!(
    an_empty_database_and_a_wrong_address_are_explained,
    filters_and_pages_reach_every_matching_job_once,
    a_job_tells_its_whole_story_and_its_process_is_listed,
    huge_values_are_cut_with_a_note,
    a_listing_reads_only_what_it_shows,
    queues_past_the_thousandth_are_owned_up_to,
);

/// What lies between each `before` and the next `"`.
fn values<'a>(page: &'a str, before: &'a str) -> impl Iterator<Item = &'a str> {
    let rests = page.split(before).skip(1);
    rests.map(|rest| rest.split_once('"').unwrap().0)
}

async fn an_empty_database_and_a_wrong_address_are_explained(database: &TestDatabase) {
    migrated(database).await;
    let ui = Dashboard::start(database, &[]).await;
    for (path, status, text) in [
        ("/", 200, "Nothing has finished"),
        ("/queues", 200, "No queues yet"),
        ("/jobs", 200, "No jobs yet"),
        ("/jobs?kind=x", 200, "No job matches"),
        ("/processes", 200, "There is no leader"),
        ("/nowhere", 404, "no page at this address"),
        ("/jobs/7", 404, "Job 7 does not exist"),
        ("/jobs/seven", 404, "is a number"),
        ("/jobs?state=lost", 400, "lost"),
        ("/jobs?id=99999999999999999999", 400, "is not a job"),
        ("/jobs?after=nonsense", 400, "cursor"),
        ("/jobs?kind=%00", 400, "NUL"),
    ] {
        assert_has(ui.get(path).await.with_status(status), &[text]);
    }
    ui.post("/jobs/7/retry", "").await.with_status(404);
    ui.post("/queues/resume", "queue=x").await.with_status(404);
    ui.post("/queues/pause", "queue=*").await.with_status(400);
}

async fn filters_and_pages_reach_every_matching_job_once(database: &TestDatabase) {
    let engine = migrated(database).await;
    let jobs = (1..=240).map(|id| {
        let options = InsertOptions::new().queue(["even", "odd"][id % 2]);
        let options = options.tags((id == 9).then_some("nine"));
        AnyJob::raw(if id == 8 { "eight" } else { "plain" }, json!({})).options(options)
    });
    engine.insert_many(jobs).await.unwrap();
    let cancel =
        "UPDATE river_job SET state = 'cancelled', finalized_at = '2020-01-01 00:00:00.000'
                  WHERE id BETWEEN 101 AND 160";
    database.sql(cancel).await;
    engine.cancel_job(JobId(7)).await.unwrap();
    let ui = Dashboard::start(database, &[]).await;

    let cancelled = [7].into_iter().chain((101..=160).rev());
    for (query, expected) in [
        ("queue=odd", (1..240).step_by(2).rev().collect()),
        ("state=cancelled&queue=&kind=&tag=&id=", cancelled.collect()),
        ("kind=eight", vec![8]),
        ("tag=nine", vec![9]),
        ("id=10", vec![10]),
        ("kind=eight&queue=odd", vec![]),
    ] {
        let (mut found, mut next) = (Vec::<u32>::new(), Some(format!("/jobs?{query}")));
        while let Some(path) = next {
            let answer = ui.get(&path).await;
            let page = answer.with_status(200);
            found.extend(values(page, r#"id="job-"#).map(|id| id.parse::<u32>().unwrap()));
            next = answer.next_page();
        }
        assert_eq!(found, expected, "{query}");
    }
    let even = r#"queue=even&amp;state=available">90<"#;
    assert_has(ui.get("/queues").await.with_status(200), &[even]);
    let total = r#"/jobs?state=available">179<"#;
    assert_has(
        ui.get("/").await.with_status(200),
        &[total, "Nobody serves"],
    );
}

#[derive(Serialize, Deserialize)]
struct Checkout {
    basket: String,
}

impl JobArgs for Checkout {
    const KIND: &'static str = "checkout";
}

async fn checkout(job: Job<Checkout>) -> Result<(), JobError> {
    let charge = || async { Ok::<_, BoxError>("charge-77".to_owned()) };
    job.step("charge", charge).await?;
    if job.row().errors.is_empty() {
        return Err(JobError::retry_after(Duration::ZERO, "the till is jammed"));
    }
    let day = Duration::from_secs(86_400);
    job.wait_for_signal::<bool>("approval", day).await?;
    Ok(job.set_output("receipt-12")?)
}

async fn a_job_tells_its_whole_story_and_its_process_is_listed(database: &TestDatabase) {
    let builder = Engine::builder().id("till-1").worker(checkout);
    let engine = builder.open(database.url()).await.unwrap();
    let basket = "two-pears".to_owned();
    engine.insert(Checkout { basket }).await.unwrap();
    let running = engine.start().await.unwrap();
    let ui = Dashboard::start(database, &[]).await;

    let waits = "SELECT step FROM braidway_wait";
    database.until(waits, &["approval"]).await;
    let story = ["two-pears", "till is jammed", "charge-77", "till-1"];
    let page = ui.get("/jobs/1").await;
    assert_has(page.with_status(200), &story);
    assert_has(&page.body, &["The signal <code>approval</code>"]);

    engine.signal(JobId(1), "approval", &true).await.unwrap();
    let state = "SELECT CAST(state AS text) FROM river_job";
    database.until(state, &["completed"]).await;
    let leader = "SELECT leader_id FROM river_leader";
    database.until(leader, &["till-1"]).await;
    for (path, parts) in [
        ("/jobs/1", &["receipt-12", "Run again"][..]),
        ("/queues", &["1 completed and 0 discarded"]),
        ("/processes", &["till-1", ">alive<", ">leader<", "checkout"]),
    ] {
        assert_has(ui.get(path).await.with_status(200), parts);
    }
    running.stop().await.unwrap();
}

async fn huge_values_are_cut_with_a_note(database: &TestDatabase) {
    let engine = migrated(database).await;
    let huge = format!("first{}last", "é".repeat(150_000));
    let metadata = json!({ "river:log": [{ "attempt": 1, "log": huge }] });
    let job = AnyJob::raw("huge", json!({ "text": huge }));
    let options = InsertOptions::new().metadata(metadata);
    engine.insert(job.options(options)).await.unwrap();
    let ui = Dashboard::start(database, &[]).await;

    let page = ui.get("/jobs/1").await;
    let parts = ["firsté", "start of 293.0 KiB", "élast", "end of 293.0 KiB"];
    assert_has(page.with_status(200), &parts);
    assert!(page.body.len() < 80_000);
    assert!(ui.get("/jobs").await.with_status(200).len() < 10_000);
}

async fn a_listing_reads_only_what_it_shows(database: &TestDatabase) {
    let engine = migrated(database).await;
    let huge = "é".repeat(10_000);
    let job = || AnyJob::raw("huge", json!({ "text": huge })).metadata(json!({ "log": huge }));
    engine.insert_many([job(), job(), job()]).await.unwrap();
    let last = json!({ "attempt": 2, "at": "2020-01-02T03:04:05Z", "error": huge, "trace": huge });
    for (id, last) in [(1, last), (2, json!("bare"))] {
        let errors = match database.is_postgres() {
            true => format!("ARRAY['{{}}', '{last}']::jsonb[]"),
            false => format!("jsonb('[{{}}, {last}]')"),
        };
        let sql = format!("UPDATE river_job SET errors = {errors} WHERE id = {id}");
        database.sql(&sql).await;
    }
    let mut expected = engine.jobs(Filter::new()).await.unwrap().jobs;
    let cut = |text: &str| String::from_iter(text.chars().take(256));
    for job in &mut expected {
        (job.args, job.metadata) = (cut(&job.args), "{}".to_owned());
        job.errors = Vec::from_iter(job.errors.pop());
        for last in &mut job.errors {
            (last.error, last.trace) = (cut(&last.error), String::new());
        }
    }
    let ui = Dashboard::start(database, &[]).await;
    let shown = ["Error: </span>éé", "Error: </span>bare", "{&#34;text&#34;:"];
    assert_has(ui.get("/jobs").await.with_status(200), &shown);

    let brief = || Filter::new().abridged();
    for filter in [brief(), brief().kinds(["huge"])] {
        assert_eq!(engine.jobs(filter).await.unwrap().jobs, expected);
    }
    engine.delete_jobs(brief()).await.unwrap_err();
    let deleted = engine.delete_jobs(brief().kinds(["huge"])).await;
    assert_eq!(deleted.unwrap(), expected);
}

async fn queues_past_the_thousandth_are_owned_up_to(database: &TestDatabase) {
    let jobs = (0..1001).map(|n| AnyJob::raw("mail", json!({})).queue(format!("q{n}")));
    migrated(database).await.insert_many(jobs).await.unwrap();
    let ui = Dashboard::start(database, &[]).await;
    let total = r#"/jobs?state=available">1,000+<"#;
    assert_has(ui.get("/").await.with_status(200), &[total]);
    let note = "Only the first 1,000 queues";
    assert_has(ui.get("/queues").await.with_status(200), &[note]);
}
