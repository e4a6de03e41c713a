//! `braidway jobs insert`.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use braidway::job::Unique;
use braidway::{JobArgs, JobId, JobState};
use braidway_testbed::{TestDatabase, on_both_databases};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::{Outcome, assert_has, braidway, command, feed, migrated, run, signal};

on_both_databases!(
    every_option_reaches_the_row,
    every_digit_is_kept,
    unique_keys_are_those_of_the_library,
    lines_are_read_as_people_save_them,
    a_bad_line_is_named_and_nothing_is_inserted,
    duplicates_among_lines_are_kept_out_and_counted,
    waiting_for_input_blocks_nobody_and_an_interrupt_inserts_nothing,
);

const JOBS: &str = "SELECT count(*) FROM river_job";

async fn lines(database: &TestDatabase, options: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    feed(
        command(database, &["jobs", "insert", "mail"]).args(options),
        input,
    )
    .await
}

async fn every_option_reaches_the_row(database: &TestDatabase) {
    let engine = migrated(database).await;
    let job = async |id| engine.job(JobId(id)).await.unwrap().unwrap();
    let line = r#"jobs insert mail {"to":7} --queue post --priority 3 --max-attempts 2 --tag one,two --tag six --metadata {"by":"ann"} --delay 2d"#;
    let inserted = run(database, line).await;
    assert_eq!(
        inserted.success(),
        "Inserted job 1, which is scheduled in queue post.\n"
    );
    let first = job(1).await;
    assert_eq!(
        (first.priority, first.max_attempts, first.unique_key),
        (3, 2, None)
    );
    assert_eq!(first.tags, ["one", "two", "six"]);
    assert!(first.metadata.contains("ann"));
    let delay = first
        .scheduled_at
        .duration_since(first.created_at)
        .as_mins();
    assert!((2879..=2880).contains(&delay), "{delay}");

    run(
        database,
        "jobs insert mail {} --pending --scheduled-at 2090-01-31T10:00+01:00",
    )
    .await
    .success();
    let second = job(2).await;
    assert_eq!(second.state, JobState::Pending);
    assert_eq!(second.scheduled_at.to_string(), "2090-01-31T09:00:00Z");

    for (line, cause) in [
        ("{to:7}", "line 1 column 2"),
        ("{} --priority 9", "priority 9"),
        ("{} --delay 5", "a number and a unit"),
        ("{} --scheduled-at 2090-01-31T10:00", "offset"),
        (r#"{"to":7} --unique-by-field too"#, "no field too"),
    ] {
        assert_has(
            run(database, &format!("jobs insert mail {line}"))
                .await
                .failure(),
            &[cause],
        );
    }
    assert_eq!(database.sql(JOBS).await, ["2"]);
}

async fn every_digit_is_kept(database: &TestDatabase) {
    migrated(database).await;
    let numbers = [
        "123456789012345678901234567890",
        "0.10000000000000000000010",
    ];
    let json = format!(r#"{{"a":{},"b":{}}}"#, numbers[0], numbers[1]);
    run(
        database,
        &format!("jobs insert mail {json} --metadata {json}"),
    )
    .await
    .success();
    for line in [
        "jobs get 1",
        "jobs get 1 --json",
        "jobs list --json",
        "jobs cancel 1 --json",
    ] {
        let shown = run(database, line).await;
        assert_eq!(
            numbers.map(|number| shown.success().matches(number).count()),
            [2, 2],
            "{shown:?}"
        );
    }
}

#[derive(Serialize, Deserialize)]
struct Mail {
    to: String,
    copies: u8,
}

impl JobArgs for Mail {
    const KIND: &'static str = "mail";
}

async fn unique_keys_are_those_of_the_library(database: &TestDatabase) {
    let engine = migrated(database).await;
    let typed = r#"{ "copies": 2, "to": "\"Zo\u00eb\" <z\/e>" }"#;
    let (unique, century) = (Unique::new, Duration::from_secs(36_500 * 86_400));
    let held = [
        JobState::Available,
        JobState::Pending,
        JobState::Running,
        JobState::Scheduled,
    ];
    for (options, unique) in [
        ("--unique-by-args", unique().by_args()),
        ("--unique-by-field to", unique().by_field("to")),
        ("--unique-by-period 36500d", unique().by_period(century)),
        (
            "--unique-by-queue --unique-exclude-kind",
            unique().by_queue().exclude_kind(),
        ),
        (
            "--unique-by-state available,pending,running,scheduled",
            unique().by_state(held),
        ),
    ] {
        let (to, copies) = ("\"Zoë\" <z/e>".to_owned(), 2);
        let first = engine
            .insert(Mail { to, copies })
            .unique(unique)
            .await
            .unwrap();
        let arguments = ["jobs", "insert", "mail", typed].into_iter();
        let second = braidway(
            database,
            &Vec::from_iter(arguments.chain(options.split(' '))),
        )
        .await;
        assert_has(
            second.success(),
            &[&format!("a duplicate of job {},", first.id)],
        );
    }
    assert_eq!(database.sql(JOBS).await, ["5"]);
}

async fn lines_are_read_as_people_save_them(database: &TestDatabase) {
    migrated(database).await;
    let text = "\u{feff}{\"n\":\"é\"}\r\n\r\n  \n{\"n\":\"è\"}";
    let wide = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for input in [text.as_bytes(), &wide] {
        assert_eq!(
            lines(database, &[], input).await.success(),
            "Inserted 2 jobs.\n"
        );
    }
    let stored = database
        .sql("SELECT args ->> 'n' FROM river_job ORDER BY id")
        .await;
    assert_eq!(stored, ["é", "è", "é", "è"]);
    assert_has(lines(database, &[], "").await.success(), &["has no jobs"]);
}

async fn a_bad_line_is_named_and_nothing_is_inserted(database: &TestDatabase) {
    migrated(database).await;
    let long = format!("{{\"n\":\"{}\"}}", "x".repeat(16 << 20));
    let records: [(&[u8], &str); 5] = [
        (b"{\"n\":}", "at column 6"),
        (b"[{}]", "not an object"),
        (b"{\"n\":\"\xe9\"}", "not UTF-8"),
        (long.as_bytes(), "16 MiB"),
        // Only the library refuses this, after a first batch has been written.
        (br#"{"n":"\u0000"}"#, "NUL"),
    ];
    for (record, cause) in records {
        let input = ["{}\n\n".repeat(1005).as_bytes(), record, b"\n{}\n"].concat();
        assert_has(
            lines(database, &[], input).await.failure(),
            &["line 2011:", cause],
        );
    }
    let option = lines(database, &["--queue", "No"], "{}").await;
    assert!(
        option.failure().starts_with("error: the queue name"),
        "{option:?}"
    );
    assert_eq!(database.sql(JOBS).await, ["0"]);
}

async fn duplicates_among_lines_are_kept_out_and_counted(database: &TestDatabase) {
    migrated(database).await;
    run(database, r#"jobs insert mail {"n":3} --unique-by-args"#)
        .await
        .success();
    let input = String::from_iter([1, 2, 1, 3, 1, 4].map(|n| format!("{{\"n\":{n}}}\n")));
    let outcome = lines(database, &["--unique-by-args", "--json"], input).await;
    assert_eq!(outcome.json(), json!({ "inserted": 3, "duplicates": 3 }));
    assert_has(&outcome.stderr, &["Line 4 is a duplicate of job 1."]);
    assert_eq!(database.sql(JOBS).await, ["4"]);
}

async fn waiting_for_input_blocks_nobody_and_an_interrupt_inserts_nothing(database: &TestDatabase) {
    migrated(database).await;
    let mut slow = command(database, &["jobs", "insert", "mail"]);
    let mut slow = slow.stdin(Stdio::piped()).spawn().unwrap();
    let mut input = slow.stdin.take().unwrap();
    // More than a pipe holds, so some of it has been read.
    let line = format!("{{}}{}\n", " ".repeat(100));
    input.write_all(line.repeat(3000).as_bytes()).await.unwrap();
    run(database, "jobs insert other {}").await.success();
    signal(&slow, Signal::INT);
    assert_eq!(slow.wait().await.unwrap().signal(), Some(2));
    assert_eq!(database.sql(JOBS).await, ["1"]);
}
