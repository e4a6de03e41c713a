//! The one transaction that ends a segment.
//!
//! Its statements come in a fixed order: the sinks as they were declared, the fence on the job's
//! row, and last the run's counters. Files are written under the lock on those. Nothing but the
//! fence decides whether it may commit.

use braidway_store::{
    Access, Fence, NewJob, Notification, PartCounts, RunRow, Session, Settlement, SourceStep,
    Store, Terms, Transition,
};

use super::reject_limit::{Streaks, verdicts};
use super::segment::Output;
use super::stop::Marker;
use super::writing::{Refused, Scrutiny, Tries, Writing, is_refusal};
use super::{Account, Reject, RunId};
use crate::{Error, JobRow, Transaction};

/// The kind of every job of a run. Its queue says which run and segment it serves.
pub(crate) const KIND: &str = "braidway.pipeline";

/// The attempts that a job has without committing progress. Only a death uses one up.
const ATTEMPTS: u16 = 25;

pub(super) fn job(run: RunId, segment: u32) -> NewJob {
    let args = format!(r#"{{"run":{run},"segment":{segment}}}"#);
    NewJob {
        max_attempts: ATTEMPTS,
        ..NewJob::new(KIND, run.queue(segment), args)
    }
}

pub(super) struct Commit<'a> {
    pub(super) run: RunId,
    pub(super) terms: &'a Terms,
    /// Says where the commit is, in case a stop cuts it off.
    pub(super) marker: &'a Marker,
    pub(super) segment: u32,
    pub(super) job: &'a JobRow,
    pub(super) outputs: &'a [Output],
    /// How far the source has come. Without it, the job's chunk is consumed.
    pub(super) step: Option<&'a SourceStep<'a>>,
    pub(super) streaks: &'a Streaks,
    pub(super) tries: Tries,
}

impl Commit<'_> {
    /// Returns `false`, having written nothing, if the work is no longer this attempt's to commit:
    /// another has taken the job, or an earlier try of this commit did succeed.
    pub(super) async fn try_once(&self, store: &Store) -> Result<bool, Error> {
        let writing = Writing::new(store, self.outputs, &self.tries, self.marker);
        if writing.needs_rehearsal() && self.tries.withheld.get().is_none() {
            let Some(mut tx) = self.begin_if_current(store).await? else {
                return Ok(false);
            };
            let refused = writing.write(&mut tx, Scrutiny::Deferred).await?;
            self.tries.withheld.get_or_init(|| refused);
        }
        writing.reach_out(self.run).await?;

        let mut scrutiny = Scrutiny::None;
        loop {
            scrutiny = match self.transact(store, &writing, scrutiny).await {
                Err(error) if scrutiny != Scrutiny::Deferred && is_refusal(&error) => {
                    match (scrutiny, error) {
                        (Scrutiny::None, Error::Sink { .. }) => Scrutiny::Statements,
                        _ => Scrutiny::Deferred,
                    }
                }
                outcome => return outcome,
            };
        }
    }

    async fn transact(
        &self,
        store: &Store,
        writing: &Writing<'_>,
        scrutiny: Scrutiny,
    ) -> Result<bool, Error> {
        let tx = match scrutiny {
            Scrutiny::None => Some(store.begin(Access::Write).await?),
            _ => self.begin_if_current(store).await?,
        };
        let Some(mut tx) = tx else { return Ok(false) };
        let refused = writing.write(&mut tx, scrutiny).await?;
        self.insert(&mut store.join(&mut tx)?, &refused).await?;
        let Some(run) = self.record(&mut store.join(&mut tx)?, &refused).await? else {
            return Ok(false);
        };
        let verdicts = verdicts(self.outputs, &refused);
        self.streaks.check(&run, &verdicts)?;
        writing.append(&mut tx, self.run, &refused).await?;
        tx.commit().await?;
        super::telemetry::count_items(&run.pipeline, self.outputs, refused.len());
        self.streaks.add(&run, &verdicts);
        Ok(true)
    }

    /// Asks the fence first. If the work has been committed already, every row may be refused as a
    /// duplicate, and searching through them would be long and in vain.
    async fn begin_if_current(&self, store: &Store) -> Result<Option<Transaction>, Error> {
        let mut tx = store.begin(Access::Write).await?;
        let mut session = store.join(&mut tx)?;
        session.mark().await?;
        let current = self.record(&mut session, &Refused::new()).await?;
        session.undo_marked().await?;
        drop(session);
        Ok(current.map(|_| tx))
    }

    async fn insert(&self, session: &mut Session<'_>, refused: &Refused) -> Result<(), Error> {
        let next = self.segment + 1;
        for output in self.outputs {
            if let Some(payload) = &output.payload {
                session
                    .enqueue(
                        self.run,
                        next,
                        &job(self.run, next),
                        output.account.held,
                        payload,
                    )
                    .await?;
            }
        }
        if self.outputs.iter().any(|output| output.payload.is_some()) {
            let queue = self.run.queue(next);
            session.notify(&[Notification::Insert { queue }]).await?;
        }
        let rejects = self.rejects(refused);
        Ok(session
            .reject(self.run, self.terms.edge(self.segment), &rejects)
            .await?)
    }

    /// Returns the run, unless the work is no longer this attempt's.
    async fn record(
        &self,
        session: &mut Session<'_>,
        refused: &Refused,
    ) -> Result<Option<RunRow>, Error> {
        let current = match self.step {
            Some(step) if !step.to.ended => session.extend(&Fence::of(self.job), ATTEMPTS).await?,
            _ => {
                session
                    .settle(&[Settlement::new(self.job, Transition::Complete)])
                    .await?
                    == 1
            }
        };
        let moved = current
            && match self.step {
                Some(step) => session.move_source(self.run, step).await?,
                None => session.consume(self.job.id).await?,
            };
        if !moved {
            return Ok(None);
        }
        let mut account = Account::default();
        self.outputs
            .iter()
            .for_each(|output| account += output.account);
        account.written -= refused.len() as u64;
        account.rejected += refused.len() as u64;
        let consumed = self.outputs.iter().map(|output| output.consumed).sum();
        let counts = self.counts(refused);
        Ok(session
            .record(self.run, self.terms, account, &counts, consumed)
            .await?)
    }

    fn counts(&self, refused: &Refused) -> PartCounts {
        let mut counts = PartCounts::default();
        for output in self.outputs {
            counts.passed.merge(&output.passed);
        }
        let batches = self.outputs.iter().flat_map(|output| &output.batches);
        for (index, batch) in batches.enumerate() {
            let written = batch.origins.len() - refused.range((index, 0)..(index + 1, 0)).count();
            for write in &batch.writes {
                counts.passed.add(&write.sink, written as i64);
            }
        }
        for reject in self.rejects(refused) {
            counts.rejected.add(&reject.stage, 1);
        }
        counts
    }

    fn rejects<'a>(&'a self, refused: &'a Refused) -> Vec<&'a Reject> {
        let early = self.outputs.iter().flat_map(|output| &output.rejects);
        early.chain(refused.values()).collect()
    }
}
