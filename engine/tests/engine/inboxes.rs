//! The endless source.

use std::ops::RangeInclusive;
use std::process::Stdio;
use std::time::Duration;

use braidway::pipeline::Status;
use braidway::{Engine, Error, Inbox, Pipeline};
use braidway_testbed::{Fault, Moment, Proxy, TestDatabase, on_both_databases, on_postgres};
use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::numbers::{Load, Number, store};
use crate::peer;

on_both_databases!(
    only_committed_items_arrive_and_a_lone_one_does,
    a_full_inbox_refuses_or_waits_for_room,
    another_engine_takes_over_the_inbox,
    the_inbox_of_a_killed_process_is_taken_over,
    items_that_a_crash_left_behind_are_removed_and_not_read,
    a_second_run_never_takes_the_items_of_the_first,
    each_idle_inbox_wakes_for_a_send_from_elsewhere,
);

on_postgres!(items_that_were_read_before_an_outage_stay_until_they_commit);

const READY: &str = "ready to be killed";

fn numbers(range: RangeInclusive<i64>) -> Vec<Number> {
    range.map(|n| Number { n }).collect()
}

async fn arrival_of(database: &TestDatabase, count: i64) {
    database
        .until("SELECT count(*) FROM numbers", &[&count.to_string()])
        .await;
}

async fn work_during(engine: &Engine, during: impl Future + Send) {
    let pipeline = Pipeline::receive(&Inbox::new(engine, "fed")).durable("edge");
    let report = store(pipeline).run(engine).stop_on(during).await.unwrap();
    assert_eq!(report.status, Status::Stopped);
}

async fn only_committed_items_arrive_and_a_lone_one_does(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let inbox = Inbox::new(&load.engine, "fed");
    let other = Inbox::new(&load.engine, "other");
    other.send(&Number { n: 77 }).await.unwrap();
    let mut undone = load.engine.begin().await.unwrap();
    inbox.send(&Number { n: 99 }).tx(&mut undone).await.unwrap();
    drop(undone);

    work_during(&load.engine, async {
        inbox.send(&Number { n: 1 }).await.unwrap();
        arrival_of(database, 1).await;
        let mut slow = load.engine.begin().await.unwrap();
        inbox.send(&Number { n: 2 }).tx(&mut slow).await.unwrap();
        // A later item overtakes it, where there can be two writers.
        if database.is_postgres() {
            inbox.send(&Number { n: 3 }).await.unwrap();
            arrival_of(database, 2).await;
        } else {
            inbox.send(&Number { n: 3 }).tx(&mut slow).await.unwrap();
        }
        slow.commit().await.unwrap();
        arrival_of(database, 3).await;
        let left = "SELECT pipeline FROM braidway_inbox_item";
        database.until(left, &["other"]).await;
    })
    .await;

    load.assert_loaded(3).await;
}

async fn a_full_inbox_refuses_or_waits_for_room(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let inbox = Inbox::new(&load.engine, "fed")
        .capacity(3)
        .wait_for_room(Duration::MAX);
    let (hasty, fourth) = (inbox.clone().wait_for_room(Duration::ZERO), Number { n: 4 });
    inbox.send_many(&numbers(1..=3)).await.unwrap();

    assert!(matches!(
        hasty.send(&fourth).await,
        Err(Error::InboxFull { .. })
    ));
    assert!(matches!(
        inbox.send_many(&numbers(1..=4)).await,
        Err(Error::Invalid { .. })
    ));
    let huge = Inbox::new(&load.engine, "fed");
    assert!(matches!(
        huge.send(&"x".repeat(1 << 20)).await,
        Err(Error::Invalid { .. })
    ));
    let mut tx = load.engine.begin().await.unwrap();
    assert!(matches!(
        inbox.send(&fourth).tx(&mut tx).await,
        Err(Error::InboxFull { .. })
    ));
    tx.commit().await.unwrap();

    let waiting = inbox.send(&fourth).into_future();
    let (sent, ()) = tokio::join!(waiting, work_during(&load.engine, arrival_of(database, 4)));
    sent.unwrap();
    load.assert_loaded(4).await;
}

async fn another_engine_takes_over_the_inbox(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let inbox = Inbox::new(&load.engine, "fed");
    let second = Engine::open(database.url()).await.unwrap();
    inbox.send_many(&numbers(1..=5_000)).await.unwrap();

    let first = async {
        work_during(&load.engine, arrival_of(database, 5_000)).await;
        inbox.send_many(&numbers(5_001..=6_000)).await.unwrap();
    };
    let later = async {
        database
            .until("SELECT count(*) FROM braidway_inbox", &["1"])
            .await;
        work_during(&second, arrival_of(database, 6_000)).await;
    };
    tokio::join!(first, later);

    load.assert_loaded(6_000).await;
}

