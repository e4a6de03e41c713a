//! Which splits hold event time back, and which wait for the others.

use std::ops::Range;
use std::time::Duration;

use braidway::graph::window::Windows;
use braidway::pipeline::{Report, Run};
use braidway::source::{Batch, ChunkLimits, Record, Source, Split, Splits};
use braidway::testing::{self, Collector};
use braidway::{BoxError, Engine, Inbox, Keyset, Pipeline};
use braidway_testbed::{TestDatabase, on_both_databases};
use tokio::sync::watch;

on_both_databases!(
    an_empty_partition_lets_windows_close,
    a_partition_that_keeps_saying_that_it_is_empty_does_too,
    a_backlog_that_came_while_a_partition_was_idle_and_unread_is_not_late,
    a_partition_far_ahead_waits_until_the_other_is_idle,
    a_partition_that_waits_holds_up_no_stop,
    the_backlog_of_an_inbox_is_not_late,
    the_backlog_of_a_watched_table_is_not_late,
    an_idle_mark_is_no_chunk_for_a_crash,
    without_event_time_nothing_is_marked,
);

/// Two partitions of events, each of which is its minute.
#[derive(Clone, Default)]
struct Topic {
    partitions: watch::Sender<[Partition; 2]>,
    /// Whether an empty partition says so again and again, and never waits for long.
    polls: bool,
}

#[derive(Default)]
struct Partition {
    minutes: Vec<u64>,
    /// A read at this offset waits, without saying that it is idle.
    stalls_at: Option<usize>,
}

impl Topic {
    fn push(&self, partition: usize, minutes: impl IntoIterator<Item = u64>) {
        (self.partitions).send_modify(|all| all[partition].minutes.extend(minutes));
    }

    fn stall(&self, partition: usize, offset: Option<usize>) {
        (self.partitions).send_modify(|all| all[partition].stalls_at = offset);
    }

    fn counted<'a>(&self, engine: &'a Engine, counts: &Counts) -> Run<'a> {
        count(Pipeline::read("topic", self.clone()), engine, counts)
    }
}

impl Source for Topic {
    type Item = u64;
    type Position = usize;
    /// The partition, the offset, and whether it has said that it is idle there.
    type Reader = (usize, usize, bool);

    fn name(&self) -> String {
        "the topic".to_owned()
    }

    async fn splits(&self, splits: &mut Splits<usize>) -> Result<(), BoxError> {
        splits.add(Split::new("0", 0).endless());
        splits.add(Split::new("1", 0).endless());
        Ok(())
    }

    async fn open(&self, split: &str, offset: usize) -> Result<Self::Reader, BoxError> {
        Ok((split.parse()?, offset, false))
    }

    async fn read(
        &self,
        (index, next, is_idle): &mut Self::Reader,
        limits: ChunkLimits,
    ) -> Result<Batch<u64, usize>, BoxError> {
        if *is_idle && self.polls {
            tokio::time::sleep(Duration::from_millis(20)).await;
            *is_idle = false;
        }
        let mut changes = self.partitions.subscribe();
        let has_news =
            |it: &Partition| it.stalls_at != Some(*next) && (!*is_idle || it.minutes.len() > *next);
        let all = changes.wait_for(|all| has_news(&all[*index])).await?;
        let Partition { minutes, stalls_at } = &all[*index];
        let first = *next;
        *next = (stalls_at.unwrap_or(minutes.len())).min(first + limits.records);
        *is_idle = *next == first;
        if *is_idle {
            return Ok(Batch::idle(first));
        }
        let records = (first..*next).map(|offset| (offset as u64, minutes[offset].to_string()));
        Ok(Batch::new(records, *next))
    }

    fn parse(&self, record: Record<'_>) -> Result<u64, BoxError> {
        Ok(str::from_utf8(record.bytes)?.parse()?)
    }
}

/// Each hour that has closed, and its number of events.
type Counts = Collector<(u64, u64)>;

