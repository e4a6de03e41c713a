//! Tables, jobs, aggregations and outside systems as sinks.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::extension::{insert_begin, insert_middleware};
use braidway::job::Unique;
use braidway::pipeline::{DeliveryError, Destination, IdempotencyKey, Jobs, Outage};
use braidway::{Engine, InsertOptions, JobArgs, Table, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    an_upsert_keeps_the_last_sound_item_of_each_key,
    items_become_jobs_in_the_same_transaction,
    insert_extensions_change_a_sinks_jobs_or_stop_its_run,
    an_outside_system_gets_the_same_keys_through_outages_and_a_resume,
    an_item_that_the_database_refuses_is_not_sent_outside,
    an_item_that_an_outside_system_refuses_is_rejected_alone_and_none_is_sent_twice,
    a_refusal_of_an_item_that_was_not_sent_stops_the_run,
    an_items_rows_in_several_tables_are_stored_or_refused_together,
    an_item_that_makes_its_state_too_large_is_refused_alone,
);

async fn an_upsert_keeps_the_last_sound_item_of_each_key(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Latest {
        id: i64,
        n: i64,
    }
    let load = Load::new(database, 9000).await;
    database.sql("CREATE TABLE latest (id bigint PRIMARY KEY, n bigint CHECK (n <> 9000)); INSERT INTO latest VALUES (1, 0), (7, 0)").await;
    let pipeline = load
        .read()
        .map("key", |Number { n }| Latest { id: n % 3, n });

    let pipeline = pipeline.write("store", Table::named("latest").upsert(["id"]));
    let report = pipeline.run(&load.engine).await.unwrap();

    assert_eq!(
        report.account.to_string(),
        "9000 read = 8999 written + 1 rejected"
    );
    let rows = database.sql("SELECT id, n FROM latest ORDER BY id").await;
    assert_eq!(rows, ["0|8997", "1|8998", "2|8999", "7|0"]);
}

async fn items_become_jobs_in_the_same_transaction(database: &TestDatabase) {
    #[derive(Serialize, Deserialize)]
    struct Mail {
        n: i64,
        text: String,
    }
    impl JobArgs for Mail {
        const KIND: &'static str = "mail";

        fn insert_options(&self) -> InsertOptions {
            InsertOptions::new()
                .queue("post")
                .unique(Unique::new().by_args())
        }
    }
    let load = Load::new(database, 100).await;
    database
        .sql("CREATE TABLE mails (n bigint CHECK (n <> 40), text text)")
        .await;
    let engine = Engine::builder()
        .max_job_size(1000)
        .open(database.url())
        .await
        .unwrap();
    let mail = |Number { n }| Mail {
        n: n.min(99),
        text: "x".repeat(if n == 7 { 2000 } else { 1 }),
    };

    let pipeline = load.read().map("compose", mail).write("send", Jobs);
    let pipeline = pipeline.write_with("log", async |tx, mails| {
        for mail in mails {
            tx.query("INSERT INTO mails (n) VALUES ($1)")
                .bind(mail.n)
                .execute()
                .await?;
        }
        Ok(())
    });
    let report = pipeline.run(&engine).await.unwrap();

    let rejects = load.rejects(&report).await;
    let rejects = Vec::from_iter(
        rejects
            .iter()
            .map(|reject| (&*reject.stage, &*reject.content)),
    );
    assert_eq!(rejects, [("send", "7"), ("log", "40")]);
    let jobs =
        "SELECT queue, count(*), sum(CAST(args ->> 'n' AS integer)), (SELECT count(*) FROM mails)
                FROM river_job WHERE kind = 'mail' GROUP BY queue";
    assert_eq!(
        database.sql(jobs).await,
        [format!("post|97|{}|98", 4950 - 47)]
    );
}

