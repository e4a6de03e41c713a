//! `braidway runs`.

use braidway::pipeline::{ExportFormat, RunId};
use braidway::{Engine, JsonLines, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::harness::{UNRULY, assert_has, assert_tame, command, finish, migrated, run};
use crate::terminal::Terminal;

on_both_databases!(
    runs_are_listed_and_shown,
    rejects_are_listed_exported_and_retried,
    a_run_is_paused_resumed_and_cancelled_with_consent,
    a_run_is_deleted_with_consent,
);

#[derive(Serialize, Deserialize)]
struct Order {
    cents: i64,
}

fn orders(database: &TestDatabase, name: &str) -> Pipeline<Order> {
    let file = database.folder().join("orders.jsonl");
    Pipeline::read(name, JsonLines::open(file)).durable("read")
}

/// Finishes a run that writes one order and rejects two.
async fn load(database: &TestDatabase, name: &str) -> Engine {
    let engine = migrated(database).await;
    engine
        .define("CREATE TABLE IF NOT EXISTS orders (cents bigint)")
        .await
        .unwrap();
    let file = database.folder().join("orders.jsonl");
    std::fs::write(&file, "{\"cents\":5}\n{\"cents\":-1}\n{\"cents\":-2}\n").unwrap();
    let check = |order: Order| match order.cents {
        0.. => Ok(order),
        _ => Err(format!("=negative {UNRULY}")),
    };
    let pipeline = orders(database, name)
        .try_map("check", check)
        .write("store", Table::named("orders"));
    pipeline.run(&engine).reject_limit(1.0).await.unwrap();
    engine
}

async fn runs_are_listed_and_shown(database: &TestDatabase) {
    load(database, "north").await;
    load(database, "south").await;
    let first = run(database, "runs list --limit 1").await;
    assert_has(first.success(), &["2 south finished 100% 3 1 2 0"]);
    assert_has(&first.stderr, &["--after 2"]);
    for options in ["--after 2", "--pipeline north"] {
        let page = run(database, &format!("runs list --json {options}"))
            .await
            .json();
        assert_eq!(
            (&page["runs"][0]["id"], &page["next"]),
            (&json!(1), &Value::Null)
        );
    }
    let shown = run(database, "runs show 1").await;
    assert_has(
        shown.success(),
        &["3 read = 1 written + 2 rejected", "check stage read 1 2 0"],
    );
    for verb in [
        "show",
        "pause",
        "cancel",
        "rejects",
        "retry-rejects",
        "rejects --format csv",
        "rejects --format source",
        "rejects --by-cause",
    ] {
        let outcome = run(database, &format!("runs {verb} 9")).await;
        assert_has(outcome.failure(), &["run 9 does not exist"]);
    }
    assert_has(
        run(database, "runs pause 1").await.failure(),
        &["run 1 is finished"],
    );
}

async fn rejects_are_listed_exported_and_retried(database: &TestDatabase) {
    let engine = load(database, "north").await;
    let listed = run(database, "runs rejects 1 --limit 1").await;
    assert_has(listed.success(), &["2 check =negative"]);
    assert_has(&listed.stderr, &["There are more rejects."]);
    assert_tame(&listed.stdout);

    let mut csv = Vec::new();
    engine
        .export_rejects(RunId(1), ExportFormat::Csv, &mut csv)
        .await
        .unwrap();
    let to_csv = ["runs", "rejects", "1", "--format", "csv"];
    assert_eq!(
        finish(&mut command(database, &to_csv))
            .await
            .success()
            .as_bytes(),
        csv
    );
    assert_tame(&Terminal::start(database, &to_csv).finish().await.1);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    finish(command(database, &to_csv).stdout(writer))
        .await
        .success();

    let lines = run(database, "runs rejects 1 --format jsonl").await;
    assert_tame(lines.success());
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let exported = Value::from_iter(lines.stdout.lines().map(parse));
    assert_eq!(exported[1]["reason"], format!("=negative {UNRULY}"));
    assert_eq!(
        run(database, "runs rejects 1 --json").await.json()["rejects"],
        exported
    );

    assert_eq!(
        run(database, "runs retry-rejects 1 --json").await.json()["retried"],
        2
    );
    let marked = run(database, "runs rejects 1 --json").await.json();
    assert_eq!(marked["rejects"], exported);

    let fixed = orders(database, "north").try_map("check", Ok::<_, String>);
    let fixed = fixed.write("store", Table::named("orders"));
    assert_eq!(fixed.run(&engine).await.unwrap().account.written, 3);
    for line in ["runs rejects 1", "runs rejects 1 --by-cause"] {
        let listed = run(database, line).await;
        assert_eq!(listed.success(), "Run 1 has no rejects.\n");
    }
}

async fn a_run_is_paused_resumed_and_cancelled_with_consent(database: &TestDatabase) {
    let engine = migrated(database).await;
    let file = database.folder().join("orders.jsonl");
    std::fs::write(file, "{\"cents\":5}\n{\"cents\":6}\n").unwrap();
    let broken = orders(database, "north").write_with("store", async |_, _| Err("no ink".into()));
    broken.run(&engine).await.unwrap_err();
    run(database, "runs resume 1").await.success();
    let state = "SELECT state, (SELECT count(*) FROM braidway_chunk) FROM braidway_run";
    run(database, "runs pause 1").await.success();
    assert_has(
        run(database, "runs cancel 1").await.failure(),
        &["removes the 2 items", "--yes"],
    );
    assert_eq!(database.sql(state).await, ["paused|1"]);
    let resumed = run(database, "runs resume 1 --json").await.json();
    assert_eq!(
        (&resumed["state"], &resumed["parts"][1]["backlog"]["items"]),
        (&json!("running"), &json!(2))
    );

    let (status, screen) = Terminal::start(database, &["runs", "cancel", "1"])
        .answer("y\n")
        .await;
    assert!(
        status.success() && screen.contains("Run 1 is cancelled."),
        "{screen}"
    );
    assert_eq!(database.sql(state).await, ["cancelled|0"]);
}

async fn a_run_is_deleted_with_consent(database: &TestDatabase) {
    load(database, "north").await;
    let left = "SELECT (SELECT count(*) FROM braidway_run), (SELECT count(*) FROM braidway_reject)";
    assert_has(
        run(database, "runs delete 1").await.failure(),
        &["2 rejects", "would write it again", "--yes"],
    );
    assert_eq!(database.sql(left).await, ["1|2"]);

    run(database, "runs delete 1 --yes").await.success();

    assert_eq!(database.sql(left).await, ["0|0"]);
    run(database, "runs delete 1 --yes").await.failure();
}
