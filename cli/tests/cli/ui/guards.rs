//! What the dashboard refuses.

use braidway::job::AnyJob;
use braidway::{Engine, JobId, JobState};
use braidway_testbed::{TestDatabase, run};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dashboard::{Dashboard, send};
use crate::harness::{assert_has, command, finish, migrated, state};

const TOKEN: &str = "correct-horse-battery-staple";
const CANCEL: &str = "/jobs/1/cancel";

/// Runs `test` on a dashboard whose database has one job.
fn with_dashboard(options: &[&str], test: impl AsyncFnOnce(Dashboard, Engine)) {
    run(async {
        let database = TestDatabase::sqlite().await;
        let engine = migrated(&database).await;
        engine
            .insert(AnyJob::raw("payroll", json!({})))
            .await
            .unwrap();
        test(Dashboard::start(&database, options).await, engine).await;
    });
}

#[test]
fn only_loopback_goes_without_a_sound_token() {
    run(async {
        // The file does not exist, so a dashboard that was let through would not listen either.
        let database = TestDatabase::sqlite().await;
        for (options, complaint) in [
            ("--listen 0.0.0.0:0", "0.0.0.0 needs a token"),
            ("--listen [::]:0", ":: needs a token"),
            ("--allow-host ops.test", "--allow-host needs a token"),
            ("--allow-host https://ops.test", "a name alone"),
            ("--token hunter2", "16 to 512"),
            ("--token hunter2;hunter2;hunter2", "16 to 512"),
        ] {
            let mut command = command(&database, &["ui"]);
            command.env_remove("BRAIDWAY_UI_TOKEN");
            let outcome = finish(command.args(options.split(' '))).await;
            assert_has(outcome.failure(), &[complaint]);
            assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
        }
        let mut help = command(&database, &["ui", "--help"]);
        let help = finish(help.env("BRAIDWAY_UI_TOKEN", TOKEN)).await;
        assert_has(help.success(), &["[default: 127.0.0.1:"]);
        assert!(!help.stdout.contains(TOKEN));
    });
}

#[test]
fn a_foreign_host_is_told_nothing() {
    with_dashboard(&[], async |ui, _| {
        for host in ["localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9"] {
            let answer = send(ui.port, "GET", "/jobs", &[("host", host)], "").await;
            assert_has(answer.with_status(200), &["payroll"]);
        }
        let foreign = "evil.test localhost.evil.test 127.0.0.1.evil.test evil.test@localhost \
                       192.0.2.1 0.0.0.0";
        for host in foreign.split_whitespace().chain([""]) {
            let answer = send(ui.port, "GET", "/jobs", &[("host", host)], "").await;
            let page = answer.with_status(403);
            assert!(!page.contains("payroll") && !page.contains("test.db"));
        }
    });
}

#[test]
fn another_site_or_port_neither_reads_nor_changes() {
    with_dashboard(&[], async |ui, engine| {
        let (own, longer) = (ui.url(""), ui.url("0"));
        for headers in [
            &[("sec-fetch-site", "cross-site")][..],
            &[("sec-fetch-site", "same-site")],
            &[("sec-fetch-site", "same-site"), ("origin", &own)],
            &[("origin", "http://evil.test")],
            &[("origin", "http://127.0.0.1")],
            &[("origin", &longer)],
            &[("origin", "null")],
        ] {
            for (method, path) in [("POST", CANCEL), ("GET", "/jobs"), ("POST", "/sign-out")] {
                let answer = send(ui.port, method, path, headers, "").await;
                assert!(!answer.with_status(403).contains("payroll"));
            }
        }
        ui.get(CANCEL).await.with_status(405);
        assert_eq!(state(&engine, JobId(1)).await, JobState::Available);

        let headers = [("sec-fetch-site", "same-origin"), ("origin", &own)];
        let answer = send(ui.port, "POST", CANCEL, &headers, "").await;
        assert_eq!((answer.status, answer.header("location")), (303, "/jobs/1"));
        assert_eq!(state(&engine, JobId(1)).await, JobState::Cancelled);
    });
}

