//! A job whose worker each test writes for itself.

use std::sync::Arc;
use std::time::Duration;

use braidway::{Builder, Engine, JobArgs, JobId, JobRow, Worker, testing};
use braidway_testbed::TestDatabase;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub(crate) struct Script {
    pub(crate) part: String,
}

impl JobArgs for Script {
    const KIND: &'static str = "script";
}

pub(crate) fn script(part: &str) -> Script {
    let part = part.to_owned();
    Script { part }
}

pub(crate) async fn open(
    database: &TestDatabase,
    builder: Builder,
    worker: impl Worker<Script>,
) -> Engine {
    builder.worker(worker).open(database.url()).await.unwrap()
}

pub(crate) async fn insert(engine: &Engine, part: &str) -> JobId {
    engine.insert(script(part)).await.unwrap().id
}

/// Inserts a job, and makes one attempt at it.
pub(crate) async fn play(engine: &Engine, part: &str) -> JobRow {
    testing::work(engine, insert(engine, part).await)
        .await
        .unwrap()
}

/// Makes the next attempt at a job, whenever that was to be.
pub(crate) async fn replay(engine: &Engine, id: JobId) -> JobRow {
    testing::advance(engine, 24 * HOUR).await.unwrap();
    testing::work(engine, id).await.unwrap()
}

pub(crate) fn metadata(job: &JobRow) -> Value {
    let mut metadata: Value = serde_json::from_str(&job.metadata).unwrap();
    metadata
        .as_object_mut()
        .unwrap()
        .remove("river:unique_nonce");
    metadata
}

pub(crate) fn errors(job: &JobRow) -> Vec<&str> {
    job.errors.iter().map(|entry| &*entry.error).collect()
}

/// From the start of the job's last attempt to the time of its next.
pub(crate) fn wait(job: &JobRow) -> Duration {
    job.scheduled_at
        .duration_since(job.attempted_at.unwrap())
        .unsigned_abs()
}

/// Sets a JSON column of every job.
pub(crate) async fn set_json(database: &TestDatabase, column: &str, json: &Value) {
    let value = match (database.is_postgres(), column) {
        (true, "errors") => format!("ARRAY (SELECT jsonb_array_elements('{json}'))"),
        (true, _) => format!("'{json}'"),
        (false, _) => format!("jsonb('{json}')"),
    };
    database
        .sql(&format!("UPDATE river_job SET {column} = {value}"))
        .await;
}

/// What has happened, in order.
#[derive(Clone, Default)]
pub(crate) struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    pub(crate) fn note(&self, entry: impl ToString) {
        self.0.lock().push(entry.to_string());
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}
