//! Upserts, jobs and outside systems as sinks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use braidway::extension::{insert_begin, insert_middleware};
use braidway::job::Unique;
use braidway::pipeline::{DeliveryError, Destination, IdempotencyKey, Jobs};
use braidway::{Engine, InsertOptions, JobArgs, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    an_upsert_keeps_the_last_sound_item_of_each_key,
    items_become_jobs_in_the_same_transaction,
    insert_extensions_change_a_sinks_jobs_or_stop_its_run,
    an_outside_system_gets_the_same_keys_through_outages_and_a_resume,
    an_item_that_the_database_refuses_is_not_sent_outside,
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
    let own = "SELECT DISTINCT priority FROM river_job WHERE kind <> 'visit'";
    assert_eq!(database.sql(own).await, ["1"]);
}

enum Answer {
    Down,
    Silent,
    Forbidden,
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