async fn insert_extensions_change_a_sinks_jobs_or_stop_its_run(database: &TestDatabase) {
    #[derive(Serialize, Deserialize)]
    struct Visit {
        n: i64,
    }
    impl JobArgs for Visit {
        const KIND: &'static str = "visit";
    }
    let load = Load::new(database, 100).await;
    let run = async |builder: braidway::Builder| {
        let demote = insert_begin(async |mut job| {
            job.priority = 3;
            Ok(job)
        });
        let engine = builder.extension(demote).open(database.url()).await;
        let visits = load
            .read()
            .durable("edge")
            .map("plan", |it| Visit { n: it.n });
        visits.write("send", Jobs).run(&engine.unwrap()).await
    };
    let refuse = insert_begin(async |job| match &*job.args {
        r#"{"n":40}"# => Err("over quota".into()),
        _ => Ok(job),
    });
    let undo = insert_middleware(async |jobs, next| {
        next.run(jobs).await?;
        Err("second thoughts".into())
    });
    let jobs = "SELECT priority, count(*) FROM river_job WHERE kind = 'visit' GROUP BY priority";

    for (extension, reason) in [(refuse, "over quota"), (undo, "second thoughts")] {
        let error = run(Engine::builder().extension(extension)).await;
        let message = error.unwrap_err().to_string();
        assert!(
            message.contains("`send`") && message.contains(reason),
            "{message}"
        );
        assert!(database.sql(jobs).await.is_empty());
    }
    run(Engine::builder()).await.unwrap();

    assert_eq!(database.sql(jobs).await, ["3|100"]);
    let own = "SELECT count(*) FROM river_job WHERE kind <> 'visit'";
    assert_eq!(database.sql(own).await, ["0"]);
}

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

#[test]
#[ignore = "needs PostgreSQL; run scripts/test"]
fn a_table_beside_an_outside_system_keeps_its_connections() {
    const COMMITS: i64 = 60;
    braidway_testbed::run(async {
        let database = TestDatabase::postgres().await;
        let (load, service) = (Load::new(&database, 0).await, Service::default());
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
    });
}

async fn an_items_rows_in_several_tables_are_stored_or_refused_together(database: &TestDatabase) {
    #[derive(Serialize)]
    struct Order {
        id: i64,
    }
    #[derive(Serialize)]
    struct Line {
        order_id: i64,
        cents: i64,
        note: Note,
    }
    struct Note(bool);
    impl Serialize for Note {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0 {
                true => serializer.serialize_none(),
                false => Err(serde::ser::Error::custom("illegible")),
            }
        }
    }
    let load = Load::new(database, 1000).await;
    let tables = "CREATE TABLE orders (id bigint PRIMARY KEY CHECK (id <> 14));
                  CREATE TABLE lines (order_id bigint REFERENCES orders, cents bigint CHECK (cents <> 5032), note text)";
    database.sql(tables).await;
    let lines = |&Number { n }: &Number| {
        (0..n % 4).map(move |line| Line {
            order_id: n,
            cents: 10 * n + line,
            note: Note((n, line) != (703, 1)),
        })
    };

    let orders = Table::named("orders").rows(|it: &Number| [Order { id: it.n }]);
    let pipeline = load.read().chunk_size(300).write("order", orders);
    let pipeline = pipeline.write("lines", Table::named("lines").rows(lines));
    let report = pipeline.run(&load.engine).await.unwrap();

    let rejects = load.rejects(&report).await;
    let rejects = Vec::from_iter(rejects.iter().map(|it| (&*it.stage, &*it.content)));
    assert_eq!(
        rejects,
        [("order", "14"), ("lines", "503"), ("lines", "703")]
    );
    let kept = (1..=1000).filter(|n| ![14, 503, 703].contains(n));
    let expected = Vec::from_iter(kept.map(|n| format!("{n}|{}", n % 4)));
    let stored = "SELECT id, count(cents) FROM orders LEFT JOIN lines ON order_id = id
                  GROUP BY id ORDER BY id";
    assert_eq!(database.sql(stored).await, expected);
}

async fn an_item_that_makes_its_state_too_large_is_refused_alone(database: &TestDatabase) {
    let load = Load::new(database, 9).await;
    let key = |it: &Number| "k".repeat(if it.n == 8 { 2000 } else { it.n as usize % 2 });
    let append = |text: &mut String, it: &Number| {
        *text += &it
            .n
            .to_string()
            .repeat(if it.n == 5 { 17 << 20 } else { 1 });
    };

    let pipeline = load.read().aggregate("digits", key, append);
    let report = pipeline.run(&load.engine).await.unwrap();

    let states = load.engine.aggregate(report.run.unwrap(), "digits");
    let states: Vec<(String, String)> = states.try_collect().await.unwrap();
    assert_eq!(
        states,
        [("".into(), "246".into()), ("k".into(), "1379".into())]
    );
    let rejects = load.rejects(&report).await;
    assert_eq!(
        Vec::from_iter(rejects.iter().map(|it| &*it.content)),
        ["5", "8"]
    );
    assert!(rejects[0].reason.contains("state past") && rejects[1].reason.contains("key is over"));
}
