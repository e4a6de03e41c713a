//! Stages, branches, aggregation and order in pipelines.

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use braidway::graph::{Output, Stage, StageError};
use braidway::pipeline::{Calls, Report, Stateless, Status};
use braidway::{Engine, Pipeline, Table};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::{Barrier, mpsc, watch};

use crate::numbers::{Load, Number, store};

on_both_databases!(
    a_failing_stage_withdraws_what_it_made_of_that_item,
    endless_output_stops_the_run,
    a_call_that_finally_fails_rejects_its_item_alone,
    calls_go_on_past_a_chunk_that_waits_for_its_last,
    a_stop_cancels_calls_and_their_keys_survive_it,
    branches_commit_with_their_trunk,
    engines_that_share_a_run_aggregate_exactly,
    an_item_that_cannot_be_aggregated_is_rejected_alone,
    source_order_holds_across_edges_and_engines,
);

on_sqlite!(an_unfit_declaration_is_refused_before_anything_runs);

async fn reasons(load: &Load<'_>, report: &Report) -> Vec<String> {
    let rejects = load.rejects(report).await.into_iter();
    Vec::from_iter(rejects.map(|it| format!("{} {}: {}", it.stage, it.line, it.reason)))
}

/// Makes two of each item, but fails after the first of the number 2.
#[derive(Clone, Default)]
struct Twice {
    deadline: Option<Instant>,
}

impl Stateless for Twice {}

impl Stage<Number> for Twice {
    type Out = Number;

