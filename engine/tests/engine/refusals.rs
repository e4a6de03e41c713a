//! An item that a sink refuses is set aside alone.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use braidway::pipeline::{JsonLinesFile, Report};
use braidway::{Error, Table, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use serde::Serialize;

use crate::numbers::{Load, Number, add, store};

on_both_databases!(
    one_bad_row_leaves_its_neighbours_and_repeats_no_stage,
    a_closure_sinks_refusals_and_panics_reject_one_item_each,
    a_deferred_constraint_rejects_only_the_row_that_breaks_it,
    of_two_rows_with_one_key_the_later_is_rejected,
    a_search_keeps_what_has_passed_and_halves_for_each_clash,
    an_outage_during_the_search_rejects_nothing_more,
    a_missing_column_stops_the_run_and_rejects_nothing,
    too_many_bytes_refused_in_one_commit_stop_the_run,
);

/// Checks that exactly these of the numbers up to 1,000 were rejected, by `sink`, and that the rest
/// are in the table and the sum. Returns the reasons.
async fn assert_rejected(load: &Load<'_>, report: &Report, sink: &str, bad: &[i64]) -> Vec<String> {
    let (kept, sum) = (1000 - bad.len(), 500_500 - bad.iter().sum::<i64>());
    let account = format!("1000 read = {kept} written + {} rejected", bad.len());
    assert_eq!(report.account.to_string(), account);
    let stored = "SELECT count(*), sum(n), (SELECT sum FROM total) FROM numbers";
    assert_eq!(
        load.database.sql(stored).await,
        [format!("{kept}|{sum}|{sum}")]
    );
    let rejects = load.rejects(report).await;
    let found = rejects
        .iter()
        .map(|reject| (&*reject.stage, reject.line as i64, reject.content.clone()));
    let expected = bad.iter().map(|n| (sink, n + 1, n.to_string()));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    rejects.into_iter().map(|reject| reject.reason).collect()
}

async fn one_bad_row_leaves_its_neighbours_and_repeats_no_stage(database: &TestDatabase) {
    let load = Load::new(database, 1000).await;
    database
        .sql(
            "DROP TABLE numbers; CREATE TABLE numbers (n bigint CONSTRAINT lucky CHECK (n <> 400))",
        )
        .await;
    let (paid, copy) = (
        Arc::new(AtomicUsize::new(0)),
        database.folder().join("copy"),
    );
    let calls = paid.clone();
    let pipeline = load.read().map("paid call", move |number| {
        calls.fetch_add(1, SeqCst);
        number
    });

    let pipeline = store(pipeline).write("copy", JsonLinesFile::create(&copy));
    let report = pipeline.run(&load.engine).await.unwrap();

    let reasons = assert_rejected(&load, &report, "store", &[400]).await;
    assert!(reasons[0].contains("lucky"), "{reasons:?}");
    assert_eq!(paid.load(SeqCst), 1000);
    let kept = (1..=1000)
        .filter(|&n| n != 400)
        .map(|n| format!("{{\"n\":{n}}}\n"));
    assert_eq!(
        std::fs::read_to_string(copy).unwrap(),
        String::from_iter(kept)
    );
}

async fn a_closure_sinks_refusals_and_panics_reject_one_item_each(database: &TestDatabase) {
    let load = Load::new(database, 1000).await;
    database
        .sql("CREATE TABLE least (n bigint CONSTRAINT big CHECK (n > 2))")
        .await;
    let pipeline = store(load.read()).write_with("picky", async |tx, numbers| {
        tx.query("INSERT INTO least VALUES ($1)")
            .bind(numbers[0].n)
            .execute()
            .await?;
        assert!(numbers.iter().all(|number| number.n != 1000), "a bug");
        Ok(())
    });

    let report = pipeline.run(&load.engine).await.unwrap();

    let reasons = assert_rejected(&load, &report, "picky", &[1, 2, 1000]).await;
    assert!(
        reasons[0].contains("big") && reasons[2] == "panicked: a bug",
        "{reasons:?}"
    );
}

async fn a_deferred_constraint_rejects_only_the_row_that_breaks_it(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Node {
        n: i64,
        parent: i64,
    }
    let load = Load::new(database, 1000).await;
    database.sql("DROP TABLE numbers; CREATE TABLE numbers (n bigint PRIMARY KEY, parent bigint REFERENCES numbers DEFERRABLE INITIALLY DEFERRED)").await;
    // 3 and 500 are sound, but only once a later row is there.
    let parent = |n| match n {
        3 => 500,
        500 => 900,
        400 => -1,
        _ => 1,
    };
    let pipeline = load
        .read()
        .map("link", move |Number { n }| Node {
            n,
            parent: parent(n),
        })
        .write("store", Table::named("numbers"))
        .write_with("sum", async |tx, nodes| {
            add(
                tx,
                &Vec::from_iter(nodes.iter().map(|node| Number { n: node.n })),
            )
            .await
        });

    let report = pipeline.run(&load.engine).await.unwrap();

    let reasons = assert_rejected(&load, &report, "store", &[400]).await;
    assert!(
        reasons[0].to_lowercase().contains("foreign key"),
        "{reasons:?}"
    );
}

async fn of_two_rows_with_one_key_the_later_is_rejected(database: &TestDatabase) {
    let load = Load::new(database, 9000).await;
    database
        .sql("CREATE UNIQUE INDEX once ON numbers (n)")
        .await;
    let repeat = |Number { n }| Number {
        n: if n > 8998 { 8998 } else { n },
    };

    let pipeline = store(load.read().durable("edge").map("repeat", repeat));
    let report = pipeline.run(&load.engine).await.unwrap();

    load.assert_loaded(8998).await;
    let rejects = load.rejects(&report).await;
    let rejects = Vec::from_iter(rejects.iter().map(|reject| (reject.line, &*reject.content)));
    assert_eq!(rejects, [(9000, r#"{"n":8999}"#), (9001, r#"{"n":9000}"#)]);
}

async fn a_search_keeps_what_has_passed_and_halves_for_each_clash(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Line {
        id: i64,
        parent: i64,
    }
    const ITEMS: usize = 512;
    const CLASHES: usize = 8;
    let load = Load::new(database, ITEMS as i64).await;
    let tables = "CREATE TABLE parents (id bigint PRIMARY KEY); INSERT INTO parents VALUES (1);
                  CREATE TABLE lines (id bigint UNIQUE, parent bigint REFERENCES parents)";
    database.sql(tables).await;
    // With two rows to an item, the table names none. Keys repeat and parents are missing in turn.
    let lines = Table::named("lines").rows(|&Number { n }: &Number| {
        let (id, parent) = match n % 128 {
            40 => (1, 1),
            104 => (n, 2),
            _ => (n, 1),
        };
        [Line { id: -n, parent: 1 }, Line { id, parent }]
    });
    let trials = Arc::new([0, 0].map(AtomicUsize::new));
    let counts = trials.clone();
    let counted = load.read().write_with("count", async move |_, numbers| {
        counts[0].fetch_add(1, SeqCst);
        counts[1].fetch_add(numbers.len(), SeqCst);
        Ok(())
    });

    let report = counted.write("lines", lines).run(&load.engine).await;

    assert_eq!(report.unwrap().account.rejected, CLASHES as u64);
    let [calls, items] = [0, 1].map(|count| trials[count].load(SeqCst));
    let halvings = (ITEMS / CLASHES).ilog2() as usize;
    assert!(calls <= CLASHES * (2 * halvings + 3), "{calls} calls");
    let passes = CLASHES.ilog2() as usize + 5;
    assert!(items <= ITEMS * passes, "{items} items");
}

async fn an_outage_during_the_search_rejects_nothing_more(database: &TestDatabase) {
    let load = Load::new(database, 1000).await;
    // Unlike a table, a closure does not say which row it refuses.
    database
        .sql("CREATE TABLE picky (n bigint CHECK (n <> 400))")
        .await;
    let picky = async |tx: &mut Transaction, _: &[Number]| {
        let copy = tx.query("INSERT INTO picky SELECT n FROM numbers WHERE n = 400");
        Ok(copy.execute().await.map(drop)?)
    };
    let struck = Arc::new(AtomicBool::new(false));
    let once = struck.clone();
    let flaky = async move |tx: &mut Transaction, numbers: &[Number]| {
        if numbers.len() > 1 || once.swap(true, SeqCst) {
            return Ok(());
        }
        if tx.postgres().is_some() {
            // Even a panic over a lost connection is not the item's fault.
            tx.query("SELECT pg_terminate_backend(pg_backend_pid())")
                .execute()
                .await
                .unwrap();
        }
        Err(sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into()).into())
    };

    let pipeline = store(load.read())
        .write_with("picky", picky)
        .write_with("flaky", flaky);
    let report = pipeline.run(&load.engine).await.unwrap();

    assert!(struck.load(SeqCst));
    assert_rejected(&load, &report, "picky", &[400]).await;
}

async fn a_missing_column_stops_the_run_and_rejects_nothing(database: &TestDatabase) {
    let load = Load::new(database, 10).await;
    database.sql("ALTER TABLE numbers RENAME n TO m").await;

    let error = store(load.read()).run(&load.engine).await.unwrap_err();

    assert!(
        matches!(&error, Error::Sink { sink, .. } if sink == "store"),
        "{error}"
    );
    assert_eq!(
        database.sql("SELECT count(*) FROM braidway_reject").await,
        ["0"]
    );
}

async fn too_many_bytes_refused_in_one_commit_stop_the_run(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    // Each reject keeps the whole record.
    std::fs::write(&load.file, format!("n,pad\n1,{}\n", "x".repeat(1 << 20))).unwrap();
    let table = |check| format!("DROP TABLE numbers; CREATE TABLE numbers (n bigint {check})");
    database.sql(&table("CONSTRAINT few CHECK (n < 5)")).await;
    let many = |_| (1..=300).map(|n| Number { n });
    let run = || store(load.read().flat_map("many", many)).run(&load.engine);

    let message = run().await.unwrap_err().to_string();

    assert!(
        message.contains("in one commit take over 256 MiB") && message.contains("few"),
        "{message}"
    );
    database.sql(&table("CHECK (n < 300)")).await;
    assert_eq!(run().await.unwrap().account.rejected, 1);
    load.assert_loaded(299).await;
}
