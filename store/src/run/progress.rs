//! What working on a run writes to its row.

use super::{PartCounts, RunId, RunRow, Terms, row};
use crate::queue::to_json;
use crate::{Account, Error, JobId, Session, diagnostic};

/// A move of a run's source.
#[derive(Clone, Debug)]
pub struct SourceStep<'a> {
    /// Those under which the records were read.
    pub terms: &'a Terms,
    /// The job that read the records.
    pub job: JobId,
    /// [`Account::read`] before the move. It makes the move apply at most once.
    pub from: u64,
    /// Where the source stands afterwards.
    pub to: Place,
}

/// Where a source stands.
#[derive(Clone, Debug)]
pub struct Place {
    /// See [`RunRow::position`].
    pub position: String,
    /// See [`RunRow::progress`].
    pub progress: u64,
    /// See [`RunRow::source_ended`].
    pub ended: bool,
}

impl Session<'_> {
    /// Marks a running run as failed, unless it has other terms by now. The first reason stands.
    pub async fn fail_run(&mut self, id: RunId, terms: &Terms, reason: &str) -> Result<(), Error> {
        let sql = "UPDATE {schema}.braidway_run SET state = 'failed', error = $2
                   WHERE id = $1 AND state = 'running' AND fingerprint = $3 AND shape = $4";
        let query = self.query(sql).bind(id.0).bind(diagnostic::abridge(reason));
        let query = query.bind(&*terms.fingerprint).bind(to_json(&terms.shape));
        query.execute().await?;
        Ok(())
    }

    /// Moves a run's source. Returns `false` if it is not where `step` starts, or has another job or
    /// other terms.
    pub async fn move_source(&mut self, id: RunId, step: &SourceStep<'_>) -> Result<bool, Error> {
        let sql = "UPDATE {schema}.braidway_run SET position = $4, progress = $5, source_ended = $6
                   WHERE id = $1 AND source_job_id = $2 AND read = $3 AND NOT source_ended
                     AND fingerprint = $7 AND shape = $8";
        let query = self.query(sql).bind(id.0).bind(step.job.0);
        let query = query.bind(step.from as i64).bind(&*step.to.position);
        let query = query.bind(step.to.progress as i64).bind(step.to.ended);
        let query = query
            .bind(&*step.terms.fingerprint)
            .bind(to_json(&step.terms.shape));
        let moved = query.execute().await? == 1;
        if moved && step.terms.fingerprint == crate::INBOX {
            self.take(id, step.to.progress).await?;
        }
        Ok(moved)
    }

    /// Adds one commit's counts to a run, takes `consumed` items off those it holds, and finishes
    /// it if nothing is left. Returns the run as that leaves it, or `None` if the commit must not
    /// happen: the run is paused, cancelled or deleted, or has another shape than `terms`.
    pub async fn record(
        &mut self,
        id: RunId,
        terms: &Terms,
        account: Account,
        counts: &PartCounts,
        consumed: u64,
    ) -> Result<Option<RunRow>, Error> {
        let sql = format!(
            "UPDATE {{schema}}.braidway_run SET
                read = read + $2, added = added + $3, written = written + $4,
                rejected = rejected + $5, filtered = filtered + $6, held = held + $7,
                {}, {},
                state = CASE WHEN source_ended AND held + $7 = 0 THEN 'finished' ELSE state END,
                finished_at =
                    CASE WHEN source_ended AND held + $7 = 0 THEN {{now}} ELSE finished_at END
            WHERE id = $1 AND shape = $8 AND state NOT IN ('paused', 'cancelled')
            RETURNING {}",
            self.add_counts("passed_by_part", "$9"),
            self.add_counts("rejected_by_part", "$10"),
            self.run_columns()
        );
        let Account {
            read,
            added,
            written,
            rejected,
            filtered,
            held,
        } = account;
        let mut query = self.query(&sql).bind(id.0);
        for count in [read, added, written, rejected, filtered] {
            query = query.bind(count as i64);
        }
        let query = query.bind(held as i64 - consumed as i64);
        let query = query.bind(to_json(&terms.shape));
        let query = query.bind(to_json(&counts.passed));
        row::one(query.bind(to_json(&counts.rejected))).await
    }
}
