//! A partitioned log, like a Kafka topic.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ThreadId};
use std::time::Duration;

use braidway::pipeline::{Run, Status};
use braidway::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
use braidway::testing::Collector;
use braidway::{BoxError, Engine, Pipeline, serde_json};
use braidway_testbed::{TestDatabase, on_both_databases};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

on_both_databases!(
    a_partition_that_appears_later_is_read,
    a_position_is_acknowledged_only_after_its_commit,
    an_empty_read_moves_the_position,
    a_later_call_continues_a_bounded_read,
    a_call_until_idle_returns_beside_one_that_waits,
    a_thousand_partitions_share_threads_and_commits,
    partitions_beyond_the_limit_take_turns,
    partitions_move_in_order_as_engines_join_and_leave,
);

/// A partition, and an offset in it.
type Event = (usize, usize);

#[derive(Clone, Default)]
struct Partition {
    /// Whether each offset has an event, or only a transaction's marker.
    offsets: Vec<bool>,
    acknowledged: usize,
}

/// A consumer of a topic. Clones are the same consumer.
#[derive(Clone, Default)]
struct Log {
    topic: Vec<watch::Sender<Partition>>,
    /// How many of those partitions exist.
    partitions: Arc<AtomicUsize>,
    /// Whether it stops at the offsets that it finds when it lists.
    is_bounded: bool,
    /// Each open reader subscribes to it.
    readers: watch::Sender<()>,
    most_readers: Arc<AtomicUsize>,
    threads: Arc<Mutex<HashSet<ThreadId>>>,
}

struct Reader {
    partition: usize,
    next: usize,
    end: usize,
    is_idle: bool,
    _counted: watch::Receiver<()>,
}

impl Source for Log {
    type Item = Event;
    /// The next offset, and the one at which to stop.
    type Position = (usize, usize);
    type Reader = Reader;

    fn name(&self) -> String {
        "the topic".to_owned()
    }

    async fn splits(&self, splits: &mut Splits<(usize, usize)>) -> Result<(), BoxError> {
        let end = |partition: usize| match self.is_bounded {
            true => self.topic[partition].borrow().offsets.len(),
            false => usize::MAX,
        };
        let ids = Vec::from_iter((0..self.partitions.load(SeqCst)).map(|it| it.to_string()));
        for known in splits.with_ids(&ids).await? {
            let (next, old_end) = known.position.ok_or("not a position in a log")?;
            let end = end(known.id.parse()?);
            if end != old_end {
                splits.update(&known, Split::new(&known.id, (next, end)));
            }
        }
        for (partition, id) in ids.iter().enumerate() {
            splits.add(Split::new(id, (0, end(partition))));
        }
        if !self.is_bounded {
            splits.again_after(Duration::from_millis(200));
        }
        Ok(())
    }

    async fn open(&self, split: &str, (next, end): (usize, usize)) -> Result<Reader, BoxError> {
        let _counted = self.readers.subscribe();
        self.most_readers
            .fetch_max(self.readers.receiver_count(), SeqCst);
        Ok(Reader {
            partition: split.parse()?,
            next,
            end,
            is_idle: false,
            _counted,
        })
    }

    async fn read(
        &self,
        reader: &mut Reader,
        limits: ChunkLimits,
    ) -> Result<Batch<Event, (usize, usize)>, BoxError> {
        self.threads.lock().insert(thread::current().id());
        let (first, end) = (reader.next, reader.end);
        let mut changes = self.topic[reader.partition].subscribe();
        let partition = changes.wait_for(|it| !reader.is_idle || it.offsets.len() > first);
        let offsets = &partition.await?.offsets;
        reader.next = offsets.len().min(end).min(first + limits.records);
        reader.is_idle = reader.next == first && first < end;
        if reader.is_idle {
            return Ok(Batch::idle((first, end)));
        }
        let events = (first..reader.next).filter(|&offset| offsets[offset]);
        let records = events.map(|at| (at as u64, format!("[{},{at}]", reader.partition)));
        Ok(Batch::new(records, (reader.next, end)).last(reader.next == end))
    }

