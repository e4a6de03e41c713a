//! A snapshot with a feed after it, like a replication slot, and a columnar file.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use braidway::pipeline::{Reject, Run, Status};
use braidway::source::{Batch, ChunkLimits, Record, Records, Source, Split, Splits};
use braidway::testing::Collector;
use braidway::{BoxError, Engine, Pipeline, serde_json};
use braidway_testbed::{TestDatabase, on_both_databases};
use futures_util::TryStreamExt;
use tokio::sync::RwLock;

use super::crash_at_every_commit;

on_both_databases!(
    a_feed_follows_its_snapshot_through_crashes,
    row_groups_are_parsed_from_columns_and_only_rejects_are_encoded,
    a_split_that_one_engine_cannot_open_is_left_to_another,
    a_watch_tries_a_split_again_and_keeps_the_later_ones_behind_it,
);

/// The rows 0 to 89 in three ranges, and then the changes 90 to 119 of a feed that never ends.
struct Slot;

impl Source for Slot {
    type Item = u64;
    type Position = Range<u64>;
    /// What is left, and whether it is the feed.
    type Reader = (Range<u64>, bool);

    fn name(&self) -> String {
        "the slot".to_owned()
    }

    async fn splits(&self, splits: &mut Splits<Range<u64>>) -> Result<(), BoxError> {
        for start in [0, 30, 60] {
            splits.add(Split::new(format!("keys from {start}"), start..start + 30).in_sequence());
        }
        splits.add(Split::new("feed", 90..120).in_sequence());
        Ok(())
    }

    async fn open(&self, split: &str, left: Range<u64>) -> Result<Self::Reader, BoxError> {
        Ok((left, split == "feed"))
    }

    async fn read(
        &self,
        (left, is_feed): &mut Self::Reader,
        limits: ChunkLimits,
    ) -> Result<Batch<u64, Range<u64>>, BoxError> {
        match (left.is_empty(), *is_feed) {
            (true, true) => {
                *is_feed = false;
                Ok(Batch::idle(left.clone()))
            }
            (true, false) => std::future::pending().await,
            (false, _) => {
                let rows = Vec::from_iter(left.take(limits.records).map(|n| (n, n.to_string())));
                Ok(Batch::new(rows, left.clone()).last(left.is_empty() && !*is_feed))
            }
        }
    }

    fn parse(&self, record: Record<'_>) -> Result<u64, BoxError> {
        Ok(serde_json::from_slice(record.bytes)?)
    }
}

async fn a_feed_follows_its_snapshot_through_crashes(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let run = |name, output: &Collector<u64>| {
        let changes = Pipeline::read(name, Slot).chunk_size(20).durable("edge");
        changes.write("apply", output.clone()).run(&engine)
    };
    let (calm, crashing) = (Collector::new(), Collector::new());

    let report = run("calm", &calm).until_idle().await.unwrap();
    let crashes = crash_at_every_commit(120, || run("crashing", &crashing)).await;

    assert_eq!(report.status, Status::Stopped);
    assert!(crashes >= 12, "{crashes}");
    assert_eq!(calm.items(), Vec::from_iter(0..120));
    assert_eq!(crashing.items(), calm.items());
}

/// Four row groups of 50 rows, in which each row has its number and the square of that.
#[derive(Clone, Default)]
struct Columnar {
    /// Counts the rows that are asked for as bytes.
    encoded: Arc<AtomicUsize>,
    /// A row group to which this process has no access.
    forbidden: Option<&'static str>,
    /// How many more times the second row group fails to open.
    faults: Arc<AtomicUsize>,
    is_watched: bool,
    /// No row group opens while this is locked for writing.
    gate: Arc<RwLock<()>>,
}

struct Columns {
    numbers: Vec<u64>,
    squares: Vec<u64>,
    encoded: Arc<AtomicUsize>,
}

impl Records for Columns {
    type Item = (u64, u64);

    fn count(&self) -> usize {
        self.numbers.len()
    }

    fn size(&self) -> usize {
        16 * self.count()
    }

    fn parse(&self, index: usize) -> Result<(u64, u64), BoxError> {
        Ok((self.numbers[index], self.squares[index]))
    }

    fn line(&self, index: usize) -> u64 {
        self.numbers[index] + 1
    }

    fn bytes(&self, index: usize) -> Cow<'_, [u8]> {
        self.encoded.fetch_add(1, SeqCst);
        let row = format!("[{},{}]", self.numbers[index], self.squares[index]);
        row.into_bytes().into()
    }
}

impl Source for Columnar {
    type Item = (u64, u64);
    type Position = Range<u64>;
    type Reader = Range<u64>;

    fn name(&self) -> String {
        "squares.parquet".to_owned()
    }

