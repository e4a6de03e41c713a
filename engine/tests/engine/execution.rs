//! Many pipelines on one engine, and what each can do to the others.

use std::time::Duration;

use braidway::pipeline::{JsonLinesFile, Status};
use braidway::{Engine, Inbox, Pipeline, Table, testing};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::future::try_join_all;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::latch::latch;
use crate::numbers::{FOREVER, Load, Number, store};
use crate::peer;

on_both_databases!(
    idle_pipelines_share_their_threads_and_connections,
    a_pipeline_that_is_stuck_or_busy_starves_no_other,
    a_pipeline_with_nothing_in_flight_stops_at_once,
    a_call_that_is_dropped_frees_its_work_while_its_engine_lives_on,
    a_panic_in_an_items_own_code_rejects_it_alone,
);

on_sqlite!(a_cache_lasts_from_chunk_to_chunk);

const PIPELINES: usize = 200;

/// Given a database, this is the process whose threads the test below counts.
#[test]
fn many_pipelines_each_take_their_item() {
    braidway_testbed::run(async {
        let (own, given) = (TestDatabase::sqlite().await, peer::settings::<String>());
        let engine = Engine::open(given.as_deref().unwrap_or(own.url()))
            .await
            .unwrap();
        let count = given.map_or(3, |_| PIPELINES);
        let (taken, stop) = (watch::Sender::new(0), CancellationToken::new());
        let inboxes =
            Vec::from_iter((0..count).map(|n| Inbox::new(&engine, &format!("inbox {n}"))));
        let runs = inboxes.iter().map(|inbox| {
            let taken = taken.clone();
            let pipeline = Pipeline::receive(inbox)
                .map("same", |n: i64| n)
                .durable("edge");
            let pipeline = pipeline.write_with("take", async move |_, items| {
                taken.send_modify(|taken| *taken += items.len());
                Ok(())
            });
            pipeline
                .run(&engine)
                .stop_on(stop.cancelled())
                .grace(FOREVER)
                .into_future()
        });
        let measure = async {
            for inbox in &inboxes {
                inbox.send(&1).await?;
            }
            taken
                .subscribe()
                .wait_for(|&taken| taken == count)
                .await
                .unwrap();
            let threads = std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count);
            let mut tx = engine.snapshot().await?;
            let registered = tx
                .query("SELECT count(*) FROM braidway_process")
                .fetch::<(i64,)>();
            assert_eq!(registered.await?, [(1,)]);
            let mut connections = 0;
            if tx.postgres().is_some() {
                let own = "SELECT count(*) FROM pg_stat_activity
                           WHERE application_name = current_setting('application_name')";
                connections = tx.query(own).fetch::<(i64,)>().await?[0].0;
            }
            assert!(
                count < PIPELINES || (threads <= 48 && connections <= 20),
                "{threads}, {connections}"
            );
            stop.cancel();
            Ok(())
        };
        let (reports, ()) = tokio::try_join!(try_join_all(runs), measure).unwrap();
        assert!(reports.iter().all(|report| report.account.read == 1));
    });
}

async fn idle_pipelines_share_their_threads_and_connections(database: &TestDatabase) {
    let url = match database.is_postgres() {
        true => format!(
            "{}&application_name=idle_{}",
            database.url(),
            fastrand::u64(..)
        ),
        false => database.url().to_owned(),
    };
    let mut child = peer::command("execution::many_pipelines_each_take_their_item", url);
    let output = child.output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let written = "SELECT count(*), sum(written) FROM braidway_run";
    assert_eq!(
        database.sql(written).await,
        [format!("{PIPELINES}|{PIPELINES}")]
    );
}

async fn a_pipeline_that_is_stuck_or_busy_starves_no_other(database: &TestDatabase) {
    let load = Load::new(database, 20_000).await;
    let (engine, done) = (&load.engine, CancellationToken::new());
    let numbers = || testing::source((1..=1000).map(|n| Number { n }).collect()).endless();
    let (_keep_shut, gate) = latch();
    let stuck = Pipeline::read("stuck", numbers())
        .chunk_size(1)
        .filter("gate", move |_| gate.wait());
    // Each of its items makes another.
    let (input, fed) = (numbers(), CancellationToken::new());
    let (feed, tell) = (input.clone(), fed.clone());
    let busy = Pipeline::read("busy", input)
        .chunk_size(10)
        .filter("again", move |number| {
            feed.push(number.clone());
            tell.cancel();
            false
        });
    let beside = |pipeline: Pipeline<Number>| {
        let run = pipeline.write("store", Table::named("numbers")).run(engine);
        run.stop_on(done.cancelled())
            .grace(Duration::ZERO)
            .into_future()
    };
    let other = async {
        fed.cancelled().await;
        let report = store(load.read()).run(engine).await;
        done.cancel();
        report
    };

    tokio::try_join!(beside(stuck), beside(busy), other).unwrap();

    load.assert_loaded(20_000).await;
}