    fn parse(&self, record: Record<'_>) -> Result<Event, BoxError> {
        Ok(serde_json::from_slice(record.bytes)?)
    }

    async fn committed(&self, split: &str, &(next, _): &(usize, usize)) -> Result<(), BoxError> {
        let partition = &self.topic[split.parse::<usize>()?];
        partition.send_modify(|it| it.acknowledged = it.acknowledged.max(next));
        Ok(())
    }
}

impl Log {
    fn new(partitions: usize) -> Self {
        Self {
            topic: Vec::from_iter((0..partitions).map(|_| watch::Sender::default())),
            partitions: Arc::new(partitions.into()),
            ..Self::default()
        }
    }

    /// Adds these offsets to every partition that exists.
    fn append(&self, offsets: &[bool]) {
        for partition in &self.topic[..self.partitions.load(SeqCst)] {
            partition.send_modify(|it| it.offsets.extend(offsets));
        }
    }

    async fn acknowledged(&self) {
        for partition in &self.topic {
            let mut changes = partition.subscribe();
            let all = changes.wait_for(|it| it.acknowledged == it.offsets.len());
            all.await.unwrap();
        }
    }

    fn run<'a>(&self, engine: &'a Engine, output: &Collector<Event>) -> Run<'a> {
        let events = Pipeline::read("events", self.clone()).chunk_size(100);
        events.write("collect", output.clone()).run(engine)
    }

    /// Checks that `output` has each event once, and each partition's in order.
    fn assert_delivered(&self, output: &Collector<Event>) {
        let (mut found, mut expected) = (output.items(), Vec::new());
        found.sort_by_key(|&(partition, _)| partition);
        for (index, partition) in self.topic.iter().enumerate() {
            let offsets = &partition.borrow().offsets;
            expected.extend((0..offsets.len()).filter_map(|at| offsets[at].then_some((index, at))));
        }
        assert!(!expected.is_empty());
        assert_eq!(found, expected);
    }
}

async fn setup(database: &TestDatabase, partitions: usize) -> (Engine, Log, Collector<Event>) {
    let engine = Engine::open(database.url()).await.unwrap();
    (engine, Log::new(partitions), Collector::new())
}

async fn a_partition_that_appears_later_is_read(database: &TestDatabase) {
    let (engine, log, output) = setup(database, 3).await;
    log.partitions.store(1, SeqCst);
    let grow = async {
        for partitions in 1..=3 {
            log.partitions.store(partitions, SeqCst);
            log.append(&[true; 150]);
            log.acknowledged().await;
        }
    };
    let report = log.run(&engine, &output).stop_on(grow).await.unwrap();
    assert_eq!((report.status, report.account.read), (Status::Stopped, 900));
    log.assert_delivered(&output);
}

async fn a_position_is_acknowledged_only_after_its_commit(database: &TestDatabase) {
    let (engine, log, output) = setup(database, 1).await;
    let acknowledged = || log.topic[0].borrow().acknowledged;
    log.append(&[true; 450]);

    let crashed = log.run(&engine, &output).crash_after_commit(1).await;
    assert_eq!((crashed.unwrap().account.read, acknowledged()), (100, 0));
    let crashed = log.run(&engine, &output).crash_after_commit(1).await;
    assert_eq!((crashed.unwrap().account.read, acknowledged()), (200, 100));

    log.run(&engine, &output).until_idle().await.unwrap();
    assert_eq!(acknowledged(), 450);
    log.assert_delivered(&output);
}

async fn an_empty_read_moves_the_position(database: &TestDatabase) {
    let (engine, log, output) = setup(database, 1).await;
    let markers = async {
        log.append(&[true]);
        log.acknowledged().await;
        log.append(&[false; 250]);
        log.acknowledged().await;
    };
    log.run(&engine, &output).stop_on(markers).await.unwrap();
    let stored = database.sql("SELECT position FROM braidway_split").await;
    assert!(stored[0].starts_with("[251,"), "{stored:?}");
    log.assert_delivered(&output);
}

