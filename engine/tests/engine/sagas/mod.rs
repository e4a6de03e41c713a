//! Workflows that fail or are cancelled, and what their tests share.

mod cancels;
mod compensations;
mod concurrency;
mod failures;

use braidway::replay::Step;
use braidway::{Job, JobError, JobId};
use braidway_testbed::TestDatabase;

use crate::script::{Script, script};

const UNFINISHED: &str = "SELECT id FROM river_job WHERE finalized_at IS NULL ORDER BY id";

/// A step that fails in the first `failures` attempts.
async fn flaky(job: &Job<Script>, step: impl Into<Step>, failures: u16) -> Result<(), JobError> {
    let works = job.row().attempt > failures;
    job.step(step, async || works.then_some(()).ok_or("busy"))
        .await
}

fn undone(step: &str) -> Step {
    Step::new(step).compensate(script(&format!("undo {step}")))
}

/// The parts of the unfinished jobs.
async fn unfinished(database: &TestDatabase) -> Vec<String> {
    let parts = "SELECT args ->> 'part' FROM river_job WHERE finalized_at IS NULL ORDER BY id";
    database.sql(parts).await
}

async fn newest(database: &TestDatabase) -> JobId {
    let newest = database.sql("SELECT max(id) FROM river_job").await;
    JobId(newest[0].parse().unwrap())
}
