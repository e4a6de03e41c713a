//! A sink with two phases, one with keyed state, and one that refuses single items.

use std::collections::BTreeMap;
use std::sync::Arc;

use braidway::pipeline::{Items, Sink, SinkContext, Slice, Status};
use braidway::testing::{self, Collector};
use braidway::{BoxError, Engine, Pipeline, Table, Transaction};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;

use super::crash_at_every_commit;
use crate::numbers::{Load, Number, add};

on_both_databases!(
    staged_objects_appear_once_and_in_order_through_crashes,
    what_a_cancelled_run_had_committed_is_published,
    keyed_state_commits_with_the_position,
    an_item_that_is_refused_in_any_phase_is_rejected_alone,
);

/// An object store, in which an upload is seen once it has been completed.
#[derive(Clone, Default)]
struct Bucket(Arc<Mutex<Objects>>);

#[derive(Default)]
struct Objects {
    uploads: BTreeMap<Vec<u8>, String>,
    completed: String,
}

impl Sink<i64> for Bucket {
    type Prepared = Vec<String>;

    fn prepare(&self, _: &SinkContext, items: &Items<i64>) -> Result<Vec<String>, BoxError> {
        Ok(items.iter().map(|n| format!("{n}\n")).collect())
    }

    async fn stage(
        &self,
        _: &SinkContext,
        slices: &[Slice<'_, Vec<String>>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        let lines = slices
            .iter()
            .map(|it| it.prepared[it.range.clone()].concat());
        let upload = fastrand::u128(..).to_be_bytes().to_vec();
        self.0
            .lock()
            .uploads
            .insert(upload.clone(), lines.collect());
        Ok(Some(upload))
    }

    async fn publish(&self, _: &SinkContext, upload: &[u8]) -> Result<(), BoxError> {
        let mut objects = self.0.lock();
        let text = objects.uploads.remove(upload);
        objects.completed.extend(text);
        Ok(())
    }

    async fn finish(&self, _: &SinkContext, _: &mut Transaction) -> Result<(), BoxError> {
        self.0.lock().uploads.clear();
        Ok(())
    }
}

async fn staged_objects_appear_once_and_in_order_through_crashes(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let bucket = Bucket::default();
    let numbers = || Pipeline::read("export", testing::source((0..100).collect())).chunk_size(10);
    let text = |count| String::from_iter((0..count).map(|n| format!("{n}\n")));

    let failing = numbers().write("upload", bucket.clone());
    let failing = failing.write_with("after", async |_, _| Err("no commit".into()));
    failing.run(&engine).await.unwrap_err();
    assert!(!bucket.0.lock().uploads.is_empty());

    let mut calls = 0;
    let crashes = crash_at_every_commit(100, || {
        // The last commit's upload waits for this call.
        assert_eq!(bucket.0.lock().completed, text(10 * (calls - 1)));
        calls += 1;
        numbers().write("upload", bucket.clone()).run(&engine)
    });
    assert_eq!(crashes.await, 10);
    let objects = bucket.0.lock();
    assert_eq!((&objects.completed, objects.uploads.len()), (&text(100), 0));
}

async fn what_a_cancelled_run_had_committed_is_published(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let bucket = Bucket::default();
    let run = || {
        let numbers = Pipeline::read("export", testing::source((0..100).collect())).chunk_size(2);
        numbers.write("upload", bucket.clone()).run(&engine)
    };
    let crashed = run().crash_after_commit(1).await.unwrap();
    engine.cancel_run(crashed.run.unwrap()).await.unwrap();

    assert_eq!(run().await.unwrap().status, Status::Cancelled);
    assert_eq!(bucket.0.lock().completed, "0\n1\n");
}

/// Keeps for each last digit a hash of its numbers, which depends on their order.
struct Hashes;

fn fold(hash: i64, n: i64) -> i64 {
    (hash * 31 + n) % 1_000_003
}

impl Sink<i64> for Hashes {
    type Prepared = Items<i64>;

    fn prepare(&self, _: &SinkContext, items: &Items<i64>) -> Result<Items<i64>, BoxError> {
        Ok(items.clone())
    }

