//! Every contender with its settings, behind one interface.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use braidway::batch::Item;
use braidway::queue::QueueOptions;
use braidway::{Builder, DEFAULT_QUEUE, Engine, Limit, Transaction};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use riverqueue::migrate::{PostgresMigrator, SqliteMigrator};
use riverqueue::{BoxError, Client, QueueConfig, WorkContext, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::SqlitePoolOptions;

use crate::by_hand::{ByHand, Ending};
use crate::database::Sqlite;

#[derive(Clone, Debug, Deserialize, Serialize, riverqueue::JobArgs)]
#[river(kind = "no_op")]
pub(crate) struct NoOp {
    pub(crate) number: u64,
}

impl braidway::JobArgs for NoOp {
    const KIND: &'static str = "no_op";
}

impl TaskHandler for NoOp {
    const IDENTIFIER: &'static str = "no_op";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let handler = context.get_ext::<Extension>();
        handler.map(|handler| handler.0(&self)).ok_or("no handler")
    }
}

pub(crate) const QUEUES: usize = 100;

/// All that working a job does.
pub(crate) type Handler = Arc<dyn Fn(&NoOp) + Send + Sync>;

#[derive(Clone)]
struct Extension(Handler);

impl std::fmt::Debug for Extension {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Extension")
    }
}

/// Who works the jobs, and how. Braidway has its defaults for everything that is not named.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Setup {
    /// Braidway, with this many workers.
    Ours(usize),
    /// Braidway with 2,000 workers, deleting each row on completion.
    OursDeleting,
    /// Braidway with a transactional worker, 2,000 jobs to a batch, deleting their rows.
    OursInTransactions,
    /// Braidway with 2,000 workers, divided among [`QUEUES`] queues.
    OursInQueues,
    /// Braidway with 2,000 workers, of which each `tenant` in the args may have two.
    OursPerKey,
    /// riverqueue, with this many workers and a cooldown of 1 ms.
    River(usize),
    /// The same on one connection, so that writers wait in the pool and never for SQLite's lock.
    RiverOneConnection(usize),
    /// graphile_worker at its best for a backlog: concurrency 200, two local queues of 2,000, and
    /// completions gathered for 5 ms.
    Graphile,
    /// graphile_worker for one job at a time: a single worker to wake, and no local queue.
    GraphileSingly,
    ByHand(Ending),
}

impl Setup {
    pub(crate) fn table(self) -> &'static str {
        match self {
            Self::Graphile | Self::GraphileSingly => "graphile_worker._private_jobs",
            _ => "river_job",
        }
    }

    pub(crate) fn keeps_rows(self) -> bool {
        matches!(
            self,
            Self::Ours(_)
                | Self::OursInQueues
                | Self::OursPerKey
                | Self::River(_)
                | Self::RiverOneConnection(_)
                | Self::ByHand(Ending::Keep)
        )
    }

    /// Connects and migrates. No job is worked yet.
    pub(crate) async fn open(self, url: &str, handler: Handler) -> Result<Queue> {
        let builder = match self {
            Self::Ours(workers) => ours(handler).queue(DEFAULT_QUEUE, workers),
            Self::OursDeleting => {
                ours(handler).queue(DEFAULT_QUEUE, QueueOptions::new(2000).delete_completed())
            }
            Self::OursInTransactions => Engine::builder()
                .transactional_worker(
                    2000,
                    async move |jobs: Vec<Item<NoOp>>, _: &mut Transaction| {
                        jobs.iter().for_each(|job| handler(&job.args));
                        Ok(())
                    },
                )
                .queue(DEFAULT_QUEUE, QueueOptions::new(100).delete_completed()),
            Self::OursPerKey => {
                let options =
                    QueueOptions::new(2000).limit_per_key("tenant", Limit::new().concurrency(2));
                ours(handler).queue(DEFAULT_QUEUE, options)
            }
            Self::OursInQueues => (0..QUEUES).fold(ours(handler), |builder, number| {
                builder.queue(format!("queue_{number}"), 2000 / QUEUES)
            }),
            Self::River(workers) => return river(url, workers, 20, handler).await,
            Self::RiverOneConnection(workers) => return river(url, workers, 1, handler).await,
            Self::Graphile => {
                let queues = LocalQueueConfig::default()
                    .with_size(2000)
                    .with_queue_count(2);
                let options = WorkerOptions::default()
                    .concurrency(200)
                    .local_queue(queues)
                    .complete_job_batch_delay(Duration::from_millis(5));
                return graphile(url, options, handler).await;
            }
            Self::GraphileSingly => {
                return graphile(url, WorkerOptions::default().concurrency(1), handler).await;
            }
            Self::ByHand(ending) => {
                return Ok(Queue::ByHand(ByHand::open(url, ending, handler).await?));
            }
        };
        Ok(Queue::Ours(builder.open(url).await?))
    }
}

