//! Real processes whose clocks are wrong, or are stepped while they work.
//!
//! The test's own clock is true, and so is PostgreSQL's. SQLite's is that of whichever process asks.

use std::time::Duration;

use braidway::job::{Filter, Unique};
use braidway::maintenance::Maintenance;
use braidway::periodic::{PeriodicJob, Schedule};
use braidway::queue::QueueOptions;
use braidway::{Engine, Job, JobArgs, JobError, JobId, JobRow, JobState, Limit};
use braidway_testbed::{SkewedClock, TestDatabase, on_both_databases, on_postgres, run};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::peer::{self, Peer};
use crate::running::until_running;

on_both_databases!(
    a_process_with_another_clock_takes_no_live_job,
    a_clock_that_is_stepped_back_an_hour_holds_nothing_up,
);

on_postgres!(nodes_ten_minutes_fast_and_slow_keep_the_databases_time);

const TEN_MINUTES: i64 = 600;
const HOUR: i64 = 3600;
const MOMENT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "do")]
enum Chore {
    Nothing,
    Hold,
    Sleep,
}

impl JobArgs for Chore {
    const KIND: &'static str = "chore";
}

async fn work(job: Job<Chore>) -> Result<(), JobError> {
    match job.args {
        Chore::Nothing => Ok(()),
        Chore::Hold => Err(job.cancelled().await),
        Chore::Sleep => job.sleep("nap", MOMENT).await,
    }
}

#[derive(Serialize, Deserialize)]
struct Settings {
    url: String,
    name: String,
    lease: Duration,
    /// The interval of its periodic job.
    tick: Duration,
    timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Time,
    /// Into the node's queue with this suffix, with a delay.
    Insert(String, Chore, Option<Duration>),
    /// In a transaction, or alone.
    InsertUnique(bool),
}

/// Given settings, this is the process whose clock is wrong.
#[test]
fn a_skewed_process_has_the_clock_that_it_is_given() {
    run(async {
        if let Some(settings) = peer::settings() {
            return serve(settings).await;
        }
        let database = TestDatabase::sqlite().await;
        let mut node = Node::start(&database, "fast", TEN_MINUTES, |_| ()).await;
        node.step(-HOUR).await;
        node.peer.stop().await;
    });
}

async fn serve(settings: Settings) {
    let name = &settings.name;
    let (rate, queue) = (Limit::new().rate(5, 5 * MOMENT), || QueueOptions::new(10));
    let tick = PeriodicJob::new("tick", Schedule::every(settings.tick), |_| Chore::Nothing);
    let builder = Engine::builder()
        .worker(work)
        .id(name)
        .lease(settings.lease)
        .job_timeout(settings.timeout)
        .maintenance(Maintenance::new().rescue_after(Duration::from_secs(300)))
        .periodic(tick)
        .queue(name, queue())
        .queue(format!("{name}_rated"), queue().limit(rate))
        .queue(format!("{name}_keyed"), queue().limit_per_key("do", rate));
    let engine = builder.open(&settings.url).await.unwrap();
    let running = engine.start().await.unwrap();
    peer::reply(());
    while let Some(order) = peer::next_order().await {
        match order {
            Order::Time => peer::reply(Timestamp::now()),
            Order::Insert(suffix, chore, delay) => {
                let mut insert = engine.insert(chore).queue(format!("{name}{suffix}"));
                if let Some(delay) = delay {
                    insert = insert.delay(delay);
                }
                peer::reply(insert.max_attempts(1).await.unwrap().id.0);
            }
            Order::InsertUnique(in_transaction) => {
                peer::reply(insert_unique(&engine, in_transaction).await);
            }
        }
    }
    running.stop().await.unwrap();
}

async fn insert_unique(engine: &Engine, in_transaction: bool) -> i64 {
    let unique = Unique::new().by_period(Duration::from_secs(300));
    let insert = engine.insert(Chore::Nothing).queue("idle").unique(unique);
    if !in_transaction {
        return insert.await.unwrap().id.0;
    }
    let mut tx = engine.begin().await.unwrap();
    let id = insert.tx(&mut tx).await.unwrap().id.0;
    tx.commit().await.unwrap();
    id
}