    async fn splits(&self, splits: &mut Splits<Range<u64>>) -> Result<(), BoxError> {
        for group in 0..4 {
            let split = Split::new(format!("group {group}"), 50 * group..50 * (group + 1));
            splits.add(split.file(self.name()).size(800).in_sequence());
        }
        if self.is_watched {
            splits.again_after(Duration::from_secs(3600));
        }
        Ok(())
    }

    async fn open(&self, split: &str, rows: Range<u64>) -> Result<Range<u64>, BoxError> {
        drop(self.gate.read().await);
        if self.forbidden == Some(split) {
            return Err(format!("{split} is forbidden here").into());
        }
        let spend = |left: usize| left.checked_sub(1);
        if split == "group 1" && self.faults.fetch_update(SeqCst, SeqCst, spend).is_ok() {
            return Err("the share is not mounted".into());
        }
        Ok(rows)
    }

    async fn read(
        &self,
        left: &mut Range<u64>,
        limits: ChunkLimits,
    ) -> Result<Batch<(u64, u64), Range<u64>>, BoxError> {
        let numbers = Vec::from_iter(left.take(limits.records));
        let columns = Columns {
            squares: numbers.iter().map(|n| n * n).collect(),
            numbers,
            encoded: self.encoded.clone(),
        };
        let batch = Batch::of(columns, left.clone()).remaining(16 * (left.end - left.start));
        Ok(batch.last(left.is_empty()))
    }

    fn parse(&self, record: Record<'_>) -> Result<(u64, u64), BoxError> {
        Ok(serde_json::from_slice(record.bytes)?)
    }
}

impl Columnar {
    fn run<'a>(&self, engine: &'a Engine, output: &Collector<(u64, u64)>, bad: u64) -> Run<'a> {
        let check = move |row: (u64, u64)| if row.0 == bad { Err("bad") } else { Ok(row) };
        let rows = Pipeline::read("squares", self.clone()).chunk_size(30);
        let checked = rows.try_map("check", check);
        checked.write("collect", output.clone()).run(engine)
    }
}

fn squares(numbers: impl Iterator<Item = u64>) -> Vec<(u64, u64)> {
    numbers.map(|n| (n, n * n)).collect()
}

async fn row_groups_are_parsed_from_columns_and_only_rejects_are_encoded(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let (file, output) = (Columnar::default(), Collector::new());

    let run = file.run(&engine, &output, 70).await.unwrap().run.unwrap();
    assert_eq!(output.items(), squares((0..70).chain(71..200)));
    assert_eq!(file.encoded.load(SeqCst), 1);
    let rejects: Vec<_> = engine.rejects(run).try_collect().await.unwrap();
    let shown = |it: &Reject| (it.file.clone(), it.line, it.content.clone());
    let expected = (Some(file.name()), 71, "[70,4900]".to_owned());
    assert_eq!(Vec::from_iter(rejects.iter().map(shown)), [expected]);

    engine.retry_rejects(run).await.unwrap();
    file.run(&engine, &output, u64::MAX).await.unwrap();
    assert_eq!(output.items()[199..], [(70, 4900)]);
}

async fn a_split_that_one_engine_cannot_open_is_left_to_another(database: &TestDatabase) {
    let first = Engine::open(database.url()).await.unwrap();
    let second = Engine::open(database.url()).await.unwrap();
    let file = Columnar::default();
    let without = |group| Columnar {
        forbidden: Some(group),
        ..file.clone()
    };
    let output = Collector::new();

    let alone = without("group 1").run(&first, &output, u64::MAX).await;
    let error = alone.unwrap_err().to_string();
    assert!(error.contains("group 1 is forbidden here"), "{error}");
    assert_eq!(output.items(), squares(0..50));

    // Neither could finish alone, so nothing opens until both have joined.
    let closed = file.gate.write().await;
    let open = async {
        let workers = "SELECT count(*) FROM braidway_worker";
        database.until(workers, &["2"]).await;
        drop(closed);
        Ok(())
    };
    let (one, other, ()) = tokio::try_join!(
        (without("group 1").run(&first, &output, u64::MAX)).into_future(),
        (without("group 2").run(&second, &output, u64::MAX)).into_future(),
        open,
    )
    .unwrap();
    assert_eq!([one.status, other.status], [Status::Finished; 2]);
    assert_eq!(output.items(), squares(0..200));
}

async fn a_watch_tries_a_split_again_and_keeps_the_later_ones_behind_it(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let file = Columnar {
        faults: Arc::new(AtomicUsize::new(2)),
        is_watched: true,
        ..Columnar::default()
    };
    let output = Collector::new();

    let all_ended = database.until("SELECT count(*) FROM braidway_split WHERE ended", &["4"]);
    let run = file.run(&engine, &output, u64::MAX).stop_on(all_ended);

    assert_eq!(run.await.unwrap().status, Status::Stopped);
    assert_eq!(file.faults.load(SeqCst), 0);
    assert_eq!(output.items(), squares(0..200));
}
