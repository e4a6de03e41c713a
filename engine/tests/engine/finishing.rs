//! Naming a run, bounding its rejects, and what happens at its end.

use braidway::pipeline::{RunId, RunState, Status};
use braidway::{Csv, Keyset, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    each_key_is_a_run_of_its_own,
    a_run_stops_at_its_most_rejects_and_loses_nothing,
    statements_commit_with_the_end_of_a_run,
    a_file_that_is_all_rejected_fails_the_call_and_loads_later,
);

fn check(
    numbers: Pipeline<Number>,
    bad: impl Fn(i64) -> bool + Send + Sync + 'static,
) -> Pipeline<Number> {
    numbers.try_map("check", move |number| {
        if bad(number.n) {
            Err("bad")
        } else {
            Ok(number)
        }
    })
}

async fn each_key_is_a_run_of_its_own(database: &TestDatabase) {
    let load = Load::new(database, 3).await;
    database
        .sql("CREATE TABLE given (n bigint); INSERT INTO given VALUES (1), (2)")
        .await;
    let query = async |key| {
        let rows = Keyset::<(i64,)>::new(&load.engine, "given", "SELECT n FROM given", "n");
        let numbers = Pipeline::read("query", rows).map("wrap", |(n,)| Number { n });
        let report = store(numbers).run(&load.engine).run_key(key).await.unwrap();
        (report.run.unwrap().0, report.status, report.account.read)
    };
    assert_eq!(query("monday").await, (1, Status::Finished, 2));
    assert_eq!(query("tuesday").await, (2, Status::Finished, 2));
    assert_eq!(query("monday").await, (1, Status::AlreadyFinished, 2));

    database
        .sql("DELETE FROM numbers; UPDATE total SET sum = 0")
        .await;
    let file = async |key| {
        store(load.read())
            .run(&load.engine)
            .run_key(key)
            .await
            .unwrap()
    };
    assert_eq!(file("monday").await.account.read, 3);
    let again = file("tuesday").await;
    assert_eq!(
        (again.account.read, again.skipped[0].loaded_by),
        (0, RunId(3))
    );
    load.assert_loaded(3).await;
}

async fn a_run_stops_at_its_most_rejects_and_loses_nothing(database: &TestDatabase) {
    let load = Load::new(database, 1000).await;
    let run = |most| {
        let numbers = check(load.read().chunk_size(50).durable("edge"), |n| n > 994);
        store(numbers).run(&load.engine).max_rejects(most)
    };

    let message = run(5).await.unwrap_err().to_string();

    assert!(
        message.contains("over 5") && message.contains("`max_rejects`"),
        "{message}"
    );
    assert_eq!(
        run(6).await.unwrap().account.to_string(),
        "1000 read = 994 written + 6 rejected"
    );
    load.assert_loaded(994).await;
}

async fn statements_commit_with_the_end_of_a_run(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    database
        .sql("CREATE TABLE loads (written bigint, stored bigint)")
        .await;
    let run = |broken: bool| {
        let pipeline = store(load.read().chunk_size(10).durable("edge")).on_finish(
            async move |tx, account| {
                let note = tx.query("INSERT INTO loads SELECT $1, count(*) FROM numbers");
                note.bind(account.written as i64).execute().await?;
                if broken { Err("a bug".into()) } else { Ok(()) }
            },
        );
        pipeline.run(&load.engine).into_future()
    };

    assert!(run(true).await.unwrap_err().to_string().contains("a bug"));
    let state = load.engine.run_info(RunId(1)).await.unwrap().state;
    assert!(matches!(state, RunState::Failed(_)), "{state:?}");
    tokio::try_join!(run(false), run(false)).unwrap();
    assert_eq!(run(false).await.unwrap().status, Status::AlreadyFinished);

    assert_eq!(database.sql("SELECT * FROM loads").await, ["100|100"]);
}

async fn a_file_that_is_all_rejected_fails_the_call_and_loads_later(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let write =
        |name: &str, text: &str| std::fs::write(database.folder().join(name), text).unwrap();
    write("day-1.csv", "n\n1\n2\n");
    write("day-2.csv", "n\n3\n4\n");
    write("day-3.csv", "n\nfive\nsix\n");
    let run = |broken: bool| {
        let days = Pipeline::read(
            "days",
            Csv::glob(format!("{}/day-*.csv", database.folder().display())),
        );
        store(check(days.durable("edge"), move |n| broken && n > 2)).run(&load.engine)
    };

    let message = run(true).await.unwrap_err().to_string();
    assert!(
        message.contains("day-2.csv: all its 2 records were rejected, the first at `check`"),
        "{message}"
    );
    assert!(
        message.contains("day-3.csv: all") && !message.contains("day-1"),
        "{message}"
    );
    load.assert_loaded(2).await;

    let message = run(false).await.unwrap_err().to_string();
    assert!(
        message.contains("day-3.csv") && !message.contains("day-2"),
        "{message}"
    );
    write("day-3.csv", "n\n5\n6\n");
    let report = run(false).await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "6 read = 6 written + 0 rejected"
    );
    assert_eq!(load.rejects(&report).await, []);
    let parts = load.engine.run_info(RunId(1)).await.unwrap().parts;
    assert!(
        parts
            .iter()
            .all(|part| (part.passed, part.rejected) == (6, 0)),
        "{parts:?}"
    );
    load.assert_loaded(6).await;
}