async fn a_pipeline_with_nothing_in_flight_stops_at_once(database: &TestDatabase) {
    let load = Load::new(database, 0).await;
    let inbox = Inbox::new(&load.engine, "idle");
    inbox.send(&Number { n: 1 }).await.unwrap();
    let is_idle = database.until("SELECT written FROM braidway_run", &["1"]);

    let run = store(Pipeline::receive(&inbox).durable("edge")).run(&load.engine);
    let report = run.stop_on(is_idle).grace(FOREVER).await.unwrap();

    assert_eq!((report.status, report.cut_off), (Status::Stopped, vec![]));
}

async fn a_call_that_is_dropped_frees_its_work_while_its_engine_lives_on(database: &TestDatabase) {
    let load = Load::new(database, 500).await;
    let inbox = Inbox::new(&load.engine, "idle");
    let lives_on = store(Pipeline::receive(&inbox))
        .run(&load.engine)
        .into_future();
    let drop_and_resume = async {
        database
            .until("SELECT count(*) FROM braidway_worker", &["1"])
            .await;
        let holding = CancellationToken::new();
        let tell = holding.clone();
        let hold = move |_| {
            tell.cancel();
            std::future::pending::<Number>()
        };
        let numbers = load
            .read()
            .durable_with_capacity("edge", 1)
            .map_async("hold", 8, hold);
        holding
            .run_until_cancelled(store(numbers).run(&load.engine).into_future())
            .await;
        store(load.read().durable("edge"))
            .run(&load.engine)
            .await
            .unwrap();
    };

    tokio::select! {
        ended = lives_on => panic!("{ended:?}"),
        () = drop_and_resume => load.assert_loaded(500).await,
    }
}

/// Its number says which of its traits panics.
#[derive(Debug)]
struct Fragile(i64);

const SERIALIZE: i64 = 2;
const DESERIALIZE: i64 = 3;
const CLONE: i64 = 4;

impl Serialize for Fragile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        assert_ne!(self.0, SERIALIZE, "in Serialize");
        Number { n: self.0 }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Fragile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Number { n } = Number::deserialize(deserializer)?;
        assert_ne!(n, DESERIALIZE, "in Deserialize");
        Ok(Self(n))
    }
}

impl Clone for Fragile {
    fn clone(&self) -> Self {
        assert_ne!(self.0, CLONE, "in Clone");
        Self(self.0)
    }
}

async fn a_panic_in_an_items_own_code_rejects_it_alone(database: &TestDatabase) {
    let load = Load::new(database, 6).await;
    let read = |name| {
        Pipeline::read(name, braidway::Csv::open(&load.file)).map("wrap", |Number { n }| Fragile(n))
    };
    let table = || Table::named("numbers");
    let key = |item: &Fragile| (item.0 != 5).then_some(0).expect("in a key");
    let file = JsonLinesFile::create(database.folder().join("out.jsonl"));
    let ignore = |items: Pipeline<Fragile>| items.write_with("ignore", async |_, _| Ok(()));
    for (pipeline, expected) in [
        (
            read("table").write("store", table()),
            &[("store", SERIALIZE)][..],
        ),
        (read("file").write("out", file), &[("out", SERIALIZE)]),
        (
            ignore(read("stored").durable("edge")),
            &[("edge", SERIALIZE), ("edge", DESERIALIZE)],
        ),
        (
            ignore(read("call").map_async("ask", 2, async |item| item)),
            &[("ask", CLONE)],
        ),
        (
            read("keyed").aggregate("count", key, |_: &mut (), _| ()),
            &[("count", 5)],
        ),
        (
            ignore(read("copied").branch("copy", |copies| {
                copies.write_with("none", async |_, _| Ok(()))
            })),
            &[("copy", CLONE)],
        ),
    ] {
        let report = pipeline.run(&load.engine).await.unwrap();
        let rejects = load.rejects(&report).await;
        let found = rejects
            .iter()
            .map(|reject| (&*reject.stage, reject.line as i64 - 1));
        assert_eq!(Vec::from_iter(found), expected);
        assert!(
            rejects
                .iter()
                .all(|reject| reject.reason.contains("panicked")),
            "{rejects:?}"
        );
    }
    assert_eq!(
        database.sql("SELECT count(*), sum(n) FROM numbers").await,
        ["5|19"]
    );
}

async fn a_cache_lasts_from_chunk_to_chunk(database: &TestDatabase) {
    let load = Load::new(database, 1000).await;
    let (made, caches) = watch::channel(0);
    let init = move || {
        made.send_modify(|made| *made += 1);
        String::new()
    };
    let through_text = |buffer: &mut String, Number { n }| {
        buffer.replace_range(.., &n.to_string());
        buffer.parse().map(|n| Number { n })
    };

    let numbers = load
        .read()
        .chunk_size(1)
        .try_map_with("text", init, through_text);
    store(numbers).run(&load.engine).await.unwrap();

    load.assert_loaded(1000).await;
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(*caches.borrow() <= cores.max(2));
}
