//! Rebuilds indexes on a schedule, one at a time, since a queue's churn bloats them.

use std::pin::pin;
use std::time::Duration;

use braidway_store::IndexChange;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Candidate;
use crate::Error;
use crate::jobs::database::{DEADLINE, Database};

/// How long dropping what an unfinished rebuild left may take.
const TIDY_LIMIT: Duration = Duration::from_secs(15);

/// How often an interruption is repeated: one that arrives before its statement does nothing.
const INSIST: Duration = Duration::from_millis(100);

/// The longest sleep between two looks at the clock, which may be set or suspended meanwhile.
const NAP: Duration = Duration::from_secs(60);

pub(super) async fn run(leader: &Candidate, ended: &CancellationToken) {
    while let Some(Some(())) = ended.run_until_cancelled(next_round(leader)).await {
        // A failure is in the call's evidence.
        let _ = round(leader, ended).await;
    }
}

/// Waits for the schedule's next time, if it has one.
async fn next_round(leader: &Candidate) -> Option<()> {
    let next = leader.ask(|duties| duties.next_reindex(Timestamp::now()));
    let next = next.await??;
    while let Ok(left) = Duration::try_from(next.duration_since(Timestamp::now())) {
        sleep(left.min(NAP)).await;
    }
    Some(())
}

async fn round(leader: &Candidate, ended: &CancellationToken) -> Result<(), Error> {
    let limit = leader.candidacy.reindex_timeout;
    // One connection for the change, and one to interrupt it.
    let database = leader.database.sibling("reindexer", 2, limit + DEADLINE)?;
    let rebuilds = async {
        for index in &leader.candidacy.indexes {
            if !ended.is_cancelled() {
                let _ = rebuild(&database, index, timeout(limit, ended.cancelled())).await;
            }
        }
    };
    database.serve(rebuilds).await;
    Ok(())
}

async fn rebuild(database: &Database, index: &str, give_up: impl Future) -> Result<(), Error> {
    let name = index.to_owned();
    let find = database.read("reindex.find", async move |session| {
        session.maintenance().rebuilding(&name).await
    });
    let Some(rebuilding) = find.await? else {
        return Ok(());
    };
    if !leftovers(database, index).await?.is_empty() {
        tracing::warn!(
            index,
            "not rebuilt: an earlier rebuild is under way, or left a `_ccnew` or `_ccold` index to drop"
        );
        return Ok(());
    }
    if change(database, rebuilding, give_up).await.is_err() {
        // Every write would have to keep the half-built copy up to date.
        for removal in leftovers(database, index).await? {
            change(database, removal, sleep(TIDY_LIMIT)).await?;
        }
    }
    Ok(())
}

async fn leftovers(database: &Database, index: &str) -> Result<Vec<IndexChange>, Error> {
    let index = index.to_owned();
    let find = database.read("reindex.leftovers", async move |session| {
        session.maintenance().leftovers(&index).await
    });
    find.await
}

/// Makes a change, and interrupts it at `give_up`. Merely hanging up would leave it running.
async fn change(
    database: &Database,
    change: IndexChange,
    give_up: impl Future,
) -> Result<(), Error> {
    let made = change.clone();
    let mut making = pin!(database.write("reindex.change", async move |session| {
        session.maintenance().change_index(&made).await
    }));
    tokio::select! {
        made = &mut making => return made,
        _ = give_up => {}
    }
    loop {
        let change = change.clone();
        let interrupt = database.write("reindex.interrupt", async move |session| {
            session.maintenance().interrupt(&change).await
        });
        interrupt.await?;
        if let Ok(made) = timeout(INSIST, &mut making).await {
            return made;
        }
    }
}
