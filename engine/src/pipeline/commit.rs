//! The one transaction that ends a segment.
//!
//! Its statements come in a fixed order, from the least contended to the most: inserts, the
//! closure sinks, the fence on the job's row, and last the run's counters. Nothing but the fence
//! decides whether it may commit.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use braidway_actors::panic_message;
use braidway_store::{
    Access, Fence, NewJob, Notification, Session, Settlement, SourceStep, Store, Transition,
};
use futures_util::FutureExt;
use tokio::time::Instant;

use super::batch::{Action, Batch};
use super::segment::Output;
use super::{Account, RunId};
use crate::{BoxError, Error, JobRow, Transaction};

/// The kind of every job of a run. Its queue says which run and segment it serves.
pub(super) const KIND: &str = "braidway.pipeline";

/// The attempts that a job has without committing progress. Only a death uses one up.
const ATTEMPTS: u16 = 25;

/// A sink that is slow this often is slow by nature, and not a process that was frozen.
const SLOW_CALLS: u32 = 3;

pub(super) fn queue(run: RunId, segment: u32) -> String {
    format!("braidway-run-{run}-{segment}")
}

pub(super) fn job(run: RunId, segment: u32) -> NewJob {
    let args = format!(r#"{{"run":{run},"segment":{segment}}}"#);
    NewJob {
        max_attempts: ATTEMPTS,
        ..NewJob::new(KIND, queue(run, segment), args)
    }
}

pub(super) struct Commit<'a> {
    pub(super) run: RunId,
    pub(super) segment: u32,
    pub(super) job: &'a JobRow,
    pub(super) outputs: &'a [Output],
    /// How far the source has come. Without it, the job's chunk is consumed.
    pub(super) step: Option<&'a SourceStep<'a>>,
    /// The tries in which a closure sink took longer than a transaction may sit idle.
    pub(super) slow_calls: AtomicU32,
}

impl Commit<'_> {
    /// Returns `false`, having written nothing, if the work is no longer this attempt's to commit:
    /// another has taken the job, or an earlier try of this commit did succeed.
    pub(super) async fn try_once(&self, store: &Store) -> Result<bool, Error> {
        let mut tx = store.begin(Access::Write).await?;
        self.insert(&mut store.join(&mut tx)?).await?;
        self.call_sinks(&mut tx).await?;
        if !self.record(&mut store.join(&mut tx)?).await? {
            return Ok(false);
        }
        tx.commit().await?;
        Ok(true)
    }

    fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.outputs.iter().flat_map(|output| &output.batches)
    }

    async fn insert(&self, session: &mut Session<'_>) -> Result<(), Error> {
        let writes: Vec<_> = self.batches().flat_map(|batch| &batch.writes).collect();
        for write in writes {
            if let Action::Load(table, rows) = &write.action {
                let loaded = session.load(&table.name, &[rows]).await;
                loaded.map_err(|cause| failed(&write.sink, cause.into()))?;
            }
        }
        let next = self.segment + 1;
        for output in self.outputs {
            if let Some(payload) = &output.payload {
                session
                    .enqueue(self.run, next, &job(self.run, next), payload)
                    .await?;
            }
        }
        if self.outputs.iter().any(|output| output.payload.is_some()) {
            let queue = queue(self.run, next);
            session.notify(&[Notification::Insert { queue }]).await?;
        }
        let rejects: Vec<_> = self
            .outputs
            .iter()
            .flat_map(|output| &output.rejects)
            .collect();
        Ok(session.reject(self.run, &rejects).await?)
    }

    async fn call_sinks(&self, tx: &mut Transaction) -> Result<(), Error> {
        let mut calls = Vec::new();
        for batch in self.batches().filter(|batch| !batch.origins.is_empty()) {
            calls.extend(
                batch
                    .writes
                    .iter()
                    .map(|call| (call, 0..batch.origins.len())),
            );
        }
        for (call, items) in calls {
            let Action::Call(write) = &call.action else {
                continue;
            };
            let started = Instant::now();
            let called = AssertUnwindSafe(async { write.apply(tx, items).await })
                .catch_unwind()
                .await;
            let mut called = called.unwrap_or_else(|panic| {
                Err(format!("panicked: {}", panic_message(&*panic)).into())
            });
            let limit = Transaction::IDLE_LIMIT;
            if started.elapsed() >= limit
                && let Err(ended) = tx.check().await
            {
                called = Err(match self.slow_calls.fetch_add(1, Relaxed) + 1 {
                    SLOW_CALLS => {
                        format!("it idled for over {limit:?}; move slow work to a stage").into()
                    }
                    _ => called.err().unwrap_or_else(|| ended.into()),
                });
            }
            called.map_err(|cause| failed(&call.sink, cause))?;
        }
        Ok(())
    }

    async fn record(&self, session: &mut Session<'_>) -> Result<bool, Error> {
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
        if moved {
            let mut account = Account::default();
            self.outputs
                .iter()
                .for_each(|output| account += output.account);
            let consumed = self.outputs.iter().map(|output| output.consumed).sum();
            session.record(self.run, account, consumed).await?;
        }
        Ok(moved)
    }
}

fn failed(sink: &str, cause: BoxError) -> Error {
    let sink = sink.to_owned();
    Error::Sink { sink, cause }
}