fn count<'a>(minutes: Pipeline<u64>, engine: &'a Engine, counts: &Counts) -> Run<'a> {
    let hours = Windows::tumbling(Duration::from_hours(1))
        .event_time(|minute: &u64| Duration::from_mins(*minute));
    (minutes.chunk_size(50))
        .window("hourly", hours, |_| 0, |n: &mut u64, _| *n += 1)
        .map("hour", |window| {
            (window.start.as_secs() / 3600, window.value)
        })
        .write("counts", counts.clone())
        .run(engine)
}

#[track_caller]
fn assert_closed(report: &Report, counts: &Counts, hours: Range<u64>, events: u64) {
    let expected = Vec::from_iter(hours.map(|hour| (hour, events)));
    assert_eq!((report.account.rejected, counts.items()), (0, expected));
}

async fn until_written(database: &TestDatabase, windows: u64) {
    let sql = format!("SELECT count(*) FROM braidway_run WHERE written >= {windows}");
    database.until(&sql, &["1"]).await;
}

async fn close_beside_an_empty_partition(database: &TestDatabase, polls: bool) {
    let (engine, counts) = (Engine::open(database.url()).await.unwrap(), Counts::new());
    let topic = Topic {
        polls,
        ..Topic::default()
    };
    topic.push(0, 0..=180);
    topic.stall(1, Some(0));
    let stop = async {
        database
            .until("SELECT read FROM braidway_run", &["181"])
            .await;
        assert_eq!(counts.items(), []);
        topic.stall(1, None);
        until_written(database, 3).await;
    };
    let report = topic.counted(&engine, &counts).stop_on(stop).await.unwrap();
    assert_closed(&report, &counts, 0..3, 60);
}

async fn an_empty_partition_lets_windows_close(database: &TestDatabase) {
    close_beside_an_empty_partition(database, false).await;
}

async fn a_partition_that_keeps_saying_that_it_is_empty_does_too(database: &TestDatabase) {
    close_beside_an_empty_partition(database, true).await;
}

async fn a_backlog_that_came_while_a_partition_was_idle_and_unread_is_not_late(
    database: &TestDatabase,
) {
    let (engine, counts) = (Engine::open(database.url()).await.unwrap(), Counts::new());
    let topic = Topic::default();
    topic.push(0, 0..=60);
    topic.push(1, 0..60);
    let report = topic.counted(&engine, &counts).until_idle().await.unwrap();
    assert_closed(&report, &counts, 0..1, 120);

    topic.push(0, 61..=240);
    topic.push(1, 60..240);
    topic.stall(1, Some(60));
    let resume = async {
        let sql = "SELECT count(*) FROM braidway_run WHERE read > 220 AND held = 0";
        database.until(sql, &["1"]).await;
        topic.stall(1, None);
    };
    let run = topic.counted(&engine, &counts).until_idle();
    let (report, ()) = tokio::join!(run.into_future(), resume);
    assert_closed(&report.unwrap(), &counts, 0..4, 120);
}

/// Leaves the first partition a day ahead of the second. Neither is idle.
fn lopsided() -> Topic {
    let topic = Topic::default();
    topic.push(0, 1440..1450);
    topic.stall(0, Some(10));
    topic.push(1, 0..120);
    topic.stall(1, Some(61));
    topic
}

/// Gives the first partition more, and returns when the second has been read further meanwhile.
async fn outrun(database: &TestDatabase, topic: &Topic) {
    until_written(database, 1).await;
    topic.push(0, 1450..=1800);
    topic.stall(0, None);
    for offset in 62..66 {
        topic.stall(1, Some(offset));
        let sql = "SELECT read FROM braidway_split WHERE name = '1'";
        database.until(sql, &[&offset.to_string()]).await;
    }
    // The read that was under way gives one batch.
    let read = database
        .sql("SELECT read FROM braidway_split WHERE name = '0'")
        .await;
    assert!(read[0].parse::<u64>().unwrap() <= 60, "{read:?}");
}

