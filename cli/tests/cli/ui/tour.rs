//! The dashboard as people use it, in a browser.

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use braidway::job::AnyJob;
use braidway::{Engine, JobId, JobState};
use braidway_testbed::{Fault, Proxy, Target, TestDatabase, run};
use fantoccini::Locator;
use rustix::process::Signal;
use serde_json::json;
use tokio::net::TcpListener;

use super::browser::Browser;
use super::dashboard::Dashboard;
use crate::harness::{assert_has, migrated, state};

const HOSTILE: &str = r#"</pre></title>"><img src=x class=injected>&lt; a/../b?c=d#e %41"#;

async fn insert(engine: &Engine, kind: &'static str) -> JobId {
    let job = AnyJob::raw(kind, json!({ "note": "words to select" }));
    engine.insert(job).await.unwrap().job.id
}

async fn type_in(browser: &Browser, css: &str, text: &str) {
    let field = browser.find(Locator::Css(css)).await.expect(css);
    field.send_keys(text).await.expect(css);
}

pub(crate) fn the_dashboard_works_in_a_browser() {
    run(async {
        let database = TestDatabase::sqlite().await;
        let engine = migrated(&database).await;
        let ui = Dashboard::start(&database, &[]).await;
        let browser = Browser::start().await;

        hostile_text_stays_text(&browser, &ui, &engine, &database).await;
        filters_and_buttons_work(&browser, &ui, &engine).await;
        a_refresh_shows_changes_and_disturbs_nothing(&browser, &ui, &engine).await;
        the_live_button_stops_and_restarts_the_updates(&browser, &ui, &engine).await;
        browser.assert_console_is_empty().await;
        another_origin_cannot_cancel_a_job(&browser, &ui, &engine).await;
        signing_in_leads_to_the_page_that_was_wanted(&browser, &database).await;
    });
}

/// Other clients write these tables too, and may not keep our rules for names.
async fn hostile_text_stays_text(
    browser: &Browser,
    ui: &Dashboard,
    engine: &Engine,
    database: &TestDatabase,
) {
    insert(engine, "hostile").await;
    let (args, tags) = (json!({ HOSTILE: HOSTILE }), json!([HOSTILE]));
    let errors = json!([{ "attempt": 1, "error": HOSTILE, "trace": HOSTILE }]);
    let logs = json!([{ "attempt": 1, "log": HOSTILE }]);
    let metadata = json!({ "output": HOSTILE, "river:log": logs, HOSTILE: 1 });
    let rewrite = format!(
        "UPDATE river_job SET kind = '{HOSTILE}', queue = '{HOSTILE}', args = jsonb('{args}'),
             tags = jsonb('{tags}'), attempted_by = jsonb('{tags}'), errors = jsonb('{errors}'),
             metadata = jsonb('{metadata}');
         INSERT INTO river_queue (name, updated_at) VALUES ('{HOSTILE}', datetime())"
    );
    database.sql(&rewrite).await;

    for path in ["/", "/jobs", "/jobs/1", "/queues"] {
        browser.visit(&ui.url(path)).await;
        browser.until_text("main", HOSTILE).await;
        let injected = "document.querySelectorAll('.injected').length";
        assert_eq!(browser.eval(injected).await, 0, "{path}");
    }
    browser.click("tbody button").await;
    browser.until_text("tbody", "paused").await;
    let queue = engine.queue(HOSTILE).await.unwrap().unwrap();
    assert!(queue.paused_at.is_some());
    let focused = browser.eval("document.activeElement.textContent").await;
    assert_eq!(focused, "Resume");
    browser.click("tbody button").await;
    browser.until_text("tbody button", "Pause").await;

    browser.click("tbody a.name").await;
    browser.until_text("#job-1", HOSTILE).await;
    let filter = "document.querySelector('[name=queue]').value";
    assert_eq!(browser.eval(filter).await, HOSTILE);
    browser.visit(&ui.url("/processes")).await;
    browser.assert_console_is_empty().await;
}

async fn filters_and_buttons_work(browser: &Browser, ui: &Dashboard, engine: &Engine) {
    let id = insert(engine, "invoice").await;
    browser.visit(&ui.url("/jobs")).await;
    type_in(browser, "[name=kind]", "invoice").await;
    browser.click(".filters button").await;
    let one_row = "document.querySelectorAll('tbody tr').length == 1";
    browser.until(one_row).await;
    browser.click("tbody a").await;
    browser.until_text("h1", "invoice").await;

    browser.click("#cancel button").await;
    browser.dismiss_alert().await.unwrap();
    assert_eq!(state(engine, id).await, JobState::Available);
    browser.click("#cancel button").await;
    browser.accept_alert().await.unwrap();
    browser.until_text("#state", "cancelled").await;
    browser.click("#retry button").await;
    browser.until_text("#state", "available").await;
    assert_eq!(state(engine, id).await, JobState::Available);
}