async fn a_later_call_continues_a_bounded_read(database: &TestDatabase) {
    let (engine, mut log, output) = setup(database, 3).await;
    log.is_bounded = true;
    let mut runs = HashSet::new();
    for _ in 0..2 {
        log.append(&[true, true, false]);
        for status in [Status::Finished, Status::AlreadyFinished] {
            let report = log.run(&engine, &output).await.unwrap();
            assert_eq!(report.status, status);
            runs.insert(report.run.unwrap());
        }
        log.assert_delivered(&output);
    }
    assert_eq!(runs.len(), 1);
}

async fn a_call_until_idle_returns_beside_one_that_waits(database: &TestDatabase) {
    let (engine, log, output) = setup(database, 2).await;
    log.append(&[true; 3]);
    let beside = async {
        log.acknowledged().await;
        log.run(&engine, &output).until_idle().await.unwrap();
    };
    log.run(&engine, &output).stop_on(beside).await.unwrap();
    log.assert_delivered(&output);
}

async fn a_thousand_partitions_share_threads_and_commits(database: &TestDatabase) {
    let (engine, log, output) = setup(database, 1000).await;
    let count = "CREATE TABLE commits (n int); INSERT INTO commits VALUES (0)";
    database.sql(count).await;
    log.append(&[true; 2]);

    let events = Pipeline::read("events", log.clone()).write("collect", output.clone());
    let counted = events.write_with("count", async |tx, _| {
        tx.query("UPDATE commits SET n = n + 1").execute().await?;
        Ok(())
    });
    let run = counted.run(&engine).stop_on(log.acknowledged());
    run.await.unwrap();

    log.assert_delivered(&output);
    // All were open at once, which is ten times the connections that either database allows.
    assert_eq!(log.most_readers.load(SeqCst), 1000);
    assert!(log.threads.lock().len() <= 3, "{:?}", log.threads);
    let commits = database.sql("SELECT n FROM commits").await;
    assert!(commits[0].parse::<u32>().unwrap() <= 250, "{commits:?}");
}

async fn partitions_beyond_the_limit_take_turns(database: &TestDatabase) {
    let (engine, log, output) = setup(database, 1100).await;
    let twice = async {
        for _ in 0..2 {
            log.append(&[true; 2]);
            log.acknowledged().await;
        }
    };
    log.run(&engine, &output).stop_on(twice).await.unwrap();
    log.assert_delivered(&output);

    log.append(&[true]);
    log.run(&engine, &output).until_idle().await.unwrap();
    log.assert_delivered(&output);
    assert!(log.most_readers.load(SeqCst) <= 1024);
}

async fn partitions_move_in_order_as_engines_join_and_leave(database: &TestDatabase) {
    let (engine, first, output) = setup(database, 8).await;
    let joiner = Engine::open(database.url()).await.unwrap();
    let second = Log {
        readers: watch::Sender::default(),
        ..first.clone()
    };
    // Events are in flight throughout, so that partitions move in mid-chunk.
    let produce_until = async |shares: [usize; 2]| {
        while [&first, &second].map(|log| log.readers.receiver_count()) != shares {
            first.append(&[true; 150]);
            first.acknowledged().await;
        }
        first.append(&[true; 150]);
    };
    let leave = Notify::new();

    let leaving = first.run(&engine, &output).stop_on(leave.notified());
    let joining = async {
        produce_until([8, 0]).await;
        let moves = async {
            produce_until([4, 4]).await;
            leave.notify_one();
            produce_until([0, 8]).await;
            first.acknowledged().await;
        };
        second.run(&joiner, &output).stop_on(moves).await
    };
    tokio::try_join!(leaving.into_future(), joining).unwrap();
    first.assert_delivered(&output);
}
