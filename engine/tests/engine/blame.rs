//! Good items are not rejected for an outage, a broken stage or the order of the sinks.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use braidway::pipeline::{Calls, Outage};
use braidway::{BoxError, Table};
use braidway_testbed::{TestDatabase, on_both_databases};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    an_outage_of_a_service_is_waited_out,
    a_long_outage_stops_the_run_and_rejects_nothing,
    a_broken_stage_is_seen_beside_a_branch_and_late_in_a_run,
    sinks_write_in_their_declared_order,
    a_row_is_not_refused_for_a_clash_with_one_that_is_rejected,
    a_row_may_lack_a_parent_that_a_later_branch_writes,
);

async fn an_outage_of_a_service_is_waited_out(database: &TestDatabase) {
    let load = Load::new(database, 4).await;
    let tries: [AtomicU32; 5] = Default::default();
    let called = load.read().try_map_async("call", 4, move |number: Number| {
        let down = tries[number.n as usize].fetch_add(1, Relaxed) < 3;
        std::future::ready(Err::<Number, BoxError>(match number.n {
            _ if !down => return std::future::ready(Ok(number)),
            1 => io::Error::from(ErrorKind::ConnectionRefused).into(),
            2 => io::Error::other(io::Error::from(ErrorKind::BrokenPipe)).into(),
            3 => Outage::new("503").into(),
            _ => io::Error::from(ErrorKind::InvalidData).into(),
        }))
    });

    let report = store(called).run(&load.engine).await.unwrap();

    assert_eq!(report.account.rejected, 1);
    load.assert_loaded(3).await;
}

async fn a_long_outage_stops_the_run_and_rejects_nothing(database: &TestDatabase) {
    let load = Load::new(database, 3).await;
    // The calls run on a paused clock, on which the outage takes no time.
    let mut paused = tokio::runtime::Builder::new_current_thread();
    let paused = paused.enable_time().start_paused(true).build().unwrap();
    let calls = Calls::new(2).runtime(paused.handle().clone());
    let (_alive, ended) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || paused.block_on(ended));
    let run = |down: bool| {
        let call = move |number: Number| async move {
            match down && number.n > 1 {
                true => Err(Outage::new("503")),
                false => Ok(number),
            }
        };
        store(load.read().try_map_async("call", calls.clone(), call)).run(&load.engine)
    };

    let message = run(true).await.unwrap_err().to_string();

    assert!(message.contains("lasted 15 minutes: 503"), "{message}");
    assert_eq!(run(false).await.unwrap().account.rejected, 0);
    load.assert_loaded(3).await;
}

async fn a_broken_stage_is_seen_beside_a_branch_and_late_in_a_run(database: &TestDatabase) {
    let load = Load::new(database, 3000).await;
    database.sql("CREATE TABLE copies (n bigint)").await;
    let run = |last_good: i64| {
        let checked = load
            .read()
            .chunk_size(250)
            .branch("copy", |copies| {
                copies.write("copies", Table::named("copies"))
            })
            .try_map("check", move |number| match number.n <= last_good {
                true => Ok(number),
                false => Err("bad"),
            });
        store(checked).run(&load.engine)
    };

    let message = run(1000).await.unwrap_err().to_string();

    assert!(message.contains("at `check`: bad"), "{message}");
    let account = run(3000).await.unwrap().account;
    assert!(account.rejected < 1000, "{account}");
    assert_eq!(account.written + account.rejected, 6000);
}

async fn sinks_write_in_their_declared_order(database: &TestDatabase) {
    let load = Load::new(database, 20).await;
    let tables = "CREATE TABLE parents (n bigint PRIMARY KEY);
                  CREATE TABLE children (n bigint REFERENCES parents)";
    database.sql(tables).await;
    let family = load
        .read()
        .write("parent", Table::named("parents").upsert(["n"]))
        .write("child", Table::named("children"));

    let report = family.run(&load.engine).await.unwrap();

    assert_eq!(report.account.rejected, 0);
    assert_eq!(database.sql("SELECT count(*) FROM children").await, ["20"]);
}

async fn a_row_is_not_refused_for_a_clash_with_one_that_is_rejected(database: &TestDatabase) {
    #[derive(serde::Serialize)]
    struct Pair {
        pair: i64,
    }
    let load = Load::new(database, 40).await;
    let tables =
        "CREATE TABLE pairs (pair bigint UNIQUE); CREATE TABLE picky (n bigint CHECK (n <> 4))";
    database.sql(tables).await;
    let pairs = Table::named("pairs").rows(|number: &Number| [Pair { pair: number.n / 2 }]);

    let pipeline = load
        .read()
        .write("pairs", pairs)
        .write("picky", Table::named("picky"));
    let report = pipeline.run(&load.engine).await.unwrap();

    // Of each pair, 4 and 5 among them, the first that both tables take is stored.
    let expected = (1..=40).filter(|n| (n % 2 == 0 && *n != 4) || [1, 5].contains(n));
    let stored = database.sql("SELECT n FROM picky ORDER BY n").await;
    assert_eq!(stored, Vec::from_iter(expected.map(|n| n.to_string())));
    assert_eq!(report.account.rejected, 19);
}

async fn a_row_may_lack_a_parent_that_a_later_branch_writes(database: &TestDatabase) {
    let load = Load::new(database, 5).await;
    let tables = "CREATE TABLE parents (n bigint PRIMARY KEY); CREATE TABLE children (n bigint REFERENCES parents)";
    database.sql(tables).await;

    let children = load
        .read()
        .branch("early", |it| it.write("children", Table::named("children")));
    let report = children
        .write("parents", Table::named("parents"))
        .run(&load.engine)
        .await;

    assert_eq!(report.unwrap().account.rejected, 0);
    assert_eq!(database.sql("SELECT count(*) FROM children").await, ["5"]);
}

#[tokio::test]
async fn a_trigger_that_rolls_back_rejects_only_its_row() {
    let database = TestDatabase::sqlite().await;
    let load = Load::new(&database, 100).await;
    let trigger = "CREATE TRIGGER veto BEFORE INSERT ON numbers WHEN new.n > 97
                   BEGIN SELECT RAISE(ROLLBACK, 'too high'); END";
    database.sql(trigger).await;

    let report = store(load.read()).run(&load.engine).await.unwrap();

    let rejects = load.rejects(&report).await.into_iter();
    let rejects = Vec::from_iter(rejects.map(|it| format!("{}: {}", it.content, it.reason)));
    assert_eq!(rejects, ["98: too high", "99: too high", "100: too high"]);
    load.assert_loaded(97).await;
}
