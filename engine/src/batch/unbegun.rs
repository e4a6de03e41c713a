//! Keeping a crash from spending the last attempt of a job that is waiting for its batch.
//!
//! Such a job is marked in its row, and recovery gives a marked attempt back. The mark is cleared
//! before the call, so a job whose call may have begun never gets an attempt too many. A batch that
//! fills at once writes nothing.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use braidway_store::{Access, Fence};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::open::{Member, OpenBatches};
use crate::job::Attempt;
use crate::{BoxError, JobError, JobId};

/// How long a job waits before it is marked, with all that have joined meanwhile.
const GRACE: Duration = Duration::from_millis(10);

/// How long marking or clearing may take.
const PATIENCE: Duration = Duration::from_secs(5);

/// Marks the last attempts that have `joined` the open batch `number`, until it is dropped.
pub(super) async fn mark(
    batches: &OpenBatches,
    queue: &str,
    number: u64,
    joined: &Notify,
) -> Infallible {
    loop {
        joined.notified().await;
        sleep(GRACE).await;
        write(&batches.choose_to_mark(queue, number), true).await;
    }
}

/// Clears the marks, and gives the members that may begin. The others run again, at no cost.
pub(super) async fn clear(members: Vec<Member>) -> Vec<Member> {
    let marked = members.iter().filter(|member| member.marked);
    let marked = Vec::from_iter(marked.map(|member| member.attempt.clone()));
    if marked.is_empty() {
        return members;
    }
    let cleared = write(&marked, false).await;
    let may_begin = |member: &Member| !member.marked || cleared.contains(&member.attempt.row().id);
    let (ready, others): (Vec<_>, Vec<_>) = members.into_iter().partition(may_begin);
    for member in others {
        let _ = member.reply.send(Err(JobError::snooze(Duration::ZERO)));
    }
    ready
}

/// Gives the jobs for which the write is known to have committed.
async fn write(attempts: &[Attempt], unbegun: bool) -> HashSet<JobId> {
    let Some(store) = attempts.first().map(|first| first.engine().store()) else {
        return HashSet::new();
    };
    let fences = Vec::from_iter(attempts.iter().map(|attempt| Fence::of(attempt.row())));
    let write = async {
        // In a transaction, so that a mark which is dropped cannot land after its clearing.
        let mut session = store.atomic(None, Access::Write).await?;
        let written = session.attempts().mark_unbegun(&fences, unbegun).await?;
        session.commit().await?;
        Ok::<_, BoxError>(HashSet::from_iter(written))
    };
    let written = timeout(PATIENCE, write).await;
    (written.unwrap_or_else(|late| Err(late.into()))).unwrap_or_else(|error| {
        tracing::warn!(%error, unbegun, "could not note whether a batch's last attempts have begun");
        HashSet::new()
    })
}
