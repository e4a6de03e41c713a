//! Asserting that jobs were inserted, and working them without a started engine.

use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use braidway_actors::{Cancellation, Handler};
use braidway_store::{Access, Notification, SCHEDULE_AHEAD, new_engine_id};
use serde_json::Value;

use crate::dispatch::Dispatch;
use crate::job::{Filter, Workers};
use crate::{Connection, Engine, Error, JobArgs, JobId, JobRow, Operation};

/// How many of a kind's newest jobs an assertion looks at.
const SEARCHED: u32 = 10_000;

/// How many jobs a failed assertion shows.
const SHOWN: usize = 10;

/// Jobs made available in one statement.
const BATCH: usize = 10_000;

/// Returns the newest job with the kind and arguments of `expected`, in any state. Check its
/// options on that row. With [`tx`](Operation::tx), it also sees that transaction's inserts.
///
/// # Panics
///
/// If there is none among the newest 10,000 of that kind.
#[track_caller]
pub fn assert_inserted<'a, A: JobArgs>(engine: &'a Engine, expected: &A) -> Operation<'a, JobRow> {
    let caller = Location::caller();
    let expected = serde_json::to_value(expected).expect("the expected arguments are JSON");
    Operation::new(async move |connection| {
        let mut jobs = newest::<A>(engine, connection).await?;
        // Through the type, since a database may spell the same arguments differently.
        let args = |job: &JobRow| -> Option<Value> {
            serde_json::to_value(serde_json::from_str::<A>(&job.args).ok()?).ok()
        };
        match jobs
            .iter()
            .position(|job| args(job).as_ref() == Some(&expected))
        {
            Some(found) => Ok(jobs.swap_remove(found)),
            None => panic!(
                "{caller}: no `{}` job has the arguments {expected}; {}",
                A::KIND,
                describe(&jobs)
            ),
        }
    })
}

/// The opposite of [`assert_inserted`], for a whole kind.
///
/// # Panics
///
/// If there is a job of kind `A`.
#[track_caller]
pub fn assert_not_inserted<A: JobArgs>(engine: &Engine) -> Operation<'_, ()> {
    let caller = Location::caller();
    Operation::new(async move |connection| {
        let jobs = newest::<A>(engine, connection).await?;
        assert!(
            jobs.is_empty(),
            "{caller}: expected no `{}` job; {}",
            A::KIND,
            describe(&jobs)
        );
        Ok(())
    })
}

async fn newest<'a, A: JobArgs>(
    engine: &'a Engine,
    connection: Option<Connection<'a>>,
) -> Result<Vec<JobRow>, Error> {
    let mut list = engine.jobs(Filter::new().kinds([A::KIND]).descending().limit(SEARCHED));
    if let Some(connection) = connection {
        list = list.tx(connection);
    }
    Ok(list.await?.jobs)
}

fn describe(jobs: &[JobRow]) -> String {
    let newest: Vec<_> = jobs.iter().take(SHOWN).map(|job| &*job.args).collect();
    format!("found {} of that kind: [{}]", jobs.len(), newest.join(", "))
}

/// Makes one attempt at a job that is due, in the calling task, and returns its row afterwards.
///
/// The engine need not be started. The attempt has its hooks, middleware, timeout, error handler
/// and retry policy, and its result is stored as usual; but it gives no event, ignores a paused
/// queue, and is not told of a cancel.
///
/// # Cancel safety
///
/// Dropping the future may leave the job running until it is rescued.
pub async fn work(engine: &Engine, id: JobId) -> Result<JobRow, Error> {
    let refuse = |problem: String| Error::invalid(format!("job {id}"), problem);
    let job = engine.job(id).await?.ok_or(Error::JobNotFound(id))?;
    let workers: &Workers = engine.part();
    if !workers.has(&job.kind) {
        return Err(refuse(format!(
            "is of kind {:?}, which has no worker",
            job.kind
        )));
    }
    if workers.of(&job).is_none() {
        let problem = "has a transactional worker, which only a started engine runs";
        return Err(refuse(problem.to_owned()));
    }
    // Not the engine's id: if it has been started, it would take the job for one that it had lost.
    // Nor one that ends as an engine's does, since this owner is not registered.
    let owner = format!("{}_test", new_engine_id());
    let claimed = engine
        .store()
        .session(Access::Write)
        .await?
        .attempts()
        .claim_job(&owner, id)
        .await?;
    let job = Arc::new(claimed.ok_or_else(|| {
        refuse(format!(
            "is {} and scheduled for {}; only a waiting job that is due can be worked, \
             and `advance` makes one due",
            job.state, job.scheduled_at
        ))
    })?);
    let report = Dispatch::new(engine)
        .work(job.clone(), Cancellation::default())
        .await;
    let mut session = engine.store().session(Access::Write).await?;
    let mut tx = session.begin().await?;
    let mut rows = tx
        .attempts()
        .settle_returning(&[report.settlement(&job)])
        .await?;
    tx.commit().await?;
    wake_workflows(&mut session).await?;
    rows.pop().ok_or(Error::Superseded(id))
}

/// Takes a scheduler's looks until they have covered every workflow, and gives the queues to wake.
async fn wake_workflows(session: &mut braidway_store::Session<'_>) -> Result<Vec<String>, Error> {
    let (mut queues, mut after) = session.workflows().wake_ready_parents(None).await?;
    while after.is_some() {
        let (more, last) = session.workflows().wake_ready_parents(after).await?;
        queues.extend(more);
        after = last;
    }
    Ok(queues)
}

/// Acts as if `time` had passed for every scheduled, snoozed and retried job in the database, and
/// for every sleep and every wait for a signal. Jobs that are then due can be [worked](work),
/// and a started engine claims them at once.
///
/// The database's clock decides what is due, so this moves each waiting job's `scheduled_at`
/// earlier. Timeouts, periodic jobs and unique periods keep to real time.
pub async fn advance(engine: &Engine, time: Duration) -> Result<(), Error> {
    let mut session = engine.store().session(Access::Write).await?;
    let mut queues = BTreeSet::from_iter(session.maintenance().bring_forward(time).await?);
    queues.extend(wake_workflows(&mut session).await?);
    while session
        .maintenance()
        .schedule(SCHEDULE_AHEAD, BATCH)
        .await?
        .len()
        == BATCH
    {}
    for queue in queues {
        engine.wake(&queue);
        session.notify(&[Notification::Insert { queue }]).await?;
    }
    Ok(())
}
