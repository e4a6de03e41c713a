//! Claiming splits and chunks, and whose turn it is.
//!
//! Claims are made under the run's lock, so each takes the first that are free. One that is repeated
//! first gives back what an earlier try may have taken, whose reply was lost.

use crate::json::to_json;
use crate::{Error, Query, RunId, Session, WorkerId};

/// The assignments of a claim by the worker `$2`. A worker that leaves gives back what it has, so
/// another that is still named has died.
pub(super) const CLAIM: &str =
    "deaths = deaths + CASE WHEN worker IS NULL THEN 0 ELSE 1 END, worker = $2";

/// The assignments by which a split holds time back again, until its next reader has caught up.
pub(super) const NOT_IDLE: &str = "idle_for = NULL, caught_up_at = NULL";

/// What a worker asks for.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// The run.
    pub run: RunId,
    /// The worker.
    pub worker: WorkerId,
    /// If it has tried this claim before, the rows that it knows that it has.
    pub claimed: Option<&'a [i64]>,
    /// The most rows to take.
    pub limit: usize,
}

impl Claim<'_> {
    /// Takes the run's lock, and frees the rows of this `kind` that the worker has without knowing
    /// it.
    pub(super) async fn begin<'s>(
        self,
        session: &'s mut Session<'_>,
        table: &str,
        kind: &str,
    ) -> Result<Session<'s>, Error> {
        let dialect = session.dialect();
        let schema = &dialect.schema;
        let mut tx = session.begin().await?;
        tx.runs().lock_run(self.run).await?;
        if let Some(claimed) = self.claimed {
            let sql = format!(
                "UPDATE {schema}.braidway_{table} SET worker = NULL
                 WHERE run_id = $1 AND {kind} AND worker = $2 AND NOT {}",
                dialect.is_among_numbers("id", "$3")
            );
            let query = tx.query(&sql).bind(self.run.0).bind(self.worker.0);
            query.bind(to_json(&claimed)).execute().await?;
        }
        Ok(tx)
    }

    /// Binds the run, the worker and the limit.
    pub(super) fn bind(self, query: Query<'_>) -> Query<'_> {
        query
            .bind(self.run.0)
            .bind(self.worker.0)
            .bind(self.limit as i64)
    }
}