struct Node<'a> {
    database: &'a TestDatabase,
    /// With the true clock.
    engine: Engine,
    peer: Peer,
    clock: SkewedClock,
}

impl<'a> Node<'a> {
    async fn start(
        database: &'a TestDatabase,
        name: &str,
        seconds: i64,
        adjust: fn(&mut Settings),
    ) -> Self {
        const TEST: &str = "clocks::a_skewed_process_has_the_clock_that_it_is_given";
        let mut settings = Settings {
            url: database.url().to_owned(),
            name: name.to_owned(),
            lease: Duration::from_secs(60),
            tick: MOMENT,
            timeout: None,
        };
        adjust(&mut settings);
        let clock = SkewedClock::new(database.folder().join(name), seconds);
        let mut node = Self {
            database,
            engine: Engine::open(database.url()).await.unwrap(),
            peer: Peer::start(TEST, settings, clock.environment()).await,
            clock,
        };
        node.step(seconds).await;
        node
    }

    /// Makes its clock `seconds` fast, and checks that it sees that.
    async fn step(&mut self, seconds: i64) {
        self.clock.set(seconds);
        let before = Timestamp::now();
        let seen: Timestamp = self.peer.ask(Order::Time).await;
        let seen = seen - SignedDuration::from_secs(seconds);
        assert!((before..=Timestamp::now()).contains(&seen), "{seen}");
    }

    async fn insert(&mut self, suffix: &str, chore: Chore, delay: Option<Duration>) -> JobId {
        let order = Order::Insert(suffix.to_owned(), chore, delay);
        JobId(self.peer.ask(order).await)
    }

    async fn hold(&mut self) -> JobId {
        let job = self.insert("", Chore::Hold, None).await;
        until_running(self.database, job).await;
        job
    }

    /// A wait of ten minutes is a hang, so this also shows that the job was not put off.
    async fn ended(&self, job: JobId, state: JobState) -> JobRow {
        let ended = format!("SELECT id FROM river_job WHERE id = {job} AND finalized_at IS NULL");
        self.database.until(&ended, &[]).await;
        let row = self.engine.job(job).await.unwrap().unwrap();
        assert_eq!((row.state, row.attempt), (state, 1), "{row:?}");
        row
    }

    /// Checks that due times, sleeps and rates are neither early nor late.
    async fn keeps_time(&mut self) {
        let began = Timestamp::now() - MOMENT;
        let mut waits = Vec::new();
        for (chore, delay, least) in [
            (Chore::Nothing, None, Duration::ZERO),
            (Chore::Nothing, Some(MOMENT), MOMENT),
            (Chore::Sleep, None, MOMENT),
        ] {
            waits.push((self.insert("", chore, delay).await, least));
        }
        for suffix in ["_rated", "_keyed"] {
            let first = self.insert(suffix, Chore::Nothing, None).await;
            let second = self.insert(suffix, Chore::Nothing, None).await;
            let first = self.ended(first, JobState::Completed).await;
            let second = self.ended(second, JobState::Completed).await;
            // The first start was decided after its insert. SQLite rounds to milliseconds.
            let spaced = first.created_at + MOMENT - Duration::from_millis(2);
            assert!(second.attempted_at.unwrap() >= spaced, "{second:?}");
        }
        for (job, least) in waits {
            let row = self.ended(job, JobState::Completed).await;
            let ended = row.finalized_at.unwrap() + Duration::from_millis(2);
            assert!(ended >= row.created_at + least, "{row:?}");
            if self.database.is_postgres() {
                let during = began..Timestamp::now() + MOMENT;
                assert!(during.contains(&row.scheduled_at) && during.contains(&ended));
            }
        }
    }

