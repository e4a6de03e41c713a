//! Clearing up after limits: rows that say nothing any more, and jobs throttled by a limit that is
//! gone.

use super::Limits;
use super::claim::scope_of;
use crate::Error;
use crate::dialect::Dialect;

/// The most rows of one table that a call deals with.
const BATCH: u64 = 5000;

/// Deletes permits of processes that are gone. They count for nothing, so a locked one can wait.
fn stray_permits(dialect: &Dialect) -> String {
    let schema = &dialect.schema;
    let skip_locked = dialect.skip_locked;
    format!(
        "DELETE FROM {schema}.braidway_permit WHERE (lane, token) IN (
         SELECT lane, token FROM {schema}.braidway_permit
         WHERE token NOT IN (SELECT token FROM {schema}.braidway_process)
         LIMIT $1 {skip_locked})"
    )
}

impl Limits<'_, '_> {
    /// For the transaction that forgets a process, since nobody may be left to tidy up later.
    pub(crate) async fn delete_stray_permits(mut self) -> Result<(), Error> {
        let dialect = self.dialect();
        self.query(&stray_permits(&dialect))
            .bind(BATCH as i64)
            .execute()
            .await?;
        Ok(())
    }

    /// The queues that have throttled jobs. `None` if no limit has been in use lately.
    pub async fn throttling_queues(mut self) -> Result<Option<Vec<String>>, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT scope, (
                 SELECT turn FROM {schema}.braidway_lane WHERE scope = own.scope
                 ORDER BY turn LIMIT 1)
             FROM {schema}.braidway_limit AS own"
        );
        let scopes: Vec<(String, Option<i64>)> = self.query(&sql).fetch().await?;
        let throttling = scopes.iter().filter(|(_, turn)| turn.is_some());
        let queues = throttling.filter_map(|(scope, _)| scope.strip_prefix(&scope_of("")));
        Ok((!scopes.is_empty()).then(|| queues.map(str::to_owned).collect()))
    }

    /// Whether a queue has throttled jobs.
    pub async fn has_throttled(mut self, queue: &str) -> Result<bool, Error> {
        let schema = self.dialect().schema;
        let sql = format!(
            "SELECT turn FROM {schema}.braidway_lane WHERE scope = $1 ORDER BY turn LIMIT 1"
        );
        let turns: Vec<(i64,)> = self.query(&sql).bind(scope_of(queue)).fetch().await?;
        Ok(!turns.is_empty())
    }

    /// Makes some of a queue's throttled jobs of these kinds available. Returns whether there were
    /// any.
    pub async fn release_throttled(mut self, queue: &str, kinds: &[String]) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let mut scope = self.lock_scope(scope_of(queue)).await?.over(kinds, "");
        let is_known = dialect.is_known();
        let sql = format!(
            "SELECT throttled.job_id, throttled.lane
             FROM {schema}.braidway_lane AS own CROSS JOIN {schema}.braidway_held AS throttled
             WHERE own.scope = $1 AND throttled.lane = own.lane AND {is_known} LIMIT $5"
        );
        let throttled = scope.query(&sql, &()).bind(BATCH as i64);
        let throttled: Vec<(i64, String)> = throttled.fetch().await?;
        let (ids, keys): (Vec<_>, Vec<_>) = throttled.iter().map(|(id, key)| (*id, &**key)).unzip();
        scope.give_back(&ids).await?;
        let released = scope.forget(&ids, &keys).await?;
        scope.tx.commit().await?;
        Ok(released > 0)
    }

    /// Deletes some of the rates that have rested, the permits of processes that are gone, and the
    /// scopes that have been idle for a day. Returns whether there may be more.
    pub async fn tidy_limits(mut self) -> Result<bool, Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        let clock = dialect.nanos();
        let skip_locked = dialect.skip_locked;
        let rested = dialect.among(&format!(
            "SELECT lane FROM {schema}.braidway_rate WHERE rested_at < (SELECT {clock})
             LIMIT $1 {skip_locked}"
        ));
        let idle = dialect.among(&format!(
            "SELECT scope FROM {schema}.braidway_limit AS own
             WHERE clock < {clock} - 86400000000000 AND NOT EXISTS (
                 SELECT 1 FROM {schema}.braidway_lane WHERE scope = own.scope)
             LIMIT $1 {skip_locked}"
        ));
        let statements = [
            format!("DELETE FROM {schema}.braidway_rate WHERE lane {rested}"),
            stray_permits(&dialect),
            format!("DELETE FROM {schema}.braidway_limit WHERE scope {idle}"),
        ];
        let (mut tx, mut more) = (self.begin_on_limits().await?, false);
        for sql in statements {
            more |= tx.query(&sql).bind(BATCH as i64).execute().await? == BATCH;
        }
        tx.commit().await?;
        Ok(more)
    }
}