async fn a_partition_far_ahead_waits_until_the_other_is_idle(database: &TestDatabase) {
    let (engine, counts) = (Engine::open(database.url()).await.unwrap(), Counts::new());
    let topic = lopsided();
    let stop = async {
        outrun(database, &topic).await;
        topic.stall(1, None);
        until_written(database, 8).await;
    };
    let report = topic.counted(&engine, &counts).stop_on(stop).await.unwrap();
    let expected = Vec::from_iter((0..2).chain(24..30).map(|hour| (hour, 60)));
    assert_eq!((report.account.rejected, counts.items()), (0, expected));
}

async fn a_partition_that_waits_holds_up_no_stop(database: &TestDatabase) {
    let (engine, counts) = (Engine::open(database.url()).await.unwrap(), Counts::new());
    let topic = lopsided();
    let run = topic
        .counted(&engine, &counts)
        .grace(Duration::from_hours(1));
    run.stop_on(outrun(database, &topic)).await.unwrap();

    topic.stall(1, None);
    let report = topic.counted(&engine, &counts).until_idle().await.unwrap();
    let expected = Vec::from_iter((0..2).chain(24..30).map(|hour| (hour, 60)));
    assert_eq!((report.account.rejected, counts.items()), (0, expected));
}

async fn the_backlog_of_an_inbox_is_not_late(database: &TestDatabase) {
    let (engine, counts) = (Engine::open(database.url()).await.unwrap(), Counts::new());
    let inbox = Inbox::<u64>::new(&engine, "minutes");
    inbox
        .send_many(&Vec::from_iter((0..=600).rev()))
        .await
        .unwrap();
    // One chunk at a time, so that time could move between them.
    let run = count(Pipeline::receive(&inbox), &engine, &counts).crash_after_commit(u64::MAX);
    let report = run.stop_on(until_written(database, 10)).await.unwrap();
    assert_closed(&report, &counts, 0..10, 60);
}

async fn the_backlog_of_a_watched_table_is_not_late(database: &TestDatabase) {
    let (engine, counts) = (Engine::open(database.url()).await.unwrap(), Counts::new());
    let id = match database.is_postgres() {
        true => "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        false => "integer PRIMARY KEY AUTOINCREMENT",
    };
    let rows = Vec::from_iter((0..=600).rev().map(|minute| format!("({minute})"))).join(", ");
    let sql = format!(
        "CREATE TABLE event (id {id}, minute bigint); INSERT INTO event (minute) VALUES {rows}"
    );
    database.sql(&sql).await;
    let table = Keyset::<(i64, i64)>::new(&engine, "events", "SELECT id, minute FROM event", "id");
    let minutes = Pipeline::read("events", table.split_rows(350).watch());
    let run = count(minutes.map("minute", |row| row.1 as u64), &engine, &counts);
    let run = run.crash_after_commit(u64::MAX);
    let report = run.stop_on(until_written(database, 10)).await.unwrap();
    assert_closed(&report, &counts, 0..10, 60);
}

async fn an_idle_mark_is_no_chunk_for_a_crash(database: &TestDatabase) {
    let (engine, counts) = (Engine::open(database.url()).await.unwrap(), Counts::new());
    let topic = Topic::default();
    let run = topic.counted(&engine, &counts).crash_after_commit(1);
    // A crash at the first mark would leave the other partition unread.
    topic.stall(1, Some(0));
    topic.push(1, [7]);
    let resume = async {
        let sql = "SELECT name FROM braidway_split WHERE idle_for IS NOT NULL";
        database.until(sql, &["0"]).await;
        topic.stall(1, None);
    };
    let (report, ()) = tokio::join!(run.until_idle().into_future(), resume);
    assert_eq!(report.unwrap().account.read, 1);
}

async fn without_event_time_nothing_is_marked(database: &TestDatabase) {
    let engine = Engine::open(database.url()).await.unwrap();
    let nothing = Pipeline::read("plain", testing::source(Vec::<u64>::new()).endless());
    let run = nothing
        .distinct("once", |n: &u64| *n)
        .write("out", Collector::new())
        .run(&engine);
    run.until_idle().await.unwrap();
    assert_eq!(
        database.sql("SELECT version FROM braidway_split").await,
        ["0"]
    );
}