    /// A period may end during this, but not two.
    async fn agrees_on_the_unique_period(&mut self) {
        for in_transaction in [false, true] {
            let before = insert_unique(&self.engine, false).await;
            let theirs: i64 = self.peer.ask(Order::InsertUnique(in_transaction)).await;
            let after = insert_unique(&self.engine, false).await;
            assert!(theirs == before || theirs == after);
        }
    }

    /// Checks that each occurrence so far was inserted once, and not before its time.
    async fn ticks(&self) -> usize {
        let filter = Filter::new().queues(["default"]).limit(1000);
        let ticks = self.engine.jobs(filter).await.unwrap().jobs;
        assert!(ticks.is_sorted_by(|one, next| one.scheduled_at < next.scheduled_at));
        if self.database.is_postgres() {
            assert!(
                ticks
                    .iter()
                    .all(|tick| tick.scheduled_at <= Timestamp::now())
            );
        }
        ticks.len()
    }

    async fn two_more_ticks(&self) {
        let before = self.ticks().await;
        while self.ticks().await < before + 2 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn nodes_ten_minutes_fast_and_slow_keep_the_databases_time(database: &TestDatabase) {
    let leader = "SELECT leader_id FROM river_leader";
    let leases = "
        SELECT DISTINCT expires_at BETWEEN now() - interval '1 min' AND now() + interval '2 min'
        FROM (SELECT expires_at FROM braidway_process
              UNION ALL SELECT expires_at FROM river_leader) AS leases";
    let fast = Node::start(database, "fast", TEN_MINUTES, |_| ()).await;
    database.until(leader, &["fast"]).await;
    let slow = Node::start(database, "slow", -TEN_MINUTES, |_| ()).await;

    for (mut node, name) in [(fast, "fast"), (slow, "slow")] {
        database.until(leader, &[name]).await;
        assert_eq!(database.sql(leases).await, ["t"]);
        node.agrees_on_the_unique_period().await;
        node.keeps_time().await;
        node.two_more_ticks().await;
        node.peer.stop().await;
    }
}

async fn a_process_with_another_clock_takes_no_live_job(database: &TestDatabase) {
    // It leads, so it also rescues by age. An expired lease would count after a second, and two
    // ticks take longer than that.
    let eager = |settings: &mut Settings| {
        (settings.lease, settings.tick) = (Duration::from_secs(1), Duration::from_secs(1));
    };
    let fast = Node::start(database, "fast", TEN_MINUTES, eager).await;
    let leader = "SELECT leader_id FROM river_leader";
    database.until(leader, &["fast"]).await;
    let mut slow = Node::start(database, "slow", -TEN_MINUTES, |_| ()).await;
    let held = slow.hold().await;
    fast.two_more_ticks().await;
    slow.step(-TEN_MINUTES - HOUR).await;
    fast.two_more_ticks().await;

    let row = fast.engine.cancel_job(held).await.unwrap();
    assert_eq!((row.state, row.errors.len()), (JobState::Running, 0));
    slow.ended(held, JobState::Cancelled).await;
    slow.peer.stop().await;
    fast.peer.stop().await;
}

async fn a_clock_that_is_stepped_back_an_hour_holds_nothing_up(database: &TestDatabase) {
    let brief = |settings: &mut Settings| settings.timeout = Some(Duration::from_secs(3));
    let mut node = Node::start(database, "stepped", 0, brief).await;
    node.two_more_ticks().await;
    node.keeps_time().await;
    let held = node.insert("", Chore::Hold, None).await;
    let started = format!("SELECT attempt FROM river_job WHERE id = {held}");
    database.until(&started, &["1"]).await;

    node.step(-HOUR).await;
    node.keeps_time().await;
    node.ended(held, JobState::Discarded).await;
    if database.is_postgres() {
        node.agrees_on_the_unique_period().await;
        node.two_more_ticks().await;
    } else {
        // The schedule waits for the clock to come back, and repeats nothing.
        node.ticks().await;
    }
    node.peer.stop().await;
}
