//! What a commit writes beside its output: the run's counts, and then its fence.

use super::counts::PartCounts;
use super::{REVISE, Runs, columns};
use crate::dialect::Dialect;
use crate::json::to_json;
use crate::{Account, Error, RunId, RunRow, Terms, diagnostic};

/// What one commit adds to a run.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// What became of its items.
    pub account: Account,
    /// What the parts did with them.
    pub counts: PartCounts,
    /// The items that it took off a durable edge.
    pub consumed: u64,
    /// The rejects that it retried.
    pub retried: u64,
    /// How much of the input's size it read.
    pub progress: i64,
}

impl Runs<'_, '_> {
    /// Marks a running run as failed, unless it has other terms by now. The first reason stands.
    pub async fn fail_run(mut self, id: RunId, terms: &Terms, reason: &str) -> Result<(), Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "UPDATE {schema}.braidway_run SET state = 'failed', error = $2, {REVISE}
             WHERE id = $1 AND state = 'running' AND shape = $3"
        );
        let query = self
            .query(&sql)
            .bind(id.0)
            .bind(diagnostic::abridge(reason));
        query.bind(to_json(&terms.shape)).execute().await?;
        Ok(())
    }

    /// Marks a run as finished. Call it under its lock.
    pub async fn finish_run(mut self, id: RunId) -> Result<(), Error> {
        let Dialect { schema, now, .. } = self.dialect();
        let sql = format!(
            "UPDATE {schema}.braidway_run SET state = 'finished', finished_at = {now}
             WHERE id = $1"
        );
        self.on_run(id, [sql]).await.map(drop)
    }

    /// Locks a run and adds a commit to it. Returns the run as that leaves it, or `None` if the
    /// commit must not happen: the run is paused, cancelled or deleted, or has another shape.
    pub async fn record(
        mut self,
        id: RunId,
        terms: &Terms,
        tally: &Tally,
    ) -> Result<Option<RunRow>, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let sql = format!(
            "UPDATE {schema}.braidway_run SET {REVISE},
                 read = read + $2, added = added + $3, written = written + $4, filtered = filtered + $5,
                 rejected = rejected + $6, held = held + $7, progress = progress + $8,
                 absorbed = absorbed + $12, {}, {}
             WHERE id = $1 AND shape = $9 AND state NOT IN ('paused', 'cancelled')
             RETURNING {}",
            dialect.add_counts("passed_by_part", "$10"),
            dialect.add_counts("rejected_by_part", "$11"),
            dialect.run_columns()
        );
        let Tally {
            account, counts, ..
        } = tally;
        let mut query = self.query(&sql).bind(id.0);
        for count in [
            account.read,
            account.added,
            account.written,
            account.filtered,
        ] {
            query = query.bind(count as i64);
        }
        let query = query.bind(account.rejected as i64 - tally.retried as i64);
        let query = query.bind(account.held as i64 - tally.consumed as i64);
        let query = query.bind(tally.progress).bind(to_json(&terms.shape));
        let query = query.bind(to_json(&counts.passed));
        let query = query.bind(to_json(&counts.rejected));
        columns::one(query.bind(account.absorbed as i64)).await
    }
}
