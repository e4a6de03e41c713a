//! Items as jobs.

use std::collections::HashSet;

use super::{Items, Sink, SinkContext, Slice};
use crate::job::{AnyJob, Prepared};
use crate::source::effect::Effect;
use crate::{BoxError, JobArgs, Transaction};

/// The bytes of arguments after which a commit's jobs go on in another statement.
const STATEMENT_BYTES: usize = 16 * 1024 * 1024;

/// The engine's job queue, which takes each item as a job.
///
/// Jobs are inserted in the transaction that records the progress, with their type's options and the
/// engine's hooks, and workers are told when it commits. A hook may see a job more than once, and
/// its error stops the run. An item that is no valid job, such as one that is too large, is rejected.
/// A duplicate of a unique job is skipped, and counts as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jobs;

/// A checked job for each item.
#[expect(missing_debug_implementations)]
pub struct CheckedJobs(Vec<Prepared>);

impl<T: JobArgs> Sink<T> for Jobs {
    type Prepared = CheckedJobs;

    fn effect(&self) -> Effect {
        Effect::Adds
    }

    fn prepare(&self, context: &SinkContext, items: &Items<T>) -> Result<CheckedJobs, BoxError> {
        let engine = context.engine();
        engine.check_kind(T::KIND)?;
        let mut jobs = Vec::with_capacity(items.len());
        for (index, args) in items.iter().enumerate() {
            match engine.prepare(AnyJob::of(args)) {
                Ok(job) => jobs.push(job),
                Err(error) => items.refuse(index, error),
            }
        }
        Ok(CheckedJobs(jobs))
    }

    async fn write(
        &self,
        context: &SinkContext,
        tx: &mut Transaction,
        slices: &[Slice<'_, CheckedJobs>],
    ) -> Result<(), BoxError> {
        let engine = context.engine();
        let mut session = engine.store().join(tx)?;
        let mut all = Vec::new();
        for slice in slices {
            all.extend_from_slice(&slice.prepared.0[slice.range.clone()]);
        }
        let (mut keys, mut jobs, mut bytes) = (HashSet::new(), Vec::new(), 0);
        for job in Prepared::date(all, &mut session).await? {
            // One statement cannot hold a unique key twice.
            if job.unique_key.clone().is_some_and(|key| !keys.insert(key)) {
                continue;
            }
            if bytes >= STATEMENT_BYTES {
                let full = std::mem::take(&mut jobs);
                engine.insert_on(&mut session, full).await?;
                bytes = 0;
            }
            bytes += job.args.len();
            jobs.push(job);
        }
        engine.insert_on(&mut session, jobs).await?;
        Ok(())
    }
}
