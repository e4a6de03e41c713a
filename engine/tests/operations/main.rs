//! The engine behind a pooler, among dead rows and through elections, and its health and spans.
//!
//! These tests have a process of their own, since one of them installs a recorder of metrics.

mod cost;
mod dead_rows;
mod elections;
mod health;
mod many_splits;
mod pooling;
mod spans;

use std::time::Duration;

use braidway::maintenance::Maintenance;
use braidway::{Builder, Engine, Job, JobArgs, JobError, Running};
use serde::{Deserialize, Serialize};

const OFTEN: Duration = Duration::from_millis(50);
const HOUR: Duration = Duration::from_secs(3600);
const UNFINISHED: &str = "SELECT count(*) FROM river_job WHERE finalized_at IS NULL";

#[derive(Serialize, Deserialize)]
#[serde(tag = "to")]
enum Task {
    Succeed,
    AwaitCancel,
    AwaitSignal,
}

impl JobArgs for Task {
    const KIND: &'static str = "task";
}

async fn work(job: Job<Task>) -> Result<(), JobError> {
    match job.args {
        Task::Succeed => Ok(()),
        Task::AwaitCancel => Err(job.cancelled().await),
        Task::AwaitSignal => {
            let first = job.step("first", || async { Ok::<_, JobError>(40) });
            let first: u32 = first.await?;
            job.sleep("nap", OFTEN).await?;
            let second: Option<u32> = job.wait_for_signal("second", HOUR).await?;
            Ok(job.set_output(&second.map(|second| first + second))?)
        }
    }
}

fn eager() -> Maintenance {
    let maintenance = Maintenance::new().elect_interval(OFTEN);
    maintenance.schedule_interval(OFTEN)
}

/// An engine that works [`Task`]s, and is quick to poll and to bid.
fn node(id: &str) -> Builder {
    let builder = Engine::builder().id(id).poll_interval(OFTEN);
    builder.maintenance(eager()).worker(work)
}

async fn start(builder: Builder, url: &str) -> (Engine, Running) {
    let engine = builder.open(url).await.unwrap();
    let running = engine.start().await.unwrap();
    (engine, running)
}

async fn insert(engine: &Engine, count: usize) {
    let tasks = Vec::from_iter((0..count).map(|_| Task::Succeed));
    engine.insert_many(tasks).await.unwrap();
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
