//! What a run tells about itself.

use braidway_store::{Access, RunRow};
use futures_util::{Stream, TryStreamExt, stream};

use super::{Account, Reject, RunId};
use crate::{Engine, Error};

/// The lines whose rejects one query reads.
const PAGE: u32 = 1000;

/// How a call to [`Pipeline::run`](super::Pipeline::run) ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The run, for [`Engine::rejects`]. `None` if the call was stopped before it had identified
    /// its input.
    pub run: Option<RunId>,
    /// Whether it has work left.
    pub status: Status,
    /// What became of its items, over all the calls and processes that worked on it.
    pub account: Account,
}

/// Whether a run has work left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Every record is now written, rejected or filtered.
    Finished,
    /// So it was before this call, which did nothing.
    AlreadyFinished,
    /// It was told to stop. Running it again resumes it.
    Stopped,
}

/// How far a run has come. All of it has been committed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// What became of its items so far.
    pub account: Account,
    /// The share of the work that is done, from 0 to 1, if the source knows its size.
    pub fraction: Option<f64>,
}

impl Progress {
    pub(super) fn of(run: &RunRow, input_size: Option<u64>) -> Self {
        let account = run.account;
        let share = |part: u64, whole: u64| {
            if whole == 0 {
                1.0
            } else {
                part as f64 / whole as f64
            }
        };
        let entered = account.read + account.added;
        let settled = share(entered - account.held, entered);
        let fraction = input_size.map(|size| share(run.progress, size).min(1.0) * settled);
        Self { account, fraction }
    }
}

impl Engine {
    /// Forgets a run, with its rejects and the items that it still holds, so that its input would
    /// load again from the start. What its sinks wrote stays. Returns whether the run existed.
    pub async fn delete_run(&self, run: RunId) -> Result<bool, Error> {
        Ok(self
            .store()
            .session(Access::Write)
            .await?
            .delete_run(run)
            .await?)
    }

    /// The items that a run has set aside, in the order of their lines.
    pub fn rejects(&self, run: RunId) -> impl Stream<Item = Result<Reject, Error>> + Send + use<> {
        let pages = stream::try_unfold((self.clone(), 0), move |(engine, from)| async move {
            let mut session = engine.store().session(Access::Read).await?;
            let page = session.rejects(run, from, PAGE).await?;
            let next = page.last().map(|last| (engine, last.line + 1));
            Ok::<_, Error>(next.map(|next| (stream::iter(page.into_iter().map(Ok)), next)))
        });
        pages.try_flatten()
    }
}
