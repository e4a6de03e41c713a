//! Tables, jobs and aggregations as sinks.

mod destinations;

use braidway::extension::{insert_begin, insert_middleware};
use braidway::job::Unique;
use braidway::pipeline::Jobs;
use braidway::{Engine, InsertOptions, JobArgs, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::numbers::{Load, Number};

on_both_databases!(
    an_upsert_keeps_the_last_sound_item_of_each_key,
    items_become_jobs_in_the_same_transaction,
    insert_extensions_change_a_sinks_jobs_or_stop_its_run,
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