    async fn write(
        &self,
        _: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Items<i64>>],
    ) -> Result<(), BoxError> {
        let mut by_key = BTreeMap::<i64, Vec<i64>>::new();
        for &n in slices.iter().flat_map(Slice::items) {
            by_key.entry(n % 10).or_default().push(n);
        }
        for (key, numbers) in by_key {
            let take = tx.query("DELETE FROM state WHERE digit = $1 RETURNING hash");
            let (hash,) = take.bind(key).fetch().await?.pop().unwrap_or((0,));
            let put = tx.query("INSERT INTO state VALUES ($1, $2)").bind(key);
            let hash = numbers.into_iter().fold(hash, fold);
            put.bind(hash).execute().await?;
        }
        Ok(())
    }
}

async fn keyed_state_commits_with_the_position(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let table = "CREATE TABLE state (digit bigint PRIMARY KEY, hash bigint)";
    database.sql(table).await;

    let crashes = crash_at_every_commit(200, || {
        let numbers = Pipeline::read("hashes", testing::source((0..200).collect()).endless());
        let edge = numbers.chunk_size(25).durable("edge");
        edge.write("state", Hashes).run(&engine)
    });

    assert_eq!(crashes.await, 16);
    let hash = |digit| format!("{digit}|{}", (digit..200).step_by(10).fold(0, fold));
    let state = database.sql("SELECT * FROM state ORDER BY digit").await;
    assert_eq!(state, Vec::from_iter((0..10).map(hash)));
}

/// Adds up its numbers, but refuses those that end in 1, 2 and 3, each in another phase.
struct Choosy;

fn refuse_ending_in(digit: i64, phase: &str, slices: &[Slice<'_, Items<Number>>]) {
    for slice in slices {
        let indexes = slice.range.clone();
        for index in indexes.filter(|&index| slice.prepared[index].n % 10 == digit) {
            slice.refuse(index, phase);
        }
    }
}

impl Sink<Number> for Choosy {
    type Prepared = Items<Number>;

    fn prepare(&self, _: &SinkContext, items: &Items<Number>) -> Result<Items<Number>, BoxError> {
        for index in (0..items.len()).filter(|&index| items[index].n % 10 == 1) {
            items.refuse(index, "prepare");
        }
        Ok(items.clone())
    }

    async fn stage(
        &self,
        _: &SinkContext,
        slices: &[Slice<'_, Items<Number>>],
    ) -> Result<Option<Vec<u8>>, BoxError> {
        refuse_ending_in(2, "stage", slices);
        Ok(None)
    }

    async fn write(
        &self,
        _: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, Items<Number>>],
    ) -> Result<(), BoxError> {
        refuse_ending_in(3, "write", slices);
        for slice in slices {
            add(tx, slice.items()).await?;
        }
        Ok(())
    }
}

async fn an_item_that_is_refused_in_any_phase_is_rejected_alone(database: &TestDatabase) {
    let load = Load::new(database, 40).await;
    let output = Collector::new();
    let before = (load.read().chunk_size(15))
        .write("store", Table::named("numbers"))
        .write("collect", output.clone());
    let report = before.write("choosy", Choosy).run(&load.engine);
    let report = report.await.unwrap();

    let (refused, taken): (Vec<i64>, Vec<_>) = (1..=40).partition(|n| matches!(n % 10, 1..=3));
    assert_eq!(Vec::from_iter(output.items().iter().map(|it| it.n)), taken);
    let sum: i64 = taken.iter().sum();
    let stored = "SELECT count(*), sum(n), (SELECT sum FROM total) FROM numbers";
    assert_eq!(database.sql(stored).await, [format!("28|{sum}|{sum}")]);
    let phase = |n| ["prepare", "stage", "write"][n as usize % 10 - 1];
    let rejects = load.rejects(&report).await;
    let rejects = rejects
        .iter()
        .map(|it| format!("{} {} {}", it.stage, it.content, it.reason));
    let expected = refused.iter().map(|&n| format!("choosy {n} {}", phase(n)));
    assert_eq!(Vec::from_iter(rejects), Vec::from_iter(expected));
}