async fn the_inbox_of_a_killed_process_is_taken_over(database: &TestDatabase) {
    if let Some(url) = peer::settings::<String>() {
        // A killed process cleans nothing up.
        std::fs::remove_dir_all(database.folder()).unwrap();
        let engine = Engine::open(&url).await.unwrap();
        let hold = |number: Number| {
            if number.n == 150 {
                println!("{READY}");
                loop {
                    std::thread::park();
                }
            }
            number
        };
        let pipeline = Pipeline::receive(&Inbox::new(&engine, "fed")).map("hold", hold);
        store(pipeline).run(&engine).await.unwrap();
        return;
    }
    let load = Load::new(database, 0).await;
    let inbox = Inbox::new(&load.engine, "fed");
    let test = "inboxes::the_inbox_of_a_killed_process_is_taken_over::sqlite";
    let mut child = peer::command(test, database.url());
    let mut child = child.stdout(Stdio::piped()).spawn().unwrap();
    inbox.send_many(&numbers(1..=100)).await.unwrap();
    arrival_of(database, 100).await;
    inbox.send_many(&numbers(101..=200)).await.unwrap();
    assert!(peer::prints(&mut child, READY).await);

    // The child dies with items that it has taken and not committed, while this process stands by.
    let (tell, mut opened) = tokio::sync::watch::channel(());
    let kill = async {
        opened.changed().await.unwrap();
        child.kill().await.unwrap();
        inbox.send_many(&numbers(201..=300)).await.unwrap();
        arrival_of(database, 300).await;
        let left = "SELECT count(*) FROM braidway_inbox_item";
        database.until(left, &["0"]).await;
    };
    let pipeline = store(Pipeline::receive(&inbox).map("hold", |number| number));
    let run = pipeline.run(&load.engine).stop_on(kill);
    run.on_progress(|_| tell.send_replace(())).await.unwrap();

    load.assert_loaded(300).await;
}

async fn items_that_a_crash_left_behind_are_removed_and_not_read(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let inbox = Inbox::new(&load.engine, "fed");
    let run = || store(Pipeline::receive(&inbox)).run(&load.engine);
    let left = "SELECT count(*) FROM braidway_inbox_item";
    inbox.send_many(&numbers(1..=3)).await.unwrap();

    run().crash_after_commit(1).await.unwrap();
    assert_eq!(database.sql(left).await, ["3"]);
    run().until_idle().await.unwrap();

    assert_eq!(database.sql(left).await, ["0"]);
    load.assert_loaded(3).await;
}

async fn a_second_run_never_takes_the_items_of_the_first(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let inbox = Inbox::new(&load.engine, "fed");
    let run = |key| {
        store(Pipeline::receive(&inbox))
            .run(&load.engine)
            .run_key(key)
    };
    inbox.send_many(&numbers(1..=3)).await.unwrap();
    let first = run("first").crash_after_commit(1).await.unwrap();
    inbox.send_many(&numbers(4..=6)).await.unwrap();

    let error = run("second").until_idle().await.unwrap_err().to_string();
    assert!(error.contains("would take the same items"), "{error}");
    load.engine.cancel_run(first.run.unwrap()).await.unwrap();
    run("second").until_idle().await.unwrap();

    load.assert_loaded(6).await;
}

async fn each_idle_inbox_wakes_for_a_send_from_elsewhere(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let sender = Engine::open(database.url()).await.unwrap();
    let name = |n: i64| format!("fed {}", n % 5);
    // Nobody reads this one, and the poll must look past it.
    let unread = Inbox::new(&sender, "fed 2 and more");
    unread.send_many(&numbers(1..=100)).await.unwrap();

    let all_arrived = CancellationToken::new();
    let runs = join_all((0..5).map(|n| {
        let pipeline = store(Pipeline::receive(&Inbox::new(&load.engine, &name(n))));
        let run = pipeline.run(&load.engine);
        run.stop_on(all_arrived.cancelled()).into_future()
    }));
    let sends = async {
        for n in 1..=15 {
            let inbox = Inbox::new(&sender, &name(n));
            inbox.send(&Number { n }).await.unwrap();
            arrival_of(database, n).await;
        }
        all_arrived.cancel();
    };
    let (reports, ()) = tokio::join!(runs, sends);

    for report in reports {
        assert_eq!(report.unwrap().account.written, 3);
    }
    load.assert_loaded(15).await;
}

async fn items_that_were_read_before_an_outage_stay_until_they_commit(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let proxy = Proxy::start(database.url());
    let engine = Engine::open(proxy.url()).await.unwrap();
    let inbox = Inbox::new(&engine, "fed");
    let (arrive, mut arrived) = mpsc::unbounded_channel();
    let stuck = Pipeline::receive(&inbox).map_async("hang", 8, move |number: Number| {
        arrive.send(number.n).unwrap();
        std::future::pending::<Number>()
    });

    let outage_in_a_read = async {
        inbox.send(&Number { n: 1 }).await.unwrap();
        assert_eq!(arrived.recv().await, Some(1));
        let cut = proxy.trap(Moment::Answer(r#"{"n":2}"#), Fault::Cut);
        inbox.send(&Number { n: 2 }).await.unwrap();
        cut.await.unwrap();
        assert_eq!(arrived.recv().await, Some(2));
    };
    let run = store(stuck)
        .run(&engine)
        .stop_on(outage_in_a_read)
        .grace(Duration::ZERO);
    run.await.unwrap();

    let resumed = store(Pipeline::receive(&inbox)).run(&engine).until_idle();
    resumed.await.unwrap();
    load.assert_loaded(2).await;
}
