//! Braidway or River behind the same calls, so that a test runs in both directions.

use std::time::Duration;

use braidway::maintenance::Maintenance;
use braidway::migrate::{Migrator, Plan};
use braidway::{Engine, JobId, Migrations, Running};
use braidway_testbed::TestDatabase;
use riverqueue::migrate::Direction;
use riverqueue::{
    InsertOpts, JobRow, MaintenanceConfig, QueueConfig, RunHandle, WorkError, Workers, jiff,
};
use serde_json::{Value, json};

use crate::peer::River;
use crate::task::{AWKWARD, Action, Task, our_worker, rivers_worker};

/// Longer than a test may take. With it as the poll interval, only a notification brings a job.
pub(crate) const NEVER: Duration = Duration::from_secs(3600);
pub(crate) const OFTEN: Duration = Duration::from_millis(100);

pub(crate) const QUEUES: [&str; 2] = ["default", "other"];

pub(crate) enum Side {
    /// An engine that is never started, and its URL.
    Braidway(Engine, String),
    River(riverqueue::Client, River),
}

/// A side that works [`Task`]s in [`QUEUES`].
pub(crate) enum Started {
    Braidway(Box<Running>),
    River(RunHandle),
}

struct MuchLater;

impl riverqueue::RetryPolicy for MuchLater {
    fn next_retry(&self, _: &JobRow, _: &WorkError, _: jiff::Timestamp) -> Duration {
        NEVER
    }
}

/// A row of either side as JSON. The other arguments are the columns that they spell differently.
macro_rules! describe {
    ($row:ident, $args:expr, $metadata:expr, $mask:expr) => {
        json!({
            "kind": $row.kind,
            "queue": $row.queue,
            "state": $row.state.as_str(),
            "args": serde_json::from_str::<Value>($args).unwrap(),
            "metadata": serde_json::from_str::<Value>($metadata).unwrap(),
            "tags": $row.tags,
            "priority": $row.priority,
            "attempts": [$row.attempt, $row.max_attempts],
            "attempted_by": $row.attempted_by,
            "errors": Vec::from_iter($row.errors.iter().map(|error| {
                json!([error.at.to_string(), error.attempt, error.error, error.trace])
            })),
            "times": ([
                Some($row.created_at),
                Some($row.scheduled_at),
                $row.attempted_at,
                $row.finalized_at,
            ].map(|time| time.map(|time| time.to_string()))),
            "unique": [$row.unique_key, $mask],
        })
    };
}

impl Side {
    pub(crate) async fn migrated_by_braidway(database: &TestDatabase) -> (Self, Self) {
        let ours = Self::braidway(database, Migrations::Apply).await;
        let river = River::connect(database).await;
        assert_eq!(river.unapplied().await, [0; 0]);
        (ours, Self::River(river.client(), river))
    }

    /// Braidway adds only its own tables.
    pub(crate) async fn migrated_by_river(database: &TestDatabase) -> (Self, Self) {
        let river = River::connect(database).await;
        river.migrate(Direction::Up, 8).await;
        let migrator = Migrator::open(database.url()).await.unwrap();
        let added = migrator.run(Plan::up()).await.unwrap();
        assert_eq!(added[0].to_string(), "Braidway migration 1 (processes)");
        migrator.close().await;
        let ours = Self::braidway(database, Migrations::Check).await;
        (Self::River(river.client(), river), ours)
    }

    async fn braidway(database: &TestDatabase, migrations: Migrations) -> Self {
        let engine = Engine::builder()
            .migrations(migrations)
            .open(database.url());
        Self::Braidway(engine.await.unwrap(), database.url().to_owned())
    }