async fn a_refresh_shows_changes_and_disturbs_nothing(
    browser: &Browser,
    ui: &Dashboard,
    engine: &Engine,
) {
    browser.visit(&ui.url("/jobs")).await;
    type_in(browser, "[name=tag]", "half typed").await;
    let id = insert(engine, "newcomer").await;
    browser.until_text("tbody tr", "newcomer").await;
    let typed = browser.eval("document.activeElement.value").await;
    assert_eq!(typed, "half typed");

    browser
        .eval("document.querySelector('#job-1 a').focus()")
        .await;
    engine.delete_job(id).await.unwrap();
    insert(engine, "successor").await;
    browser.until_text("tbody tr", "successor").await;
    assert_eq!(browser.eval("document.activeElement.text").await, "1");

    browser.set_window_size(800, 500).await.unwrap();
    browser.visit(&ui.url("/jobs/1")).await;
    browser.click("#errors summary").await;
    let select = "getSelection().selectAllChildren(document.querySelector('#details time'))";
    browser.eval(select).await;
    let held =
        "[document.activeElement.textContent, document.querySelector('#errors details').open,
                 getSelection().toString(), scrollY > 0]";
    let before = browser.eval(held).await;
    assert_eq!(before, json!(["Stack trace", true, before[2], true]));
    assert_ne!(before[2], "");
    engine.cancel_job(JobId(1)).await.unwrap();
    browser.until_text("#state", "cancelled").await;
    assert_eq!(browser.eval(held).await, before);
}

async fn the_live_button_stops_and_restarts_the_updates(
    browser: &Browser,
    ui: &Dashboard,
    engine: &Engine,
) {
    browser.visit(&ui.url("/jobs")).await;
    browser.click("#live").await;
    browser.until_text("#live", "Paused").await;
    // A page's timers fire in order, so an update that was still due would come before this one.
    let watch = "(window.reads = 0, window.plain = fetch,
                  window.fetch = (...given) => (reads++, plain.apply(window, given)),
                  setTimeout(() => window.waited = true, 2000))";
    browser.eval(watch).await;
    insert(engine, "latecomer").await;
    browser.until("window.waited").await;
    assert_eq!(browser.eval("reads").await, 0);

    browser.click("#live").await;
    browser.until_text("tbody tr", "latecomer").await;
    browser.until_text("#live", "Live").await;
    assert_ne!(browser.eval("reads").await, 0);
}

async fn another_origin_cannot_cancel_a_job(browser: &Browser, ui: &Dashboard, engine: &Engine) {
    let id = insert(engine, "victim").await;
    let (page, cancel) = (
        ui.url(&format!("/jobs/{id}")),
        ui.url(&format!("/jobs/{id}/cancel")),
    );
    let html = Html(format!(
        "<form method=post action={cancel}><button>Win</button></form><a href={page}>Look</a>
         <script>fetch('{cancel}', {{ method: 'POST', mode: 'no-cors', referrerPolicy: 'no-referrer' }})
             .finally(() => window.sent = true)</script>"
    ));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let elsewhere = format!("http://{}", listener.local_addr().unwrap());
    let site = Router::new().route("/", get(async move || html));
    tokio::spawn(axum::serve(listener, site).into_future());

    browser.visit(&elsewhere).await;
    browser.until("window.sent").await;
    browser.click("button").await;
    browser.until_text("h1", "another site").await;
    assert_eq!(state(engine, id).await, JobState::Available);
    assert_has(&browser.console().await.concat(), &["403"]);

    // A link from elsewhere takes one more click.
    browser.visit(&elsewhere).await;
    browser.click("a").await;
    browser.until_text("h1", "another site").await;
    browser.click("#continue").await;
    browser.until_text("h1", "victim").await;
}

async fn signing_in_leads_to_the_page_that_was_wanted(browser: &Browser, database: &TestDatabase) {
    let token = "sixteen-letters-or-more";
    let ui = Dashboard::spawn(Dashboard::command(database).env("BRAIDWAY_UI_TOKEN", token)).await;
    browser.visit(&ui.url("/jobs/2")).await;
    type_in(browser, "[name=token]", token).await;
    browser.click("main button").await;
    browser.until_text("h1", "invoice").await;
    assert_eq!(browser.eval("document.cookie").await, "");
    browser.click("[action='/sign-out'] button").await;
    browser.until_text("h1", "Sign in").await;
}

pub(crate) fn an_outage_is_told_and_the_page_recovers_by_itself() {
    run(async {
        let database = TestDatabase::postgres().await;
        let engine = migrated(&database).await;
        let id = insert(&engine, "patient").await;
        let role = database.role("SUPERUSER").await;
        let proxy = Proxy::start(&role.url);
        let url = proxy.url();
        let ui = Dashboard::spawn(Dashboard::command(&database).env("DATABASE_URL", url)).await;
        let browser = Browser::start().await;
        browser.visit(&ui.url("/jobs/1")).await;

        proxy.outage(Target::All, Fault::Stall);
        let answer = ui.get("/queues").await;
        assert_has(answer.with_status(503), &["database is not answering"]);
        browser.until_text("#stale", "stale").await;
        browser.until_text("h1", "patient").await;

        engine.cancel_job(id).await.unwrap();
        proxy.heal();
        browser.until_text("#state", "cancelled").await;
        assert_eq!(browser.eval("stale.textContent").await, "");

        proxy.outage(Target::All, Fault::Cut);
        browser.visit(&ui.url("/queues")).await;
        browser.until_text("h1", "database is not answering").await;
        proxy.heal();
        browser.until_text("h1", "Queues").await;

        proxy.outage(Target::All, Fault::Stall);
        let greeting = ui.greeting.clone();
        let end = ui.stop(Signal::INT).await;
        let said = greeting + &answer.body + end.success() + &end.stderr;
        assert!(!said.contains(&role.password), "{said}");
    });
}
