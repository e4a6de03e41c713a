//! What a run does when it is stopped, fails, or has its work taken away.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::pipeline::{Report, Status};
use braidway::{BoxError, Error, Table, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use tokio_util::sync::CancellationToken;

use crate::latch::latch;
use crate::numbers::{Load, Number, add, store};

const COUNT: i64 = 20_000;

on_both_databases!(
    a_stopped_run_resumes,
    a_failed_sink_rolls_back_the_other_and_the_run_resumes,
    a_missing_table_is_named_and_nothing_is_lost,
    a_commit_is_tried_again_without_repeating_the_stages,
    work_that_a_worker_has_lost_is_done_once,
    work_that_keeps_killing_its_workers_fails_the_run_until_it_is_run_again,
    stored_chunks_that_no_longer_fit_stop_the_run_and_are_kept,
    a_truncated_file_fails_the_call_and_its_whole_copy_loads_once,
    a_file_repaired_beyond_what_was_read_continues_its_run,
    a_file_changed_within_what_was_read_is_refused,
    a_type_that_is_no_row_stops_the_run,
);

/// Stops a run once all its items are on the durable edge `edge`.
async fn stop_with_items_held(load: &Load<'_>) -> Report {
    let all_held = CancellationToken::new();
    let (keep_shut, gate) = latch();
    let pipeline = load
        .read()
        .durable("edge")
        .filter("gate", move |_| !gate.wait());
    let run = store(pipeline).run(&load.engine).on_progress(|now| {
        if now.account.held == COUNT as u64 {
            all_held.cancel();
        }
    });
    // The gate opens only once the run has given its work back.
    let open_gate = async {
        all_held.cancelled().await;
        load.database
            .until("SELECT count(*) FROM braidway_process", &["0"])
            .await;
        drop(keep_shut);
    };
    let run = run.stop_on(all_held.cancelled()).grace(Duration::ZERO);
    tokio::join!(run.into_future(), open_gate).0.unwrap()
}

async fn finish(load: &Load<'_>) {
    let report = store(load.read().durable("edge"))
        .run(&load.engine)
        .await
        .unwrap();
    assert_eq!(
        report.account.to_string(),
        "20000 read = 20000 written + 0 rejected"
    );
    load.assert_loaded(COUNT).await;
}

async fn a_stopped_run_resumes(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;

    let report = stop_with_items_held(&load).await;

    assert_eq!(report.status, Status::Stopped);
    assert_eq!(
        report.account.to_string(),
        "20000 read = 0 written + 0 rejected + 20000 held"
    );
    let unfinished = "SELECT DISTINCT worker, deaths FROM braidway_chunk";
    assert_eq!(database.sql(unfinished).await, ["NULL|0"]);
    finish(&load).await;
}

async fn a_failed_sink_rolls_back_the_other_and_the_run_resumes(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let add_then_fail = async |tx: &mut Transaction, numbers: &[Number]| {
        add(tx, numbers).await?;
        match numbers.iter().any(|number| number.n == 10_000) {
            true => Err("a bug".into()),
            false => Ok(()),
        }
    };
    let pipeline = load
        .read()
        .durable("edge")
        .write("store", Table::named("numbers"));

    let error = pipeline
        .write_with("sum", add_then_fail)
        .run(&load.engine)
        .await
        .unwrap_err();

    assert!(
        matches!(&error, Error::Sink { sink, .. } if sink == "sum"),
        "{error}"
    );
    let state = "SELECT state, (SELECT count(*) FROM numbers WHERE n = 10000) FROM braidway_run";
    assert_eq!(database.sql(state).await, ["failed|0"]);
    finish(&load).await;
}

async fn a_missing_table_is_named_and_nothing_is_lost(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let run = load
        .read()
        .write("store", Table::named("nubmers"))
        .run(&load.engine);

    let message = run.await.unwrap_err().to_string();

    assert!(
        message.contains("sink `store`") && message.contains("nubmers"),
        "{message}"
    );
    finish(&load).await;
}

async fn a_commit_is_tried_again_without_repeating_the_stages(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let (staged, calls) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (counter, postgres) = (staged.clone(), database.is_postgres());
    let flaky = async move |tx: &mut Transaction, numbers: &[Number]| -> Result<(), BoxError> {
        add(tx, numbers).await?;
        match (calls.fetch_add(1, SeqCst), postgres) {
            (3.., _) => {}
            (_, true) => drop(
                tx.query("SELECT pg_terminate_backend(pg_backend_pid())")
                    .execute()
                    .await?,
            ),
            (_, false) => Err(sqlx::Error::PoolTimedOut)?,
        }
        Ok(())
    };
    let pipeline = load
        .read()
        .filter("count", move |_| counter.fetch_add(1, SeqCst) < u64::MAX);

    let pipeline = pipeline
        .write("store", Table::named("numbers"))
        .write_with("sum", flaky);
    pipeline.run(&load.engine).await.unwrap();

    assert_eq!(staged.load(SeqCst), COUNT as u64);
    load.assert_loaded(COUNT).await;
}

/// Runs with the first item of each segment held up until `sql` has been run.
async fn run_with_interference(load: &Load<'_>, sql: &'static str) -> Result<Report, Error> {
    let (reached, mut has_reached) = tokio::sync::mpsc::channel(2);
    let mut gates = Vec::new();
    let mut gate = || {
        let (open, opened) = latch();
        gates.push(open);
        let (reached, once) = (reached.clone(), std::sync::Once::new());
        move |number| {
            once.call_once(|| reached.try_send(()).unwrap());
            opened.wait();
            number
        }
    };
    let pipeline = load
        .read()
        .map("first gate", gate())
        .durable("edge")
        .map("second gate", gate());
    let interfere = async {
        for gate in gates {
            has_reached.recv().await;
            load.database.sql(sql).await;
            drop(gate);
        }
    };
    tokio::select! {
        report = store(pipeline).run(&load.engine).into_future() => report,
        never = async { interfere.await; std::future::pending().await } => never,
    }
}

async fn work_that_a_worker_has_lost_is_done_once(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    run_with_interference(
        &load,
        "UPDATE braidway_split SET worker = 1; UPDATE braidway_chunk SET worker = 1",
    )
    .await
    .unwrap();
    load.assert_loaded(COUNT).await;
}

async fn work_that_keeps_killing_its_workers_fails_the_run_until_it_is_run_again(
    database: &TestDatabase,
) {
    let load = Load::new(database, COUNT).await;
    let run = || store(load.read().durable("edge")).run(&load.engine);
    for table in ["braidway_split", "braidway_chunk"] {
        run().crash_after_commit(1).await.unwrap();
        database
            .sql(&format!("UPDATE {table} SET worker = 1, deaths = 24"))
            .await;
        let message = run().await.unwrap_err().to_string();
        assert!(
            message.contains("25 processes in a row have died"),
            "{message}"
        );
    }
    finish(&load).await;
}

async fn stored_chunks_that_no_longer_fit_stop_the_run_and_are_kept(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    stop_with_items_held(&load).await;

    let other_edges = store(load.read())
        .run(&load.engine)
        .await
        .unwrap_err()
        .to_string();
    assert!(other_edges.contains(r#"["edge"]"#), "{other_edges}");

    let other_type = load
        .read()
        .map("n", |number| number.n)
        .durable("edge")
        .map("back", |n| Number { n });
    let other_type = store(other_type)
        .run(&load.engine)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        other_type.contains("no longer fits its type"),
        "{other_type}"
    );

    finish(&load).await;
}

async fn a_truncated_file_fails_the_call_and_its_whole_copy_loads_once(database: &TestDatabase) {
    use std::io::Read;
    let load = Load::new(database, COUNT).await;
    let mut gzip = Vec::new();
    let plain = std::fs::File::open(&load.file).unwrap();
    flate2::read::GzEncoder::new(plain, Default::default())
        .read_to_end(&mut gzip)
        .unwrap();
    std::fs::write(&load.file, &gzip[..gzip.len() - 100]).unwrap();

    let error = store(load.read()).run(&load.engine).await.unwrap_err();

    assert!(matches!(error, Error::Source(_)), "{error}");
    let loaded = "SELECT count(*) - count(DISTINCT n), count(*) - coalesce(max(n), 0) FROM numbers";
    assert_eq!(database.sql(loaded).await, ["0|0"]);

    std::fs::write(&load.file, &gzip).unwrap();
    finish(&load).await;
    let mut text = String::new();
    flate2::read::GzDecoder::new(&*gzip)
        .read_to_string(&mut text)
        .unwrap();
    std::fs::write(&load.file, text).unwrap();
    finish(&load).await;
}

/// Fails a run after it has committed part of the file, and returns the file's text.
async fn fail_part_way(load: &Load<'_>) -> String {
    let text = std::fs::read_to_string(&load.file).unwrap();
    let run = || store(load.read()).run(&load.engine);
    run().crash_after_commit(1).await.unwrap();
    std::fs::write(&load.file, text.replace("\n19999\n", "\n\"19999\n")).unwrap();
    let message = run().await.unwrap_err().to_string();
    assert!(message.contains("never closed"), "{message}");
    assert_ne!(
        load.database.sql("SELECT count(*) FROM numbers").await,
        ["0"]
    );
    text
}

async fn a_file_repaired_beyond_what_was_read_continues_its_run(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    std::fs::write(&load.file, fail_part_way(&load).await).unwrap();
    finish(&load).await;
}

async fn a_file_changed_within_what_was_read_is_refused(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let text = fail_part_way(&load).await;
    std::fs::write(&load.file, text.replace("\n2\n3\n", "\n3\n2\n")).unwrap();

    let message = store(load.read())
        .run(&load.engine)
        .await
        .unwrap_err()
        .to_string();

    assert!(
        message.contains("numbers.csv: the file has changed other than by growing"),
        "{message}"
    );
    database
        .sql("DELETE FROM numbers; UPDATE total SET sum = 0")
        .await;
    assert!(
        load.engine
            .delete_run(braidway::pipeline::RunId(1))
            .await
            .unwrap()
    );
    finish(&load).await;
}

async fn a_type_that_is_no_row_stops_the_run(database: &TestDatabase) {
    let load = Load::new(database, COUNT).await;
    let pairs = load.read().map("pair", |number| (number.n, number.n));

    let error = pairs
        .write("store", Table::named("numbers"))
        .run(&load.engine)
        .await
        .unwrap_err();

    assert!(error.to_string().contains("must be a struct"), "{error}");
    finish(&load).await;
}
