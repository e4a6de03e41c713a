//! The one transaction that ends a segment.
//!
//! Its statements come in a fixed order: the sinks as they were declared, the state, the items that go
//! on and the rejects, the run's row, and last the fence. Nothing but those two decides whether it may commit.

mod blame;
mod fence;
mod onward;
mod output;
mod reject_limit;
mod writing;

use std::collections::BTreeSet;

use braidway_store::{Access, Reject, RunRow, Tally, WorkerId};
use futures_util::FutureExt;

use self::blame::{Findings, SearchLevel, is_refusal};
pub(super) use self::fence::Fence;
pub(super) use self::output::Output;
use self::output::Refused;
pub(super) use self::reject_limit::Streaks;
use self::reject_limit::shares;
use self::writing::{Tokens, Writing};
use super::context::Context;
use super::outage::OutageWait;
use super::plan::Plan;
use super::telemetry::{count_items, observe};
use crate::{DatabaseError, Error, Transaction};

pub(super) struct Commit<'a> {
    pub(super) context: &'a Context,
    pub(super) plan: &'a Plan,
    pub(super) worker: WorkerId,
    pub(super) streaks: &'a Streaks,
    pub(super) segment: u32,
    pub(super) outputs: &'a [Output],
    pub(super) fence: &'a Fence,
}

/// How a commit ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CommitOutcome {
    Committed {
        /// Whether a sink has something to publish.
        has_staged: bool,
    },
    /// The work is no longer this worker's, and nothing was written.
    Superseded,
}

