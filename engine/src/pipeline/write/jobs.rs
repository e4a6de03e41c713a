//! Items as jobs.

use std::collections::HashSet;
use std::ops::Range;

use futures_util::future::BoxFuture;

use super::{Flaw, Sink, Unfit};
use crate::job::{AnyJob, Prepared};
use crate::pipeline::batch::{Action, Write};
use crate::{BoxError, Engine, JobArgs, Transaction};

/// The bytes of arguments after which a chunk's jobs go on in another statement.
const STATEMENT_BYTES: usize = 16 * 1024 * 1024;

/// The engine's job queue, which takes each item as a job.
///
/// Jobs are inserted in the transaction that records the progress, with their type's options and the
/// engine's hooks, and workers are told when it commits. A hook may see a job more than once, and
/// its error stops the run. An item that is no valid job, such as one that is too large, is rejected.
/// A duplicate of a unique job is skipped, and counts as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jobs;

impl<T: JobArgs> From<Jobs> for Sink<T> {
    fn from(_: Jobs) -> Self {
        Self::new(|offer| {
            let engine = offer.ledger.ticket.engine.clone();
            let known = engine.check_kind(T::KIND);
            known.map_err(|error| Unfit::All(error.to_string()))?;
            let mut jobs = Vec::new();
            offer.each(|args| {
                let job = engine.prepare(AnyJob::of(args));
                jobs.push(job.map_err(|error| Flaw::Value(error.to_string()))?);
                Ok(())
            })?;
            Ok(Action::Call(Box::new(Inserts { engine, jobs })))
        })
    }
}

struct Inserts {
    engine: Engine,
    jobs: Vec<Prepared>,
}

impl Write for Inserts {
    fn apply<'a>(
        &'a self,
        tx: &'a mut Transaction,
        items: Range<usize>,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            let mut session = self.engine.store().join(tx)?;
            let (mut keys, mut jobs, mut bytes) = (HashSet::new(), Vec::new(), 0);
            for job in Prepared::date(self.jobs[items].to_vec(), &mut session).await? {
                // One statement cannot hold a unique key twice.
                if job.unique_key.clone().is_some_and(|key| !keys.insert(key)) {
                    continue;
                }
                if bytes >= STATEMENT_BYTES {
                    self.engine
                        .insert_on(&mut session, std::mem::take(&mut jobs))
                        .await?;
                    bytes = 0;
                }
                bytes += job.args.len();
                jobs.push(job);
            }
            self.engine.insert_on(&mut session, jobs).await?;
            Ok(())
        })
    }
}
