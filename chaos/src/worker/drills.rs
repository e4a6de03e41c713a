//! Jobs that bring about, on request, what random faults only make likely.

use std::sync::Arc;
use std::time::Duration;

use braidway::{Builder, Error, Job, JobError};
use parking_lot::Mutex;

use super::jobs::{Hostage, Overtaken, effect, finish};
use crate::journal::note;

pub(super) fn register(builder: Builder, process: i64) -> Builder {
    let earlier = Arc::new(Mutex::new(None));
    builder
        .worker(move |job| hostage(job, process))
        .worker(move |job| overtaken(job, earlier.clone()))
}

/// Never ends in the process that inserted it.
async fn hostage(job: Job<Hostage>, process: i64) -> Result<(), JobError> {
    if job.args.captor == process {
        note("holding", 0, "");
        std::future::pending::<()>().await;
    }
    finish(&job, job.engine().begin().await?).await
}

/// One attempt fails. The next, while it holds the job, tries to complete it in that one's name.
async fn overtaken(
    job: Job<Overtaken>,
    earlier: Arc<Mutex<Option<Job<Overtaken>>>>,
) -> Result<(), JobError> {
    let Some(late) = earlier.lock().take() else {
        *earlier.lock() = Some(job);
        return Err(JobError::retry_after(Duration::ZERO, "left to the next"));
    };
    let mut tx = job.engine().begin().await?;
    effect(&late, (&mut tx).into(), "finish").await?;
    let completed = late.complete().tx(&mut tx).await;
    // Even an application that ignores the refusal must commit nothing.
    let committed = tx.commit().await;
    match completed {
        Err(Error::Superseded(_)) if committed.is_err() => note("refused", 0, ""),
        other => drop(other?),
    }
    finish(&job, job.engine().begin().await?).await
}
