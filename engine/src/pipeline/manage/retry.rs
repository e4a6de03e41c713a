//! The calls that have rejects tried again.

use std::fmt;

use braidway_store::{Access, Marking};
use futures_util::future::BoxFuture;

use super::mend::{Mended, refusal};
use crate::pipeline::RunId;
use crate::{Engine, Error};

impl Engine {
    /// When awaited, marks a run's rejects to be tried again, and gives their number.
    ///
    /// A process that runs or serves the pipeline then takes each from the source or durable edge
    /// that it came from to the sinks, so call this once the fix is deployed. A finished run is
    /// running again meanwhile. Each stays a reject until that commits.
    ///
    /// Whatever else a flat-map or a branch made of the same record is not written again, provided
    /// that such a stage makes its outputs in the same order as before. If it makes another number of
    /// them, or a part has moved across the durable edge that the item came from, the item is rejected
    /// again with that reason. So is one that [may be stale](Retry::overwrite).
    pub fn retry_rejects(&self, run: RunId) -> Retry<'_> {
        Retry {
            engine: self,
            run,
            mended: None,
            overwrite: false,
        }
    }

    /// When awaited, puts mended records in the place of a run's rejects, and
    /// [retries](Self::retry_rejects) those from the source on. It gives the number of rejects.
    ///
    /// `text` is what [`Self::export_records`] wrote for the same `file`, after any edits to its
    /// records, and up to 64 MiB. It must have as many records, in the same order. It may have been
    /// saved with other line endings, another delimiter or a byte-order mark.
    pub fn mend_rejects<'a>(
        &'a self,
        run: RunId,
        file: Option<&'a str>,
        text: &'a [u8],
    ) -> Retry<'a> {
        Retry {
            mended: Some(Mended { file, text }),
            ..self.retry_rejects(run)
        }
    }
}

/// A retry that is asked for when it is awaited, from [`Engine::retry_rejects`] or
/// [`Engine::mend_rejects`].
///
/// # Cancel safety
///
/// It is one transaction, so a call that is dropped has happened wholly or not at all.
#[must_use = "nothing is retried until this is awaited"]
pub struct Retry<'a> {
    engine: &'a Engine,
    run: RunId,
    mended: Option<Mended<'a>>,
    overwrite: bool,
}

impl Retry<'_> {
    /// Lets the items overwrite rows that may be newer.
    ///
    /// Later items have gone on since these were rejected. So by default an upsert without
    /// [`if_newer`](crate::Table::if_newer) refuses one whose key its table already holds.
    pub fn overwrite(mut self) -> Self {
        self.overwrite = true;
        self
    }

    async fn mark(self) -> Result<u64, Error> {
        let run = self.engine.run_row(self.run).await?;
        let mended = match &self.mended {
            Some(mended) => Some(mended.replace(self.engine, &run).await?),
            None => None,
        };
        let which = mended.as_deref().map_or(Marking::All, Marking::Mended);
        let mut session = self.engine.store().session(Access::Write).await?;
        let marked = session
            .rejects()
            .mark_rejects(run.id, which, self.overwrite)
            .await?;
        marked.ok_or_else(|| refusal(run.id, "cannot be retried, since it is cancelled"))
    }
}

impl<'a> IntoFuture for Retry<'a> {
    type Output = Result<u64, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.mark())
    }
}

impl fmt::Debug for Retry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut retry = f.debug_struct("Retry");
        retry.field("run", &self.run).finish_non_exhaustive()
    }
}
