//! Listing and counting what a run has set aside.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use braidway_store::{Access, RejectCursor};
use futures_util::Stream;

use crate::pipeline::paging::paged;
use crate::pipeline::process::{cause_of, column_of};
use crate::pipeline::{Reject, RejectPage, RunId};
use crate::{Engine, Error};

/// The most rejects that one query reads. The store also limits their bytes.
const PAGE: u32 = 1000;

/// The rejects in a [`RejectPage`].
const SCREEN: usize = 50;

/// The most causes that are worked out for rejects which have none stored.
const UNSTORED: usize = 100_000;

/// Rejects that have the same cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The source, stage or sink that refused them.
    pub stage: String,
    /// The column or field at fault, if their reasons name one.
    pub column: Option<String>,
    /// Their reason, with `…` in place of each value.
    pub fault: String,
    /// How many there are.
    pub rejects: u64,
}

impl Engine {
    /// The items that a run has set aside, in the order of their files and lines.
    pub fn rejects(&self, run: RunId) -> impl Stream<Item = Result<Reject, Error>> + Send + use<> {
        let start = (self.clone(), RejectCursor::default());
        paged(start, move |(engine, mut cursor)| async move {
            let mut session = engine.store().session(Access::Read).await?;
            let page = session.rejects().list(run, &mut cursor, PAGE).await?;
            let next = (!page.is_empty()).then_some((engine, cursor));
            Ok((page, next))
        })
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
        Ok(session
            .rejects()
            .reject_page(&run, stage, before, SCREEN)
            .await?)
    }

    /// The causes of a run's rejects, each with their number: the commonest first, and at most 1,000.
    pub async fn reject_causes(&self, run: RunId) -> Result<Vec<Cause>, Error> {
        self.run_row(run).await?;
        let mut session = self.store().session(Access::Read).await?;
        let mut counts = BTreeMap::new();
        let mut after = None;
        for (stage, cause, rejects) in session.rejects().causes(run, PAGE).await? {
            match cause {
                Some(cause) => drop(counts.insert((stage, cause), rejects)),
                None => after = Some(0),
            }
        }
        // Format 1 stored no causes.
        while let Some(id) = after.take() {
            for (id, stage, reason, content) in
                session.rejects().rejects_without_cause(run, id).await?
            {
                let cause = (stage, cause_of(&reason, &content));
                if counts.len() < UNSTORED || counts.contains_key(&cause) {
                    *counts.entry(cause).or_default() += 1;
                }
                after = Some(id);
            }
        }
        let cause = |((stage, fault), rejects): ((_, String), _)| Cause {
            stage,
            column: column_of(&fault),
            fault,
            rejects,
        };
        let mut causes = Vec::from_iter(counts.into_iter().map(cause));
        causes.sort_by_key(|cause| Reverse(cause.rejects));
        causes.truncate(PAGE as usize);
        Ok(causes)
    }
}
