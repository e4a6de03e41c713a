//! Clearing up after limits: rows that say nothing any more, and jobs held by a limit that is gone.

use super::claim::scope_of;
use crate::{Error, Session};

/// The most rows of one table that a call deals with.
const BATCH: u64 = 5000;

/// Deletes permits of processes that are gone. They count for nothing, so a locked one can wait.
const STRAY_PERMITS: &str = "
    DELETE FROM {schema}.braidway_permit WHERE (lane, token) IN (
        SELECT lane, token FROM {schema}.braidway_permit
        WHERE token NOT IN (SELECT token FROM {schema}.braidway_process)
        LIMIT $1 {skip_locked})";

impl Session<'_> {
    /// For the transaction that forgets a process, since nobody may be left to tidy up later.
    pub(crate) async fn delete_stray_permits(&mut self) -> Result<(), Error> {
        let sql = self.limit_dialect().fill(STRAY_PERMITS);
        self.query(&sql).bind(BATCH as i64).execute().await?;
        Ok(())
    }

    /// The queues that hold jobs. `None` if no limit has been in use lately.
    pub async fn holding_queues(&mut self) -> Result<Option<Vec<String>>, Error> {
        let sql = "SELECT scope, (
                       SELECT turn FROM {schema}.braidway_lane WHERE scope = own.scope
                       ORDER BY turn LIMIT 1)
                   FROM {schema}.braidway_limit AS own";
        let scopes: Vec<(String, Option<i64>)> = self.query(sql).fetch().await?;
        let holding = scopes.iter().filter(|(_, turn)| turn.is_some());
        let queues = holding.filter_map(|(scope, _)| scope.strip_prefix(&scope_of("")));
        Ok((!scopes.is_empty()).then(|| queues.map(str::to_owned).collect()))
    }

    /// Whether a queue holds jobs.
    pub async fn holds_jobs(&mut self, queue: &str) -> Result<bool, Error> {
        let sql = "SELECT turn FROM {schema}.braidway_lane WHERE scope = $1 ORDER BY turn LIMIT 1";
        let turns: Vec<(i64,)> = self.query(sql).bind(scope_of(queue)).fetch().await?;
        Ok(!turns.is_empty())
    }

    /// Makes some of a queue's held jobs of these kinds available. Returns whether there were any.
    pub async fn release_held(&mut self, queue: &str, kinds: &[String]) -> Result<bool, Error> {
        let mut scope = self.lock_scope(scope_of(queue)).await?.over(kinds, "");
        let sql = "SELECT held.job_id, held.lane
                   FROM {schema}.braidway_lane AS own CROSS JOIN {schema}.braidway_held AS held
                   WHERE own.scope = $1 AND held.lane = own.lane AND {known} LIMIT $5";
        let held = scope.query(sql, &()).bind(BATCH as i64);
        let held: Vec<(i64, String)> = held.fetch().await?;
        let (ids, lanes): (Vec<_>, Vec<_>) = held.iter().map(|(id, lane)| (*id, &**lane)).unzip();
        scope.give_back(&ids).await?;
        let released = scope.forget(&ids, &lanes).await?;
        scope.tx.commit().await?;
        Ok(released > 0)
    }

    /// Deletes some of the rates that have rested, the permits of processes that are gone, and the
    /// scopes that have been idle for a day. Returns whether there may be more.
    pub async fn tidy_limits(&mut self) -> Result<bool, Error> {
        let statements = [
            "DELETE FROM {schema}.braidway_rate WHERE lane {among}
                 SELECT lane FROM {schema}.braidway_rate WHERE rested_at < (SELECT {clock})
                 LIMIT $1 {skip_locked} {end}",
            STRAY_PERMITS,
            "DELETE FROM {schema}.braidway_limit WHERE scope {among}
                 SELECT scope FROM {schema}.braidway_limit AS own
                 WHERE clock < {clock} - 86400000000000 AND NOT EXISTS (
                     SELECT 1 FROM {schema}.braidway_lane WHERE scope = own.scope)
                 LIMIT $1 {skip_locked} {end}",
        ];
        let (mut tx, mut more) = (self.begin_on_limits().await?, false);
        for sql in statements {
            let sql = tx.limit_dialect().fill(sql);
            more |= tx.query(&sql).bind(BATCH as i64).execute().await? == BATCH;
        }
        tx.commit().await?;
        Ok(more)
    }
}