    /// The id under which it works jobs and leads.
    pub(crate) fn id(&self) -> &'static str {
        match self {
            Self::Braidway(..) => "braidway",
            Self::River(..) => "river",
        }
    }

    pub(crate) async fn start(&self, elect_interval: Duration) -> Started {
        match self {
            Self::Braidway(_, url) => {
                let mut builder = Engine::builder()
                    .id(self.id())
                    .worker(our_worker)
                    .poll_interval(NEVER)
                    .job_timeout(None)
                    .retry_policy(|_, _| Some(NEVER))
                    .maintenance(Maintenance::new().elect_interval(elect_interval));
                for queue in QUEUES {
                    builder = builder.queue(queue, 4);
                }
                let engine = builder.open(url).await.unwrap();
                Started::Braidway(Box::new(engine.start().await.unwrap()))
            }
            Self::River(_, river) => {
                let mut workers = Workers::new();
                workers.add_fn(rivers_worker).unwrap();
                let mut builder = (river.builder().id(self.id()).workers(workers))
                    .without_job_timeout()
                    .retry_policy(MuchLater)
                    .maintenance(MaintenanceConfig::default().with_elect_interval(elect_interval));
                for queue in QUEUES {
                    builder =
                        builder.queue(queue, QueueConfig::new(4).with_fetch_poll_interval(NEVER));
                }
                let mut running = builder.build().unwrap().start().unwrap();
                running.wait_ready().await.unwrap();
                Started::River(running)
            }
        }
    }

    /// Inserts a task with every plain option set.
    pub(crate) async fn insert(&self, action: Action, queue: &str) -> i64 {
        let (text, tags) = (AWKWARD.to_owned(), ["red", "round"]);
        let (task, metadata) = (Task { action, text }, json!({"from": self.id(), "n": null}));
        match self {
            Self::Braidway(engine, _) => {
                let insert = engine.insert(task).queue(queue).priority(3).max_attempts(7);
                insert.tags(tags).metadata(metadata).await.unwrap().id.0
            }
            // A client announces a queue at most once in its cooldown, so each insert has its own.
            Self::River(_, river) => {
                let options = (InsertOpts::default().with_queue(queue))
                    .with_priority(3)
                    .with_max_attempts(7)
                    .with_tags(tags)
                    .with_metadata(metadata.as_object().unwrap().clone());
                river
                    .client()
                    .insert(task)
                    .opts(options)
                    .await
                    .unwrap()
                    .id()
            }
        }
    }

    /// Every column of a job, as this side reads it.
    pub(crate) async fn job(&self, id: i64) -> Value {
        match self {
            Self::Braidway(engine, _) => {
                let row = engine.job(JobId(id)).await.unwrap().unwrap();
                describe!(row, &row.args, &row.metadata, row.unique_states.bits())
            }
            Self::River(client, _) => {
                let row = client.jobs().get(id).await.unwrap();
                let states = row.unique_states.iter().flatten().copied();
                let mask: u8 = states.map(riverqueue::protocol::unique_state_bit).sum();
                describe!(
                    row,
                    row.encoded_args.get(),
                    row.metadata.as_raw().get(),
                    mask
                )
            }
        }
    }

    pub(crate) async fn cancel(&self, id: i64) {
        match self {
            Self::Braidway(engine, _) => drop(engine.cancel_job(JobId(id)).await.unwrap()),
            Self::River(client, _) => drop(client.jobs().cancel(id).await.unwrap()),
        }
    }

    pub(crate) async fn retry(&self, id: i64) {
        match self {
            Self::Braidway(engine, _) => drop(engine.retry_job(JobId(id)).await.unwrap()),
            Self::River(client, _) => drop(client.jobs().retry(id).await.unwrap()),
        }
    }

    pub(crate) async fn pause(&self, queue: &str) {
        match self {
            Self::Braidway(engine, _) => engine.pause_queue(queue).await.unwrap(),
            Self::River(client, _) => client.queues().pause(queue).await.unwrap(),
        }
    }

    pub(crate) async fn resume_all(&self) {
        match self {
            Self::Braidway(engine, _) => engine.resume_queue(braidway::queue::ALL).await.unwrap(),
            Self::River(client, _) => client
                .queues()
                .resume(riverqueue::QueueSelector::All)
                .await
                .unwrap(),
        }
    }
}

impl Started {
    pub(crate) async fn stop(self) {
        match self {
            Self::Braidway(running) => running.stop().await.unwrap(),
            Self::River(mut running) => running.stop().await.unwrap(),
        }
    }
}

/// Waits until a job is in `state`.
pub(crate) async fn until_state(database: &TestDatabase, id: i64, state: &str) {
    let query = format!("SELECT state FROM river_job WHERE id = {id}");
    database.until(&query, &[state]).await;
}

/// A job, once both sides have been seen to read it alike.
pub(crate) async fn agreed(first: &Side, second: &Side, id: i64) -> Value {
    let job = first.job(id).await;
    assert_eq!(job, second.job(id).await);
    job
}
