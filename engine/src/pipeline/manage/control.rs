//! Listing, pausing, resuming, cancelling and deleting runs.

use braidway_store::{Access, RunRow};
use futures_util::Stream;

use super::RunInfo;
use crate::pipeline::RunId;
use crate::pipeline::paging::paged;
use crate::{DatabaseError, Engine, Error};

/// The runs that one query reads.
const PAGE: u32 = 100;

/// How often a change is tried if it deadlocks with the run's commits. Those lock their state before the
/// run, so a change that removes state first dismisses the workers, or it could meet one at every try.
const TRIES: usize = 3;

/// # Runs
///
/// Each change is one transaction, so a call that is dropped has happened wholly or not at all.
impl Engine {
    /// The runs of the pipeline of this name, or of all pipelines, newest first.
    pub fn runs(
        &self,
        pipeline: Option<&str>,
    ) -> impl Stream<Item = Result<RunInfo, Error>> + Send + use<> {
        self.runs_before(pipeline, RunId(i64::MAX))
    }

    /// [`Self::runs`] from the one after `run` on, for the next page of a listing.
    pub fn runs_before(
        &self,
        pipeline: Option<&str>,
        run: RunId,
    ) -> impl Stream<Item = Result<RunInfo, Error>> + Send + use<> {
        let start = (self.clone(), pipeline.map(str::to_owned), run);
        paged(start, |(engine, pipeline, before)| async move {
            let mut session = engine.store().session(Access::Read).await?;
            let mut page = Vec::new();
            for run in session
                .runs()
                .list(pipeline.as_deref(), before, PAGE)
                .await?
            {
                page.push(RunInfo::of(run, &mut session).await?);
            }
            let next = page.last().map(|last| (engine, pipeline, last.id));
            Ok((page, next))
        })
    }

    /// Reads one run.
    pub async fn run_info(&self, run: RunId) -> Result<RunInfo, Error> {
        let row = self.run_row(run).await?;
        RunInfo::of(row, &mut self.store().session(Access::Read).await?).await
    }

    /// Pauses a running run, and returns it. Once this returns, nothing more of it commits.
    ///
    /// The calls that run it wait, even those made later. A run in any other state is left as it is.
    pub async fn pause_run(&self, run: RunId) -> Result<RunInfo, Error> {
        let mut session = self.store().session(Access::Write).await?;
        session.runs().pause_run(run).await?;
        drop(session);
        self.run_info(run).await
    }

    /// Lets a paused or failed run go on, and returns it. A run in any other state is left as it is.
    ///
    /// The work is done by the processes that run or serve its pipeline, now or later.
    pub async fn resume_run(&self, run: RunId) -> Result<RunInfo, Error> {
        self.store()
            .session(Access::Write)
            .await?
            .runs()
            .resume_run(run)
            .await?;
        self.run_info(run).await
    }

    /// Ends an unfinished run for good, and returns it. Once this returns, nothing more of it commits.
    ///
    /// The items that wait on its durable edges or for its keyed stages are removed, and stay in its
    /// account as `held`. Its rejects, its state and what its sinks wrote stay too. To load its input
    /// again, delete the run.
    pub async fn cancel_run(&self, run: RunId) -> Result<RunInfo, Error> {
        let cancel = || async {
            let mut session = self.store().session(Access::Write).await?;
            session.runs().cancel_run(run).await
        };
        through_deadlocks(cancel).await?;
        self.run_info(run).await
    }

    /// Forgets a run, with its rejects, its state and the items that it still holds, so that its input
    /// would load again from the start. What its sinks wrote stays. Returns whether the run existed.
    pub async fn delete_run(&self, run: RunId) -> Result<bool, Error> {
        through_deadlocks(|| async {
            let mut session = self.store().session(Access::Write).await?;
            session.runs().dismiss_all(run).await?;
            session.runs().delete_run(run).await
        })
        .await
    }

    /// Has a keyed stage or an aggregation of a run begin afresh, with neither state nor a watermark.
    ///
    /// A deploy can then rename the stage, or change its windows or its types. Its open windows are
    /// never emitted, and their items stay in the account as `absorbed`. No input is read again.
    ///
    /// The items that wait for the stage go on waiting. Processes that work on the run go on, and
    /// give the stage new state, so before a deploy stop them or [pause](Self::pause_run) the run.
    pub async fn drop_state(&self, run: RunId, stage: &str) -> Result<(), Error> {
        self.stage_row(&self.run_row(run).await?, stage).await?;
        through_deadlocks(|| async {
            let mut session = self.store().session(Access::Write).await?;
            session.runs().dismiss_all(run).await?;
            session.stages().drop_state(run, stage).await
        })
        .await
    }

    pub(super) async fn run_row(&self, run: RunId) -> Result<RunRow, Error> {
        let row = self
            .store()
            .session(Access::Read)
            .await?
            .runs()
            .run(run)
            .await?;
        row.ok_or(Error::RunNotFound(run))
    }
}

async fn through_deadlocks<T, F>(change: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, DatabaseError>>,
{
    for _ in 1..TRIES {
        match change().await {
            Err(error) if DatabaseError::is_transient(&error) => {}
            result => return Ok(result?),
        }
    }
    Ok(change().await?)
}
