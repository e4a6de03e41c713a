//! The pages of runs, against real pipelines in this process.

use std::fmt::Write;

use braidway::pipeline::{Complete, RunId, RunState, Status};
use braidway::{Csv, Engine, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::browser::Browser;
use super::dashboard::Dashboard;
use crate::harness::{assert_has, migrated, run};

on_both_databases!(
    runs_and_rejects_come_in_pages_and_as_a_file,
    a_failed_run_shows_its_cause_and_read_only_changes_nothing,
    the_time_left_is_that_of_the_slowest_edge_wherever_it_is_shown,
    a_process_that_only_runs_pipelines_is_listed_while_it_does,
);

/// A part's name that would end an attribute, the graph or a query, if it were not kept as text.
const CHECK: &str = r#""></svg><img src=x> &stage=#"#;
const REASON: &str = "=<b>round</b>";

#[derive(Clone, Serialize, Deserialize)]
struct Number {
    n: i64,
}

async fn prepare(database: &TestDatabase) -> Engine {
    let mut text = "n\n".to_owned();
    (1..=1000).for_each(|n| writeln!(text, "{n}").unwrap());
    std::fs::write(database.folder().join("<i>.csv"), text + "<script>\n").unwrap();
    let tables = "CREATE TABLE numbers (n bigint); CREATE TABLE copies (n bigint)";
    let engine = migrated(database).await;
    database.sql(tables).await;
    engine
}

fn read(database: &TestDatabase, name: &str) -> Pipeline<Number> {
    Pipeline::read(name, Csv::open(database.folder().join("<i>.csv")))
}

/// Rejects every tenth number. Those above `limit` wait on the edge.
fn numbers(database: &TestDatabase, limit: watch::Receiver<i64>) -> Pipeline<Number, Complete> {
    read(database, "numbers")
        .chunk_size(100)
        .try_map(CHECK, |number| match number.n % 10 {
            0 => Err(REASON),
            _ => Ok(number),
        })
        .branch("copy", |copies| {
            copies.write("keep", Table::named("copies"))
        })
        .durable("checked")
        .map_async("gate", 1000, move |number: Number| {
            let mut limit = limit.clone();
            async move {
                let _ = limit.wait_for(|limit| number.n <= *limit).await;
                number
            }
        })
        .map(
            "a stage whose name is far too long for any box of a graph",
            |n| n,
        )
        .write("store", Table::named("numbers"))
}

async fn runs_and_rejects_come_in_pages_and_as_a_file(database: &TestDatabase) {
    let engine = prepare(database).await;
    let dashboard = Dashboard::start(database, &[]).await;
    assert_has(dashboard.get("/runs").await.with_status(200), &["No runs"]);
    let (_, open) = watch::channel(i64::MAX);
    numbers(database, open).run(&engine).await.unwrap();

    let (mut query, mut sizes) = (Some(String::new()), Vec::new());
    while let Some(rest) = query {
        let page = dashboard.get(&format!("/runs/1/rejects{rest}")).await;
        sizes.push(page.with_status(200).matches(r#"class="record""#).count());
        query = page.next_page();
    }
    assert_eq!(sizes, [50, 50, 1]);
    assert_has(
        dashboard.get("/runs/1/rejects").await.with_status(200),
        &[r#"number">100<"#, r#"fault">=&#60;b&#62;round"#],
    );

    let file = dashboard.get("/runs/1/rejects.csv").await;
    assert_eq!(file.with_status(200).lines().count(), 102);
    assert_eq!(file.body.matches(&format!("\"'{REASON}\"")).count(), 100);
    let name = r#"attachment; filename="run-1-rejects.csv""#;
    assert_eq!(file.header("content-disposition"), name);
    for (id, page) in [("99", ""), ("x", "/rejects"), ("99", "/rejects.csv")] {
        let missing = dashboard.get(&format!("/runs/{id}{page}")).await;
        missing.with_status(404);
    }

    let copy = "INSERT INTO braidway_run
            (pipeline, key, input_name, edges, shape, reject_limit)
        SELECT pipeline, CAST(n AS text), input_name, edges, shape, reject_limit
        FROM braidway_run, numbers WHERE n < 30";
    database.sql(copy).await;
    let first = dashboard.get("/runs").await;
    let second = dashboard.get(&first.next_page().unwrap()).await;
    let rows = |page: &str| page.matches(r#"<tr id="run-"#).count();
    assert_eq!(
        (rows(&first.body), rows(&second.body), second.next_page()),
        (25, 3, None)
    );
    assert_has(&second.body, &["finished", "100%", "1,800", "101"]);
    assert_eq!(rows(dashboard.get("/").await.with_status(200)), 5);
}

async fn a_failed_run_shows_its_cause_and_read_only_changes_nothing(database: &TestDatabase) {
    let engine = prepare(database).await;
    let broken = read(database, "broken").durable("edge");
    let broken = broken.write_with("store", async |_, _| Err("<u>out of ink".into()));
    broken.run(&engine).await.unwrap_err();

    let shown = run(database, "runs show 1").await;
    assert_has(shown.success(), &["State failed", "Error", "<u>out of ink"]);
    assert_has(
        run(database, "runs list").await.success(),
        &["1 broken failed"],
    );
    let record = run(database, "runs show 1 --json").await.json();
    assert_eq!(
        (&record["state"], &record["seconds_left"]),
        (&json!("failed"), &Value::Null)
    );
    assert_has(record["error"].as_str().unwrap(), &["<u>out of ink"]);

    let dashboard = Dashboard::start(database, &["--read-only"]).await;
    let page = dashboard.get("/runs/1").await;
    assert_has(page.with_status(200), &["failed", "&#60;u&#62;out of ink"]);
    assert!(!page.body.contains("<form") && !page.body.contains("/cancel"));
    dashboard.get("/runs/1/cancel").await.with_status(303);
    let before = engine.run_info(RunId(1)).await.unwrap();
    for action in ["pause", "resume", "cancel", "retry-rejects"] {
        let refused = dashboard.post(&format!("/runs/1/{action}"), "").await;
        refused.with_status(403);
    }
    assert_eq!(engine.run_info(RunId(1)).await.unwrap(), before);
}

async fn the_time_left_is_that_of_the_slowest_edge_wherever_it_is_shown(database: &TestDatabase) {
    let engine = prepare(database).await;
    let (limit, limited) = watch::channel(0);
    let dashboard = Dashboard::start(database, &[]).await;
    let look = async {
        let held = "SELECT held FROM braidway_run WHERE listed
                    AND NOT EXISTS (SELECT 1 FROM braidway_split WHERE NOT ended)";
        database.until(held, &["900"]).await;
        // The branch has all its items, but nothing says yet how fast the edge is.
        let progress = engine.run_info(RunId(1)).await.unwrap().progress;
        assert!(progress.rate > 0.0 && progress.time_left.is_none());

        limit.send_replace(200);
        database.until(held, &["720"]).await;
        let question = dashboard.get("/runs/1/cancel").await;
        assert_has(question.with_status(200), &["removes the 720 items"]);
        let started = match database.is_postgres() {
            true => "now() - interval '1 day'",
            false => "datetime('now', '-1 day')",
        };
        let sql = format!("UPDATE braidway_run SET resumed_at = {started}");
        database.sql(&sql).await;
        // A fifth of the edge's items took a day.
        assert_has(run(database, "runs show 1").await.success(), &["left 4d "]);
        for path in ["/", "/runs", "/runs/1"] {
            assert_has(dashboard.get(path).await.with_status(200), &[" 4d left"]);
        }
        limit.send_replace(i64::MAX);
    };
    let work = numbers(database, limited).run(&engine).into_future();
    tokio::join!(work, look).0.unwrap();
}

async fn a_process_that_only_runs_pipelines_is_listed_while_it_does(database: &TestDatabase) {
    prepare(database).await;
    let builder = Engine::builder().id("loader");
    let engine = builder.open(database.url()).await.unwrap();
    let (limit, limited) = watch::channel(0);
    let dashboard = Dashboard::start(database, &[]).await;
    let look = async {
        let workers = "SELECT count(*) FROM braidway_worker";
        database.until(workers, &["1"]).await;
        assert_has(
            dashboard.get("/processes").await.with_status(200),
            &["1 alive", ">loader<", ">alive<", "works only on"],
        );
        assert_eq!(database.sql("SELECT count(*) FROM river_job").await, ["0"]);
        limit.send_replace(i64::MAX);
    };
    let work = numbers(database, limited).run(&engine).into_future();
    tokio::join!(work, look).0.unwrap();
    let processes = "SELECT count(*) FROM braidway_process";
    database.until(processes, &["0"]).await;
}

async fn texts(browser: &Browser, css: &str) -> Value {
    let all = format!("[...document.querySelectorAll({})]", json!(css));
    browser
        .eval(&format!("{all}.map(e => e.textContent)"))
        .await
}

pub(crate) fn a_run_is_watched_and_steered_in_a_browser() {
    braidway_testbed::run(async {
        let database = TestDatabase::sqlite().await;
        let engine = prepare(&database).await;
        let (dashboard, browser) = tokio::join!(Dashboard::start(&database, &[]), Browser::start());
        let (limit, limited) = watch::channel(0);
        let run = async { numbers(&database, limited).run(&engine).await.unwrap() };
        let watch = async {
            browser.visit(&dashboard.url("/runs")).await;
            browser.until_text("#run-1", "101").await;
            browser.click("#run-1 th a").await;
            browser.until_text(".durable .backlog", "900 held").await;
            browser.until_text(".link:nth-of-type(5) text", "0/s").await;
            assert_eq!(texts(&browser, ".part h3").await[1], CHECK);
            let rejected = texts(&browser, ".part a").await;
            assert_eq!(rejected, json!(["1 rejected", "100 rejected"]));
            browser.until(BOXES_ARE_APART_AND_HOLD_THEIR_TEXT).await;

            limit.send_replace(200);
            browser.until_text(".durable .backlog", "720 held").await;
            browser
                .until_text(".link:nth-of-type(5).moving", "checked → gate")
                .await;
            assert_ne!(texts(&browser, ".link text").await[4], "0/s");

            browser.click("#pause button").await;
            browser.until_text("#state", "paused").await;
            assert_eq!(texts(&browser, ".moving").await, json!([]));
            limit.send_replace(i64::MAX);
            browser.click("#resume button").await;
            browser.until_text("#state", "finished").await;
            browser.until_text(".run-progress", "100%").await;
        };
        assert_eq!(tokio::join!(run, watch).0.status, Status::Finished);

        browser.visit(&dashboard.url("/runs/1/rejects")).await;
        assert_eq!(
            texts(&browser, "#causes td.number").await,
            json!(["100", "1"])
        );
        browser.visit(&dashboard.url("/runs/1")).await;
        browser.click(".stage a").await;
        browser.until_text(".stages [aria-current]", CHECK).await;
        let causes = texts(&browser, "#causes td").await;
        assert_eq!(causes, json!(["100", CHECK, REASON]));
        browser.click("a[rel=next]").await;
        browser.until_text("#rejects footer", "Latest").await;
        let reasons = texts(&browser, ".reason summary").await;
        assert_eq!(reasons, json!(vec![REASON; 50]));
        assert_eq!(texts(&browser, "main :is(i, img, script)").await, json!([]));

        browser.visit(&dashboard.url("/runs/1")).await;
        browser.click("#retry-rejects button").await;
        browser.accept_alert().await.unwrap();
        browser.until_text("#state", "running").await;
        browser.until_text("#rejects header", "See all 101").await;
        browser.click("#cancel").await;
        browser.until_text("#loss", "removes the 0 items").await;
        let state = engine.run_info(RunId(1)).await.unwrap().state;
        assert_eq!(state, RunState::Running);
        browser.click("#confirm button").await;
        browser.until_text("#state", "cancelled").await;
        browser.until_text("#rejects header", "See all 101").await;
        browser.assert_console_is_empty().await;
    });
}

const BOXES_ARE_APART_AND_HOLD_THEIR_TEXT: &str = "(() => {
    const box = (css) => [...document.querySelectorAll(css)].map((e) => e.getBoundingClientRect());
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const [parts, names] = [box('.part rect:last-of-type'), box('.part h3')];
    const all = [...parts, ...box('.link text')];
    return parts.length === 8
        && all.every((a) => all.every((b) => a === b || !meet(a, b)))
        && names.every((name, i) => name.right < parts[i].right && name.bottom < parts[i].bottom);
})()";