fn ours(handler: Handler) -> Builder {
    Engine::builder().worker(move |job: braidway::Job<NoOp>| {
        handler(&job.args);
        ready(Ok(()))
    })
}

async fn pool(url: &str, connections: u32) -> Result<PgPool> {
    let pool = PgPoolOptions::new().max_connections(connections);
    Ok(pool.test_before_acquire(false).connect(url).await?)
}

async fn river(url: &str, count: usize, connections: u32, handler: Handler) -> Result<Queue> {
    let builder = if url.starts_with("sqlite:") {
        let pool = SqlitePoolOptions::new()
            .max_connections(connections)
            .test_before_acquire(false);
        let pool = pool.connect_with(Sqlite::options(url)?).await?;
        SqliteMigrator::new(pool.clone()).migrate_up().await?;
        Client::builder(pool)
    } else {
        let pool = pool(url, connections).await?;
        PostgresMigrator::new(pool.clone()).migrate_up().await?;
        Client::builder(pool)
    };
    let mut workers = Workers::new();
    workers.add_fn(move |_: WorkContext, job: riverqueue::Job<NoOp>| {
        handler(&job.args);
        ready(Ok::<_, BoxError>(WorkOutcome::Complete))
    })?;
    // Nothing announces a backlog, so a short poll keeps it from ever waiting for one.
    let queue = QueueConfig::new(count).with_fetch_poll_interval(Duration::from_millis(20));
    let builder = builder.workers(workers).queue(DEFAULT_QUEUE, queue);
    Ok(Queue::River(
        builder.fetch_cooldown(Duration::from_millis(1)).build()?,
    ))
}

async fn graphile(url: &str, options: WorkerOptions, handler: Handler) -> Result<Queue> {
    let options = options
        .pg_pool(pool(url, 20).await?)
        .listen_os_shutdown_signals(false)
        .add_extension(Extension(handler))
        .define_job::<NoOp>();
    Ok(Queue::Graphile(Box::new(options.init().await?)))
}

/// An open contender.
pub(crate) enum Queue {
    Ours(Engine),
    River(Client),
    Graphile(Box<graphile_worker::Worker>),
    ByHand(ByHand),
}

impl Queue {
    pub(crate) async fn insert(&self, job: NoOp) -> Result<()> {
        match self {
            Self::Ours(engine) => drop(engine.insert(job).await?),
            Self::River(client) => drop(client.insert(job).await?),
            Self::Graphile(worker) => {
                worker
                    .create_utils()
                    .add_job(job, JobSpec::default())
                    .await?;
            }
            Self::ByHand(by_hand) => by_hand.insert_and_work(job).await?,
        }
        Ok(())
    }

    /// Inserts the jobs numbered from 1 to `jobs`, one batch after another.
    pub(crate) async fn insert_many(&self, jobs: u64, batch: u64) -> Result<()> {
        for first in (1..=jobs).step_by(batch as usize) {
            let batch = (first..=jobs.min(first + batch - 1)).map(|number| NoOp { number });
            match self {
                Self::Ours(engine) => drop(engine.insert_many(batch).await?),
                Self::River(client) => drop(client.insert_many(batch).await?),
                Self::Graphile(worker) => {
                    let spec = JobSpec::default();
                    let batch = Vec::from_iter(batch.map(|job| (job, &spec)));
                    worker.create_utils().add_jobs(&batch).await?;
                }
                Self::ByHand(by_hand) => by_hand.insert_many(batch).await?,
            }
        }
        Ok(())
    }

    /// Starts working jobs, and stops once `task` has ended.
    pub(crate) async fn work_during<T>(&self, task: impl Future<Output = Result<T>>) -> Result<T> {
        match self {
            Self::Ours(engine) => {
                let running = engine.start().await?;
                let output = task.await;
                running.stop().await?;
                output
            }
            Self::River(client) => {
                let mut running = client.start()?;
                let output = task.await;
                running.stop().await?;
                output
            }
            Self::Graphile(worker) => {
                let task = async {
                    let output = task.await;
                    worker.request_shutdown();
                    output
                };
                Ok(tokio::try_join!(task, async { Ok(worker.run().await?) })?.0)
            }
            Self::ByHand(by_hand) => Ok(tokio::try_join!(task, by_hand.work_backlog())?.0),
        }
    }

    /// The others' connections close with their runtime.
    pub(crate) async fn close(self) {
        if let Self::Ours(engine) = self {
            engine.close().await;
        }
    }
}