impl Commit<'_> {
    /// Commits, through any outage.
    pub(super) async fn run(&self) -> Result<CommitOutcome, Error> {
        let tries = async {
            let may_be_stale = self.fence.may_be_stale();
            let mut writing = Writing::new(
                self.context,
                self.plan,
                self.segment,
                self.outputs,
                may_be_stale,
            );
            let mut findings = Findings::new();
            let mut outage = OutageWait::default();
            let mut is_first = true;
            loop {
                let once =
                    self.try_once(&mut writing, &mut findings, std::mem::take(&mut is_first));
                let once = once.map(Ok::<_, DatabaseError>);
                let error = match self.context.store().watched(once).await {
                    Ok(Err(error)) => error,
                    Ok(ended) => return ended,
                    Err(stalled) => writing.stalled(stalled),
                };
                outage.wait_out(error).await?;
            }
        };
        let committed = |outcome: &CommitOutcome| *outcome != CommitOutcome::Superseded;
        observe(
            self.context,
            self.segment,
            self.outputs.len(),
            Box::pin(tries),
            committed,
        )
        .await
    }

    async fn try_once(
        &self,
        writing: &mut Writing<'_>,
        findings: &mut Findings,
        is_first: bool,
    ) -> Result<CommitOutcome, Error> {
        // The reply to an earlier try may have been lost.
        if !is_first && self.fence.has_committed(self.context).await? {
            return Ok(CommitOutcome::Committed { has_staged: true });
        }
        let (mut level, mut tokens) = (SearchLevel::None, None);
        loop {
            if findings.reconsider(&mut writing.withheld, level) {
                tokens = None;
            }
            let staged = match &mut tokens {
                Some(staged) => staged,
                none => match self.stage(writing, findings).await? {
                    Some(staged) => none.insert(staged),
                    None => return Ok(CommitOutcome::Superseded),
                },
            };
            let Some(mut tx) = self.begin(level).await? else {
                return Ok(CommitOutcome::Superseded);
            };
            let withheld = writing.withheld.len();
            match findings.write(writing, &mut tx, level).await {
                // What has been staged holds those items, so it must not be published.
                Ok(Some(refused)) if refused.len() > withheld && !staged.is_empty() => {
                    writing.withheld = refused;
                }
                Ok(Some(refused)) => match self.conclude(tx, writing, &refused, staged).await {
                    Err(error) if level != SearchLevel::Deferred && is_refusal(&error) => {
                        level = SearchLevel::Deferred;
                        continue;
                    }
                    concluded => return concluded,
                },
                Ok(None) => {}
                Err(error) if level == SearchLevel::None && is_refusal(&error) => {
                    level = SearchLevel::Statements;
                }
                Err(error) => return Err(error),
            }
            tokens.take_if(|staged| !staged.is_empty() && writing.withheld.len() > withheld);
            // If this fails, the connection is closed, which rolls back too.
            drop(tx.rollback().await);
        }
    }

    /// Has the sinks stage their items, last those that cannot take it back. Returns `None` if the
    /// work is found to be no longer this worker's.
    async fn stage(
        &self,
        writing: &mut Writing<'_>,
        findings: &mut Findings,
    ) -> Result<Option<Tokens>, Error> {
        loop {
            let (withheld, mut tokens) = (writing.withheld.len(), Tokens::new());
            writing.stage(false, &mut tokens).await?;
            while writing.needs_dry_run() && writing.withheld.len() == withheld {
                let Some(mut tx) = self.begin(SearchLevel::Deferred).await? else {
                    return Ok(None);
                };
                let refused = findings
                    .write(writing, &mut tx, SearchLevel::Deferred)
                    .await?;
                tx.rollback().await?;
                writing.end_dry_run(refused);
            }
            if writing.withheld.len() == withheld {
                writing.stage(true, &mut tokens).await?;
            }
            if writing.withheld.len() == withheld {
                return Ok(Some(tokens));
            }
        }
    }

    /// Before a search for refused items, this asks the fence. If another worker has committed the
    /// work, every row may be refused as a duplicate, and the search would be long and in vain.
    async fn begin(&self, level: SearchLevel) -> Result<Option<Transaction>, Error> {
        let store = self.context.store();
        let mut tx = store.begin(Access::Write).await?;
        if level != SearchLevel::None {
            store.join(&mut tx)?.mark().await?;
            if self.record(&mut tx, &Tally::default()).await?.is_none() {
                tx.rollback().await?;
                return Ok(None);
            }
            store.join(&mut tx)?.undo_marked().await?;
        }
        Ok(Some(tx))
    }

    /// Writes all but the sinks' output, and commits.
    async fn conclude(
        &self,
        mut tx: Transaction,
        writing: &Writing<'_>,
        refused: &Refused,
        tokens: &Tokens,
    ) -> Result<CommitOutcome, Error> {
        let (store, run) = (self.context.store(), self.context.run);
        let early = self
            .outputs
            .iter()
            .flat_map(|output| &output.accounting.rejects);
        let rejects = Vec::from_iter(early.chain(refused.values()));
        let mut session = store.join(&mut tx)?;
        self.fence.write(&mut session).await?;
        self.hand_on(&mut session).await?;
        session.rejects().reject(run, &rejects).await?;
        drop(session);

        let tally = self.tally(writing, refused, &rejects);
        let Some(row) = self.record(&mut tx, &tally).await? else {
            tx.rollback().await?;
            return Ok(CommitOutcome::Superseded);
        };
        let shares = shares(self.outputs, refused);
        self.streaks.check(&row, &shares, tally.retried, &rejects)?;
        let mut session = store.join(&mut tx)?;
        self.move_clocks(&mut session, row.seen_at).await?;
        session
            .splits()
            .prove_splits(&self.proven(writing, refused))
            .await?;
        for (sink, token) in tokens {
            session.sinks().stage(run, sink, token).await?;
        }
        drop(session);
        tx.commit().await?;
        count_items(&row.pipeline, tally.account);
        *self.context.committed.lock() += tally.account;
        self.streaks.add(&row, &shares);
        let has_staged = !tokens.is_empty();
        Ok(CommitOutcome::Committed { has_staged })
    }

    /// Returns the run, unless the work is no longer this worker's.
    async fn record(&self, tx: &mut Transaction, tally: &Tally) -> Result<Option<RunRow>, Error> {
        let (context, mut session) = (self.context, self.context.store().join(tx)?);
        let Some(run) = session
            .runs()
            .record(context.run, &context.terms, tally)
            .await?
        else {
            return Ok(None);
        };
        Ok(self
            .fence
            .apply(&mut session, self.worker)
            .await?
            .then_some(run))
    }

    fn tally(&self, writing: &Writing<'_>, refused: &Refused, rejects: &[&Reject]) -> Tally {
        let mut tally = self.fence.tally();
        for Output { accounting, .. } in self.outputs {
            tally.account += accounting.account;
            tally.counts.passed.merge(&accounting.passed);
        }
        tally.account.written -= refused.len() as u64;
        tally.account.rejected += refused.len() as u64;
        for (_, piece, items) in writing.selections(refused) {
            for sink in &self.plan.sinks[piece.sinks.clone()] {
                tally.counts.passed.add(sink.name(), items.len() as i64);
            }
        }
        for reject in rejects {
            tally.counts.rejected.add(&reject.stage, 1);
        }
        tally
    }

    /// The unproven splits of which this writes or filters an item.
    fn proven(&self, writing: &Writing<'_>, refused: &Refused) -> Vec<i64> {
        let filtered = self
            .outputs
            .iter()
            .flat_map(|output| &output.accounting.filtered_from);
        let mut proven = BTreeSet::from_iter(filtered.copied());
        for (index, piece, items) in writing.selections(refused) {
            let (accounting, mut last) = (writing.accounting(index), None);
            let splits = piece.origins[items]
                .iter()
                .filter_map(|&origin| accounting.unproven_split(origin));
            proven.extend(splits.filter(|&split| last.replace(split) != Some(split)));
        }
        proven.into_iter().collect()
    }
}
