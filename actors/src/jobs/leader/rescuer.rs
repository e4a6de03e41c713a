//! Rescues by age the jobs of River's clients, which give no sign of life.

use std::time::Duration;

use braidway_store::{AttemptError, JobId, JobRow, JobState, Rescue};
use jiff::Timestamp;
use serde_json::{Map, Value};
use tokio::time::sleep;

use super::{BATCH_PAUSE, Candidate, Duties, repeat};
use crate::jobs::database::Database;
use crate::jobs::outcome::{RESCUE_COUNT, RESCUED, delay_or_default};
use crate::{Error, Handler};

/// The most jobs that are read, and rescued in one transaction.
const BATCH: usize = 200;

pub(super) async fn run(leader: &Candidate, database: &Database) {
    // A failure is in the call's evidence, and the next round makes up for it.
    let round = async || drop(sweep(leader, database).await);
    repeat(leader.candidacy.rescue_interval, round).await;
}

async fn sweep(leader: &Candidate, database: &Database) -> Result<(), Error> {
    let age = leader.candidacy.rescue_age;
    let mut after = JobId(i64::MIN);
    loop {
        let find = database.read("upkeep.find_stuck", async move |session| {
            Ok((
                session.maintenance().stuck(age, after, BATCH).await?,
                session.clock().await?,
            ))
        });
        let (jobs, now) = find.await?;
        let Some(last) = jobs.last() else {
            return Ok(());
        };
        after = last.id;

        let mut rescues = Vec::new();
        for job in jobs {
            let handler = leader.handler.clone();
            let decided = leader.ask(move |duties| decide(&job, now, duties, &*handler));
            rescues.extend(decided.await.flatten());
        }
        if !rescues.is_empty() {
            let rescue = database.write("upkeep.rescue", async move |session| {
                session.maintenance().rescue(age, &rescues).await
            });
            let jobs = rescue.await?;
            tracing::info!(jobs, "rescued stuck jobs");
        }
        sleep(BATCH_PAUSE).await;
    }
}

/// Whether we have a worker for the job's kind is no reason to give it up: another client may.
fn decide(
    job: &JobRow,
    now: Timestamp,
    duties: &dyn Duties,
    handler: &dyn Handler,
) -> Option<Rescue> {
    let metadata: Value = serde_json::from_str(&job.metadata).unwrap_or_default();
    let elapsed = now.duration_since(job.attempted_at?).unsigned_abs();
    let (state, delay) = if is_cancelled(&metadata) {
        (JobState::Cancelled, Duration::ZERO)
    } else if duties.knows(&job.kind) && handler.timeout(job).is_none_or(|limit| elapsed < limit) {
        return None;
    } else if !job.is_last_attempt() {
        let delay = delay_or_default(job, handler.retry_delay(job, RESCUED));
        (JobState::Retryable, delay)
    } else {
        (JobState::Discarded, Duration::ZERO)
    };
    let mut error = AttemptError::new(job, RESCUED);
    error.at = now;
    let count = metadata[RESCUE_COUNT].as_u64().unwrap_or(0);
    Some(Rescue {
        job: job.id,
        state,
        delay,
        error,
        metadata: Map::from_iter([(RESCUE_COUNT.to_owned(), count.saturating_add(1).into())]),
    })
}

/// Go writes a time that was never set as the start of the year 1.
fn is_cancelled(metadata: &Value) -> bool {
    const NEVER_SET: i64 = -62_135_596_800;
    let mark = metadata["cancel_attempted_at"].as_str();
    let time = mark.and_then(|time| time.parse::<Timestamp>().ok());
    time.is_some_and(|time| time.as_second() != NEVER_SET)
}