#[test]
fn a_token_is_needed_for_every_page_and_is_never_shown() {
    let options = ["--token", TOKEN, "--allow-host", "Ops.test"];
    with_dashboard(&options, async |ui, engine| {
        let jobs = async |headers: &[_]| send(ui.port, "GET", "/jobs", headers, "").await;
        for path in ["/", "/jobs", "/jobs/1", "/queues", "/runs", "/nowhere"] {
            let answer = ui.get(path).await;
            assert_has(answer.with_status(401), &["Sign in"]);
            assert!(!answer.body.contains("test.db"));
        }
        ui.post(CANCEL, "").await.with_status(401);
        assert_eq!(state(&engine, JobId(1)).await, JobState::Available);

        let guesses = ["", &TOKEN[..16], &format!("{TOKEN}x")].map(str::to_owned);
        let cookies = guesses
            .each_ref()
            .map(|g| format!("braidway_{}={g}", ui.port));
        let bearers = guesses.each_ref().map(|guess| format!("Bearer {guess}"));
        for ((guess, cookie), bearer) in guesses.iter().zip(&cookies).zip(&bearers) {
            let refused = ui.post("/sign-in", &format!("token={guess}")).await;
            assert_eq!((refused.status, refused.header("set-cookie")), (401, ""));
            jobs(&[("cookie", &**cookie)]).await.with_status(401);
            jobs(&[("authorization", bearer)]).await.with_status(401);
        }

        let proxied = [("host", "ops.test"), ("origin", "https://ops.test")];
        let form = format!("token={TOKEN}");
        let welcome = send(ui.port, "POST", "/sign-in", &proxied, &form).await;
        let (cookie, attributes) = welcome.header("set-cookie").split_once("; ").unwrap();
        assert_eq!(attributes, "Path=/; HttpOnly; SameSite=Strict; Secure");
        let (cookies, bearer) = (format!("a=b; {cookie}"), format!("Bearer {TOKEN}"));
        for proof in [("cookie", &*cookies), ("authorization", &bearer)] {
            let answer = jobs(&[proof, ("host", "ops.test")]).await;
            assert!(!answer.with_status(200).contains(TOKEN));
            jobs(&[proof, ("host", "evil.test")]).await.with_status(403);
        }

        let greeting = ui.greeting.clone();
        let end = ui.stop(Signal::INT).await;
        assert!(!(greeting + &end.stdout + &end.stderr).contains(TOKEN));
    });
}

#[test]
fn every_route_is_behind_every_guard() {
    let reads = "/ /jobs /jobs/1 /queues /processes /runs /runs/1 /runs/1/cancel /runs/1/rejects \
                 /runs/1/rejects.csv";
    let changes = "/jobs/1/retry /jobs/1/cancel /queues/pause /queues/resume /runs/1/pause \
                   /runs/1/resume /runs/1/cancel /runs/1/retry-rejects";
    with_dashboard(&["--token", TOKEN, "--read-only"], async |ui, _| {
        let bearer = format!("Bearer {TOKEN}");
        let proof = ("authorization", &*bearer);
        let refusals = [
            (&[][..], 401, "Sign in"),
            (&[proof, ("host", "evil.test")], 403, "Unknown host"),
            (
                &[proof, ("origin", "http://evil.test")],
                403,
                "another site",
            ),
            (
                &[proof, ("sec-fetch-site", "cross-site")],
                403,
                "another site",
            ),
            (&[proof], 403, "--read-only"),
        ];
        for (method, paths, guards) in [("GET", reads, 4), ("POST", changes, 5)] {
            for path in paths.split_whitespace() {
                for (headers, status, cause) in &refusals[..guards] {
                    let answer = send(ui.port, method, path, headers, "").await;
                    assert_has(answer.with_status(*status), &[cause]);
                }
            }
        }
    });
}

