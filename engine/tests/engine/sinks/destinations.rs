//! Outside systems as sinks.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::Transaction;
use braidway::pipeline::{DeliveryError, Destination, IdempotencyKey, Outage};
use braidway_testbed::{TestDatabase, on_both_databases, on_postgres};
use parking_lot::Mutex;

use crate::numbers::{Load, Number, store};

on_both_databases!(
    an_outside_system_gets_the_same_keys_through_outages_and_a_resume,
    an_item_that_the_database_refuses_is_not_sent_outside,
    an_item_that_an_outside_system_refuses_is_rejected_alone_and_none_is_sent_twice,
    a_refusal_of_an_item_that_was_not_sent_stops_the_run,
);

on_postgres!(a_table_beside_an_outside_system_keeps_its_connections);

enum Answer {
    Down,
    Silent,
    Forbidden,
    Refuses(Vec<usize>),
}

/// Records what it is sent, and gives its `answers`, from the last, before it takes anything.
#[derive(Clone, Default)]
struct Service {
    answers: Arc<Mutex<Vec<Answer>>>,
    seen: Arc<Mutex<Vec<(i64, IdempotencyKey)>>>,
}

impl Destination for Service {
    type Item = Number;

    async fn send(&self, items: &[Number], keys: &[IdempotencyKey]) -> Result<(), DeliveryError> {
        self.seen
            .lock()
            .extend(items.iter().zip(keys).map(|(item, key)| (item.n, *key)));
        let answer = self.answers.lock().pop();
        match answer {
            None => Ok(()),
            Some(Answer::Down) => Err("unavailable".into()),
            Some(Answer::Silent) => std::future::pending().await,
            Some(Answer::Forbidden) => Err(DeliveryError::Fatal("forbidden".into())),
            Some(Answer::Refuses(indexes)) => {
                let refusal = |index| (index, format!("no room for item {index}"));
                Err(DeliveryError::Refused(
                    indexes.into_iter().map(refusal).collect(),
                ))
            }
        }
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(10)
    }
}

async fn an_outside_system_gets_the_same_keys_through_outages_and_a_resume(
    database: &TestDatabase,
) {
    let (load, service) = (Load::new(database, 100).await, Service::default());
    *service.answers.lock() = vec![Answer::Forbidden, Answer::Silent, Answer::Down];
    let run = || {
        load.read()
            .write("service", service.clone())
            .run(&load.engine)
    };

    let message = run().await.unwrap_err().to_string();
    assert!(
        message.contains("sink `service` failed: forbidden"),
        "{message}"
    );
    let report = run().await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "100 read = 100 written + 0 rejected"
    );
    let seen = service.seen.lock();
    assert_eq!(*seen, seen[..100].repeat(4));
    assert_eq!(
        HashSet::<_>::from_iter(seen.iter().map(|(_, key)| key)).len(),
        100
    );
}

async fn an_item_that_the_database_refuses_is_not_sent_outside(database: &TestDatabase) {
    let (load, service) = (Load::new(database, 100).await, Service::default());
    database
        .sql("DROP TABLE numbers; CREATE TABLE numbers (n bigint CHECK (n <> 40))")
        .await;

    let pipeline = store(load.read()).write("service", service.clone());
    let report = pipeline.run(&load.engine).await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "100 read = 99 written + 1 rejected"
    );
    assert_eq!(
        database
            .sql("SELECT sum(n), (SELECT sum FROM total) FROM numbers")
            .await,
        ["5010|5010"]
    );
    let sent = Vec::from_iter(service.seen.lock().iter().map(|(n, _)| *n));
    assert_eq!(sent, Vec::from_iter((1..=100).filter(|&n| n != 40)));
}

async fn an_item_that_an_outside_system_refuses_is_rejected_alone_and_none_is_sent_twice(
    database: &TestDatabase,
) {
    let (load, service) = (Load::new(database, 100).await, Service::default());
    *service.answers.lock() = vec![Answer::Refuses(vec![99, 6, 6])];
    let struck = Arc::new(AtomicBool::new(false));
    let (once, sent) = (struck.clone(), service.seen.clone());
    let fail_once_sent =
        async move |_: &mut Transaction, _: &[Number]| match !sent.lock().is_empty()
            && !once.swap(true, SeqCst)
        {
            true => Err(Outage::new("down").into()),
            false => Ok(()),
        };

    let pipeline = store(load.read()).write("service", service.clone());
    let run = pipeline
        .write_with("flaky", fail_once_sent)
        .run(&load.engine);
    let report = run.await.unwrap();

    assert!(struck.load(SeqCst));
    let rejects = load.rejects(&report).await;
    let rejects = rejects
        .iter()
        .map(|it| (&*it.stage, &*it.content, &*it.reason));
    let expected = [
        ("service", "7", "no room for item 6"),
        ("service", "100", "no room for item 99"),
    ];
    assert_eq!(Vec::from_iter(rejects), expected);
    let stored = "SELECT count(*), sum(n), (SELECT sum FROM total) FROM numbers";
    assert_eq!(database.sql(stored).await, ["98|4943|4943"]);
    let sent = Vec::from_iter(service.seen.lock().iter().map(|(n, _)| *n));
    assert_eq!(sent, Vec::from_iter(1..=100));
}

async fn a_refusal_of_an_item_that_was_not_sent_stops_the_run(database: &TestDatabase) {
    let (load, service) = (Load::new(database, 3).await, Service::default());
    *service.answers.lock() = vec![Answer::Refuses(vec![3])];

    let error = load
        .read()
        .write("service", service)
        .run(&load.engine)
        .await;

    let message = error.unwrap_err().to_string();
    assert!(
        message.contains("item 3 of a call with 3 items"),
        "{message}"
    );
}

async fn a_table_beside_an_outside_system_keeps_its_connections(database: &TestDatabase) {
    const COMMITS: i64 = 60;
    let (load, service) = (Load::new(database, 0).await, Service::default());
    database
        .sql("ALTER TABLE numbers ADD CHECK (n % 10 <> 0)")
        .await;
    let backends = Arc::new(Mutex::new(HashSet::new()));
    let mut file = std::fs::File::options()
        .append(true)
        .open(&load.file)
        .unwrap();

    for n in 1..=COMMITS {
        writeln!(file, "{}\n{}", 2 * n - 1, 2 * n).unwrap();
        let backends = backends.clone();
        let note = async move |tx: &mut Transaction, _: &[Number]| {
            let rows: Vec<(i32,)> = tx.query("SELECT pg_backend_pid()").fetch().await?;
            backends.lock().extend(rows);
            Ok(())
        };
        let pipeline = store(load.read()).write_with("note", note);
        let run = pipeline.write("service", service.clone()).run(&load.engine);
        run.await.unwrap();
    }

    assert_eq!(service.seen.lock().len(), 108);
    let pids = Vec::from_iter(backends.lock().iter().map(|(pid,)| pid.to_string()));
    let open = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE pid IN ({})",
        pids.join(", ")
    );
    assert_eq!(database.sql(&open).await, [pids.len().to_string()]);
    assert!(pids.len() <= 10, "{pids:?}");
}
