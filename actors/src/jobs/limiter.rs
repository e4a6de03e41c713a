//! Claims under a queue's limits, and wakes whoever waits for them.
//!
//! A queue that is at a limit sleeps until one of its attempts is stored, here or in another
//! process, or until the time at which its rate allows the next. Polling makes up for a lost hint.

use std::sync::Arc;
use std::time::Duration;

use braidway_store::{Access, JobRow, Notification, Process, Session};
use futures_util::future::{OptionFuture, join_all};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::database::Database;
use super::queues::Queue;
use super::wiring::jittered;
use crate::{Error, Wakes};

/// The least time between two notifications that a queue has room.
const SPACING: Duration = Duration::from_millis(25);

/// The least wait for a rate, so that a fast one is claimed in batches.
const LEAST_WAIT: Duration = Duration::from_millis(5);

/// How often to clear up after limits.
const UPKEEP: Duration = Duration::from_secs(30);

/// What a queue with limits waits for.
#[derive(Default)]
pub(crate) struct Waits {
    /// When its rate allows another claim.
    alarm: watch::Sender<Option<Instant>>,
    /// Told when an attempt has been stored.
    vacated: Notify,
}

/// A job's place under its queue's limits. It is dropped once the job is no longer running.
pub(crate) struct Place(Arc<Queue>);

impl Place {
    /// `None` if the end of a job lets no other start.
    pub(crate) fn of(queue: &Arc<Queue>) -> Option<Self> {
        let limits = &queue.settings.limits;
        limits.bound_concurrency().then(|| Self(queue.clone()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.prompt();
        self.0.waits.vacated.notify_one();
    }
}

/// Claims up to `wanted` jobs, and sees to it that the queue is woken when it may have more.
pub(crate) async fn claim(
    session: &mut Session<'_>,
    process: &Process,
    queue: &Queue,
    wanted: usize,
) -> Result<Vec<JobRow>, braidway_store::Error> {
    let (name, kinds) = (&queue.settings.name, &queue.settings.kinds);
    let claim = session.claim_limited(process, name, kinds, &queue.settings.limits, wanted);
    let claim = claim.await?;
    if claim.again == Some(Duration::ZERO) {
        queue.prompt();
    } else {
        let alarm = claim.again.map(|wait| wait.max(LEAST_WAIT));
        let alarm = alarm.map(|wait| Instant::now() + wait);
        queue.waits.alarm.send_replace(alarm);
    }
    Ok(claim.jobs)
}

/// Looks after the limits of an execution's queues. It never returns.
pub(crate) async fn attend(database: &Database, wakes: &Wakes) {
    let mut tables = wakes.follow();
    loop {
        let table = tables.borrow_and_update().clone();
        let limited = table.values().filter(|queue| is_limited(queue));
        let waits = limited.map(async |queue| tokio::join!(ring(queue), announce(database, queue)));
        let upkeep = async {
            loop {
                // A failure is in the call's evidence, and the next round makes up for it.
                let _ = clear_up(database, wakes).await;
                sleep(jittered(UPKEEP)).await;
            }
        };
        tokio::select! {
            _ = tables.changed() => {}
            _ = async { tokio::join!(join_all(waits), upkeep) } => {}
        }
    }
}

/// Tells the other processes of the room that this one leaves as it stops.
pub(crate) async fn take_leave(database: &Database, wakes: &Wakes) {
    let table = wakes.table();
    let bounded = |queue: &&Arc<Queue>| queue.settings.limits.bound_concurrency();
    let told = table.values().filter(bounded).map(|q| tell(database, q));
    join_all(told).await;
}

fn is_limited(queue: &Queue) -> bool {
    !queue.settings.limits.is_empty()
}

async fn ring(queue: &Queue) {
    let mut alarms = queue.waits.alarm.subscribe();
    loop {
        let alarm = OptionFuture::from(alarms.borrow_and_update().map(sleep_until));
        tokio::select! {
            _ = alarms.changed() => {}
            Some(()) = alarm => {
                queue.prompt();
                let _ = alarms.changed().await;
            }
        }
    }
}

/// This process may have no free worker, or not know the kind that is next.
async fn announce(database: &Database, queue: &Queue) {
    loop {
        queue.waits.vacated.notified().await;
        tell(database, queue).await;
        sleep(SPACING).await;
    }
}

async fn tell(database: &Database, queue: &Queue) {
    let queue = queue.settings.name.clone();
    let news = [Notification::Insert { queue }];
    let notify = async move |session: &mut Session<'_>| session.notify(&news).await;
    let _ = database.call("limits.notify", Access::Write, notify).await;
}

/// Releases the held jobs of the queues that have no keys here, and deletes spent rows.
async fn clear_up(database: &Database, wakes: &Wakes) -> Result<(), Error> {
    let read = async |session: &mut Session<'_>| session.holding_queues().await;
    let Some(holding) = database.call("limits.read", Access::Read, read).await? else {
        return Ok(());
    };
    let worked = holding.iter().filter_map(|name| wakes.get(name));
    for queue in worked.filter(|queue| queue.settings.limits.per_key.is_none()) {
        loop {
            let own = queue.clone();
            let released = database.call("limits.release", Access::Write, async move |session| {
                let settings = &own.settings;
                session
                    .release_held(&settings.name, &settings.served())
                    .await
            });
            if !released.await? {
                break;
            }
            wakes.wake(&queue.settings.name);
        }
    }
    let tidy = async |session: &mut Session<'_>| session.tidy_limits().await;
    while database.call("limits.tidy", Access::Write, tidy).await? {}
    Ok(())
}
