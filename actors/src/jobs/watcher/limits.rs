//! Tells other processes when a queue's limits have room, and clears up after limits.
//!
//! A queue that is at a limit sleeps until one of its attempts is stored, here or in another
//! process, or until the time at which its rate allows the next. Polling makes up for a lost hint.

use std::time::Duration;

use braidway_store::Notification;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::Error;
use crate::jobs::database::Database;
use crate::jobs::queue::{Queue, Queues};
use crate::jobs::timer::jittered;

/// The least time between two notifications that a queue has room.
const SPACING: Duration = Duration::from_millis(25);

/// How often to clear up after limits.
const UPKEEP: Duration = Duration::from_secs(30);

/// Looks after the limits of an execution's queues. It never returns.
pub(super) async fn attend(database: &Database, queues: &Queues) {
    let mut tables = queues.follow();
    loop {
        let table = tables.borrow_and_update().clone();
        let bounded = table.values().filter(|queue| is_bounded(queue));
        let announcing = join_all(bounded.map(|queue| keep_announcing(database, queue)));
        let upkeep = async {
            loop {
                // A failure is in the call's evidence, and the next round makes up for it.
                let _ = clear_up(database, queues).await;
                sleep(jittered(UPKEEP)).await;
            }
        };
        tokio::select! {
            _ = tables.changed() => {}
            _ = async { tokio::join!(announcing, upkeep) } => {}
        }
    }
}

/// Tells the other processes of the room that this one leaves as it stops.
pub(super) async fn leave(database: &Database, queues: &Queues) {
    let table = queues.table();
    let bounded = table.values().filter(|queue| is_bounded(queue));
    join_all(bounded.map(|queue| announce(database, queue))).await;
}

fn is_bounded(queue: &Queue) -> bool {
    queue.settings.limits.bound_concurrency()
}

/// This process may have no free worker, or not know the kind that is next.
async fn keep_announcing(database: &Database, queue: &Queue) {
    loop {
        queue.limit_freed.notified().await;
        announce(database, queue).await;
        sleep(SPACING).await;
    }
}

async fn announce(database: &Database, queue: &Queue) {
    let queue = queue.settings.name.clone();
    let news = [Notification::Insert { queue }];
    let notify = database.write("limits.notify", async move |session| {
        session.notify(&news).await
    });
    let _ = notify.await;
}

/// Releases the throttled jobs of the queues that have no keys here, and deletes spent rows.
async fn clear_up(database: &Database, queues: &Queues) -> Result<(), Error> {
    let names = database.read("limits.read", async |session| {
        session.limits().throttling_queues().await
    });
    let Some(names) = names.await? else {
        return Ok(());
    };
    let worked = names.iter().filter_map(|name| queues.get(name));
    for queue in worked.filter(|queue| queue.settings.limits.per_key.is_none()) {
        loop {
            let (name, kinds) = (queue.settings.name.clone(), queue.settings.served());
            let released = database.write("limits.release", async move |session| {
                session.limits().release_throttled(&name, &kinds).await
            });
            if !released.await? {
                break;
            }
            queues.wake(&queue.settings.name);
        }
    }
    let tidy = || {
        database.write("limits.tidy", async |session| {
            session.limits().tidy_limits().await
        })
    };
    while tidy().await? {}
    Ok(())
}
