//! Listing and counting what a run has set aside.

use braidway_store::{Access, RejectCursor};
use futures_util::{Stream, TryStreamExt, stream};

use crate::pipeline::process::{cause_of, column_of};
use crate::pipeline::{Cause, Reject, RejectPage, RunId};
use crate::{Engine, Error};

/// The most rejects that one query reads. The store also limits their bytes.
const PAGE: u32 = 1000;

/// The rejects in a [`RejectPage`].
const SCREEN: usize = 50;

impl Engine {
    /// The items that a run has set aside, in the order of their files and lines.
    pub fn rejects(&self, run: RunId) -> impl Stream<Item = Result<Reject, Error>> + Send + use<> {
        let start = (self.clone(), RejectCursor::default());
        let pages = stream::try_unfold(start, move |(engine, mut cursor)| async move {
            let mut session = engine.store().session(Access::Read).await?;
            let page = session.rejects(run, &mut cursor, PAGE).await?;
            let next = (!page.is_empty()).then_some((engine, cursor));
            Ok::<_, Error>(next.map(|next| (stream::iter(page.into_iter().map(Ok)), next)))
        });
        pages.try_flatten()
    }

    /// A run's latest 50 rejects, or fewer once they take 4 MiB: those of the part named `stage`, or
    /// of all. For the next page, pass the [`RejectPage::older`] of this one as `before`.
    ///
    /// A page takes the same time however many rejects there are.
    pub async fn reject_page(
        &self,
        run: RunId,
        stage: Option<&str>,
        before: Option<i64>,
    ) -> Result<RejectPage, Error> {
        let (run, before) = (self.run_row(run).await?, before.unwrap_or(i64::MAX));
        let mut session = self.store().session(Access::Read).await?;
        Ok(session.reject_page(&run, stage, before, SCREEN).await?)
    }

    /// The causes of a run's rejects, each with their number: the commonest first, and at most 1,000.
    pub async fn reject_causes(&self, run: RunId) -> Result<Vec<Cause>, Error> {
        self.run_row(run).await?;
        // Format 1 stored none.
        let mut after = 0;
        loop {
            let mut session = self.store().session(Access::Read).await?;
            let rejects = session.rejects_without_cause(run, after).await?;
            let Some(&(last, ..)) = rejects.last() else {
                return Ok(session.causes(run, PAGE, column_of).await?);
            };
            drop(session);
            let cause =
                |(id, reason, content): (i64, String, String)| (id, cause_of(&reason, &content));
            let causes = Vec::from_iter(rejects.into_iter().map(cause));
            self.store()
                .session(Access::Write)
                .await?
                .set_causes(&causes)
                .await?;
            after = last;
        }
    }
}