    fn process(&mut self, item: Number, out: &mut impl Output<Number>) -> Result<(), StageError> {
        out.push(item.clone());
        if item.n == 2 {
            return Err("half done".into());
        }
        out.push(item);
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}

async fn a_failing_stage_withdraws_what_it_made_of_that_item(database: &TestDatabase) {
    let load = Load::new(database, 4).await;
    let pipeline = (load.read().chunk_size(1).durable("edge"))
        .parallel("twice", 3, Twice::default())
        .flat_map("not 4", |number| (number.n != 4).then_some(number));

    let report = store(pipeline).run(&load.engine).await.unwrap();

    let account = report.account;
    assert_eq!(
        (account.added, account.filtered, account.written),
        (3, 2, 4)
    );
    assert_eq!(reasons(&load, &report).await, ["twice 3: half done"]);
    let stored = database.sql("SELECT n FROM numbers ORDER BY n").await;
    assert_eq!(stored, ["1", "1", "3", "3"]);
}

async fn endless_output_stops_the_run(database: &TestDatabase) {
    let load = Load::new(database, 1).await;
    let pipeline = load.read().flat_map("endless", std::iter::repeat);
    let error = store(pipeline).run(&load.engine).await.unwrap_err();
    let reason = "`endless` made over 4194304 items of one chunk, at line 2";
    assert!(error.to_string().contains(reason), "{error}");
}

async fn an_unfit_declaration_is_refused_before_anything_runs(database: &TestDatabase) {
    let load = Load::new(database, 1).await;
    let deadline = Some(Instant::now());
    let read = || load.read();
    for (pipeline, reason) in [
        (read().stage("x", Twice { deadline }), "`x` wants a timer"),
        (read().map_parallel("x", 0, |n| n), "`x` has 0 copies"),
        (read().map_async("x", 0, async |n| n), "`concurrency` is 0"),
        (read().durable("end"), "\"end\" is used twice"),
        (read().chunk_size(0), "`chunk_size` is 0"),
        (read().durable_with_capacity("x", 0), "a capacity of 0"),
        (
            read().branch("x", |b| store(b.durable("y"))),
            "`x` has a durable edge",
        ),
    ] {
        let pipeline = pipeline.write("end", Table::named("numbers"));
        let error = pipeline.run(&load.engine).await.unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert_eq!(
        database.sql("SELECT count(*) FROM braidway_run").await,
        ["0"]
    );
}

async fn a_call_that_finally_fails_rejects_its_item_alone(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    let moment = Duration::from_millis(1);
    let calls = Calls::new(4)
        .timeout(moment)
        .retries(1)
        .backoff(moment, moment);
    let seen = Mutex::new(HashSet::new());
    let call = move |number: Number, key| {
        let is_first = seen.lock().insert(key);
        async move {
            match number.n {
                _ if is_first => Err("busy"),
                98 => Err("no such number"),
                99 => panic!("a bug"),
                100 => pending().await,
                _ => Ok(number),
            }
        }
    };
    let pipeline = load.read().try_map_async_with_key("call", calls, call);

    let report = store(pipeline).run(&load.engine).await.unwrap();

    let expected = [
        "call 99: no such number",
        "call 100: panicked: a bug",
        "call 101: the call timed out after 1ms",
    ];
    assert_eq!(reasons(&load, &report).await, expected);
    load.assert_loaded(97).await;
}

async fn calls_go_on_past_a_chunk_that_waits_for_its_last(database: &TestDatabase) {
    let load = Load::new(database, 200).await;
    // By default, these two are in different chunks.
    let both = Arc::new(Barrier::new(2));
    let (running, most) = (Arc::new(()), watch::Sender::new(0));
    let highest = most.subscribe();
    let call = move |number: Number| {
        let (both, token) = (both.clone(), running.clone());
        most.send_modify(|most| *most = (Arc::strong_count(&running) - 1).max(*most));
        async move {
            if [32, 64].contains(&number.n) {
                both.wait().await;
            }
            drop(token);
            number
        }
    };
    let pipeline = store(load.read().map_async("call", 2, call).durable("edge"));

    pipeline.run(&load.engine).await.unwrap();

    assert_eq!(*highest.borrow(), 2);
    let chunks = match database.is_postgres() {
        true => "SELECT last_value FROM braidway_chunk_id_seq",
        false => "SELECT seq FROM sqlite_sequence WHERE name = 'braidway_chunk'",
    };
    assert_eq!(database.sql(chunks).await, ["7"]);
    load.assert_loaded(200).await;
}

async fn a_stop_cancels_calls_and_their_keys_survive_it(database: &TestDatabase) {
    let load = Load::new(database, 5).await;
    let pipeline = |chunk, hang, keys: mpsc::UnboundedSender<_>| {
        let call = move |number: Number, key| {
            let keys = keys.clone();
            async move {
                keys.send(key).unwrap();
                if hang {
                    pending::<()>().await;
                }
                Ok::<_, String>(number)
            }
        };
        let numbers = load.read().chunk_size(chunk);
        let numbers = numbers.flat_map("two", |number| [number.clone(), number]);
        let numbers = numbers.flat_map("four", |number| [number.clone(), number]);
        store(numbers.try_map_async_with_key("call", 20, call)).run(&load.engine)
    };

    let (keys, mut sent) = mpsc::unbounded_channel();
    let mut before = HashSet::new();
    let all_called = async {
        for _ in 0..20 {
            before.insert(sent.recv().await.unwrap());
        }
    };
    let report = pipeline(2, true, keys)
        .stop_on(all_called)
        .grace(Duration::ZERO)
        .await
        .unwrap();
    assert_eq!(report.status, Status::Stopped);
    assert_eq!(sent.recv().await, None, "every call has been dropped");

    let (keys, mut sent) = mpsc::unbounded_channel();
    assert_eq!(pipeline(3, false, keys).await.unwrap().account.written, 20);
    let after = HashSet::from_iter(std::iter::from_fn(|| sent.try_recv().ok()));
    assert_eq!((before.len(), &before), (20, &after));
}

async fn branches_commit_with_their_trunk(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    database.sql("CREATE TABLE evens (n bigint)").await;
    let pipeline = || {
        let evens = |numbers: Pipeline<Number>| {
            numbers
                .filter("even", |number| number.n % 2 == 0)
                .branch("tens", |evens| {
                    let negate = async |Number { n }| if n == 50 { Err("no") } else { Ok(-n) };
                    (evens.filter("ten", |number| number.n % 10 == 0))
                        .try_map_async("negate", 2, negate)
                        .map("wrap", |n| Number { n })
                        .write("store tens", Table::named("tens"))
                })
                .write("store evens", Table::named("evens"))
        };
        store(load.read().branch("evens", evens).durable("edge")).run(&load.engine)
    };

    let error = pipeline().await.unwrap_err();
    assert!(error.to_string().contains("store tens"), "{error}");
    assert_eq!(database.sql("SELECT count(*) FROM evens").await, ["0"]);

    database.sql("CREATE TABLE tens (n bigint)").await;
    let report = pipeline().await.unwrap();
    let account = report.account;
    assert_eq!(
        (account.added, account.filtered, account.written),
        (150, 90, 159)
    );
    assert_eq!(reasons(&load, &report).await, ["negate 51: no"]);
    let sums = "SELECT sum(n), (SELECT sum(n) FROM tens) FROM evens";
    assert_eq!(database.sql(sums).await, ["2550|-500"]);
    load.assert_loaded(100).await;
}

async fn engines_that_share_a_run_aggregate_exactly(database: &TestDatabase) {
    let load = Load::new(database, 6000).await;
    let other = Engine::open(database.url()).await.unwrap();
    let key = |n: i64| format!("'\0{}", n * n % 2503);
    let pipeline = || {
        let add = |sum: &mut i64, number: &Number| *sum += number.n;
        let numbers = load.read().chunk_size(500).durable("edge");
        numbers.aggregate("sums", move |number| key(number.n), add)
    };

    let (one, two) = tokio::join!(pipeline().run(&load.engine), pipeline().run(&other));

    assert_eq!(two.unwrap().account.written, 6000);
    let mut expected = BTreeMap::<String, i64>::new();
    (1..=6000).for_each(|n| *expected.entry(key(n)).or_default() += n);
    let sums = other.aggregate(one.unwrap().run.unwrap(), "sums");
    assert_eq!(
        sums.try_collect::<BTreeMap<_, _>>().await.unwrap(),
        expected
    );
}

async fn an_item_that_cannot_be_aggregated_is_rejected_alone(database: &TestDatabase) {
    let load = Load::new(database, 100).await;
    let key = |number: &Number| "k".repeat(if number.n == 99 { 2000 } else { 1 });
    let add = |sum: &mut i64, number: &Number| {
        *sum += number.n;
        assert!(number.n != 100, "a bug");
    };

    let pipeline = store(load.read()).aggregate("sums", key, add);
    let report = pipeline.run(&load.engine).await.unwrap();

    let reasons = reasons(&load, &report).await;
    assert!(reasons[0].starts_with("sums 100: its key"), "{reasons:?}");
    assert_eq!(reasons[1..], ["sums 101: panicked: a bug"]);
    let sums = load.engine.aggregate(report.run.unwrap(), "sums");
    let sums: Vec<(String, i64)> = sums.try_collect().await.unwrap();
    assert_eq!(sums, [("k".to_owned(), 98 * 99 / 2)]);
    load.assert_loaded(98).await;
}

async fn source_order_holds_across_edges_and_engines(database: &TestDatabase) {
    let load = Load::new(database, 200).await;
    let other = Engine::open(database.url()).await.unwrap();
    let pipeline = || {
        // Earlier items take longer, so later ones would overtake them.
        let dawdle = async |number: Number| {
            for _ in 0..(200 - number.n) {
                tokio::task::yield_now().await;
            }
            number
        };
        let list = |all: &mut Vec<i64>, number: &Number| all.push(number.n);
        (load
            .read()
            .chunk_size(20)
            .in_source_order()
            .durable("first"))
        .map_async("dawdle", Calls::new(80).unordered(), dawdle)
        .durable("second")
        .map_parallel("copy", 3, |number| number)
        .aggregate("all", |_| (), list)
    };

    let (one, two) = tokio::join!(pipeline().run(&load.engine), pipeline().run(&other));

    two.unwrap();
    let all = other.aggregate(one.unwrap().run.unwrap(), "all");
    let all: Vec<((), Vec<i64>)> = all.try_collect().await.unwrap();
    assert_eq!(all, [((), Vec::from_iter(1..=200))]);
}