#[test]
fn signing_in_leads_only_to_the_dashboards_own_pages() {
    with_dashboard(&["--token", TOKEN], async |ui, _| {
        for (next, location) in [
            ("/jobs?kind=a", "/jobs?kind=a"),
            ("//evil.test", "/"),
            ("/%5Cevil.test", "/"),
            ("/%09/evil.test", "/"),
            ("https://evil.test", "/"),
            ("/%0D%0ASet-Cookie:a=b", "/"),
        ] {
            let form = format!("token={TOKEN}&next={next}");
            let answer = ui.post("/sign-in", &form).await;
            assert_eq!((answer.status, answer.header("location")), (303, location));
        }
    });
}

#[test]
fn read_only_has_no_buttons_and_changes_nothing() {
    with_dashboard(&["--read-only"], async |ui, engine| {
        for path in ["/jobs/1", "/queues"] {
            let answer = ui.get(path).await;
            assert!(!answer.with_status(200).contains(r#"method="post""#));
        }
        for path in [CANCEL, "/jobs/1/retry", "/queues/pause", "/runs/1/cancel"] {
            let answer = ui.post(path, "queue=default").await;
            assert_has(answer.with_status(403), &["--read-only"]);
        }
        assert_eq!(state(&engine, JobId(1)).await, JobState::Available);
    });
}

#[test]
fn every_answer_forbids_framing_sniffing_storing_and_inline_code() {
    with_dashboard(&[], async |ui, _| {
        for answer in [
            ui.get("/jobs").await,
            ui.get("/nowhere").await,
            ui.get("/assets/dashboard.js").await,
            ui.post(CANCEL, "").await,
            ui.post("/queues/pause", "nonsense").await,
            send(ui.port, "GET", "/", &[("host", "evil.test")], "").await,
        ] {
            let policy = answer.header("content-security-policy");
            assert_has(policy, &["default-src 'none'", "frame-ancestors 'none'"]);
            assert!(!policy.contains("unsafe"));
            assert_eq!(answer.header("x-content-type-options"), "nosniff");
            assert_eq!(answer.header("cache-control"), "no-store");
        }
    });
}

pub(crate) fn large_and_slow_requests_are_cut_off_and_hold_up_nobody() {
    with_dashboard(&[], async |ui, engine| {
        let large = "x".repeat(16 * 1024 + 1);
        ui.post(CANCEL, &large).await.with_status(413);

        let head = format!("POST {CANCEL} HTTP/1.1\r\nhost: localhost\r\n");
        let short_body = format!("{head}content-length: 9\r\n\r\nx");
        let mut stalled = Vec::new();
        // More than there are turns at the database.
        for start in ["", &head].into_iter().chain([&*short_body; 20]) {
            let mut stream = TcpStream::connect(("127.0.0.1", ui.port)).await.unwrap();
            stream.write_all(start.as_bytes()).await.unwrap();
            stalled.push((stream, start == short_body));
        }
        ui.get("/jobs").await.with_status(200);
        for (mut stream, has_head) in stalled {
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            assert!(!has_head || answer.starts_with("HTTP/1.1 408"), "{answer}");
        }
        assert_eq!(state(&engine, JobId(1)).await, JobState::Available);
    });
}

#[test]
fn ctrl_c_or_a_request_to_terminate_stops_it_cleanly_though_a_client_lingers() {
    for how in [Signal::INT, Signal::TERM] {
        with_dashboard(&[], async |ui, _| {
            assert_eq!(ui.greeting, format!("The dashboard is at {}\n", ui.url("")));
            let _lingering = TcpStream::connect(("127.0.0.1", ui.port)).await.unwrap();
            ui.get("/jobs").await.with_status(200);
            let end = ui.stop(how).await;
            assert_eq!((end.success(), &*end.stderr), ("", ""));
        });
    }
}
