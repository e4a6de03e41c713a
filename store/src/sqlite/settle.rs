//! The fenced writes of an attempt.

use std::collections::BTreeMap;

use sqlx::Sqlite;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;

use super::jobs::{COLUMNS, OWNER, decode, statement};
use super::json::{ERRORS, METADATA};
use super::{Link, NOW, time};
use crate::queue::{Write, to_json};
use crate::{Fence, JobRow};

/// A job's metadata with the top-level members of `patch`, the text of a compact JSON object, put
/// in whole. Metadata that is damaged, or not an object, stays as it is.
///
/// `jsonb_patch` merges nested objects and deletes on null, so it only clears the way. The two
/// objects are then joined as text, which keeps every value exactly.
pub(super) fn merged(patch: &str) -> String {
    format!(
        "iif(json_type({METADATA}) IS NOT 'object' OR NOT json_valid(json({METADATA})), metadata,
         (SELECT jsonb(CASE WHEN kept = '{{}}' THEN {patch} WHEN {patch} = '{{}}' THEN kept
                            ELSE substr(kept, 1, length(kept) - 1) || ',' || substr({patch}, 2) END)
          FROM (SELECT json_patch(
              metadata, (SELECT json_group_object(key, NULL) FROM json_each({patch}))) AS kept)))"
    )
}

impl Link<'_> {
    /// The attempts have one owner.
    pub(crate) async fn complete(&mut self, fences: &[&Fence]) -> sqlx::Result<u64> {
        let update = format!(
            "UPDATE river_job SET state = 'completed', finalized_at = {NOW} WHERE +state = 'running'"
        );
        self.end_plainly(&update, fences).await
    }

    /// The attempts have one owner, and may have completed their jobs already.
    pub(crate) async fn remove(&mut self, fences: &[&Fence]) -> sqlx::Result<u64> {
        let delete = "DELETE FROM river_job WHERE +state IN ('running', 'completed')";
        self.end_plainly(delete, fences).await
    }

    /// The jobs of one claim share the rest of their fence, so each claim takes one statement.
    async fn end_plainly(&mut self, change: &str, fences: &[&Fence]) -> sqlx::Result<u64> {
        let mut claims = BTreeMap::<_, Vec<_>>::new();
        for fence in fences {
            let claim = claims.entry((fence.attempted_at, fence.attempt));
            claim.or_default().push(fence.job.0);
        }
        let mut ended = 0;
        for ((attempted_at, attempt), ids) in claims {
            let query = statement(format!(
                "{change} AND id IN (SELECT value FROM json_each($1))
                 AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4"
            ));
            let query = query.bind(to_json(&ids)).bind(&fences[0].owner);
            let query = query.bind(attempt).bind(time::write(attempted_at));
            ended += query.execute(&mut *self.handle).await?.rows_affected();
        }
        Ok(ended)
    }

    pub(crate) async fn remove_completed(&mut self, ids: &[i64]) -> sqlx::Result<()> {
        let sql = "DELETE FROM river_job
                   WHERE id IN (SELECT value FROM json_each($1)) AND +state = 'completed'";
        let query = sqlx::query(sql).bind(to_json(&ids));
        query.execute(&mut *self.handle).await.map(drop)
    }

    pub(crate) async fn settle(&mut self, writes: &[Write<'_>]) -> sqlx::Result<u64> {
        let query = settlement(writes, "");
        Ok(query.execute(&mut *self.handle).await?.rows_affected())
    }

    pub(crate) async fn settle_returning(
        &mut self,
        writes: &[Write<'_>],
    ) -> sqlx::Result<Vec<JobRow>> {
        let query = settlement(writes, &format!("RETURNING {COLUMNS}"));
        query.try_map(decode).fetch_all(&mut *self.handle).await
    }

    pub(crate) async fn checkpoint(&mut self, fence: &Fence, keys: &str) -> sqlx::Result<bool> {
        let query = statement(format!(
            "UPDATE river_job SET metadata = {}
             WHERE id = $1 AND state = 'running'
               AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4",
            merged("$5")
        ));
        let query = query
            .bind(fence.job.0)
            .bind(&fence.owner)
            .bind(fence.attempt);
        let query = query.bind(time::write(fence.attempted_at)).bind(keys);
        Ok(query.execute(&mut *self.handle).await?.rows_affected() == 1)
    }
}

fn settlement(writes: &[Write<'_>], returning: &str) -> Query<'static, Sqlite, SqliteArguments> {
    let rows = writes.iter().map(|write| {
        let Fence {
            job,
            owner,
            attempt,
            attempted_at,
            ..
        } = write.fence;
        let delay = write
            .delay
            .map(|delay| format!("{:.3} seconds", delay.as_secs_f64()));
        (
            job.0,
            owner,
            attempt,
            time::write(*attempted_at),
            write.state.as_str(),
            delay,
            write.next_attempt,
            &write.error,
            &write.metadata,
            write.after_completion,
            write.keeps_place,
        )
    });
    let runs_again = format!(
        "(state = 'running' AND delay IS NOT NULL
                       AND json_type({METADATA}, '$.cancel_attempted_at') IS NULL)"
    );
    let merged = merged("patch");
    // `+state` keeps the planner on the primary key, off the index of running jobs.
    statement(format!(
        "WITH result (job, owner, number, claimed_at, next_state, delay, next_attempt, error, patch,
                      after_completion, keeps_place)
         AS MATERIALIZED (
             SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4,
                    value ->> 5, value ->> 6, value ->> 7, value ->> 8, value ->> 9, value ->> 10
             FROM json_each($1))
         UPDATE river_job SET
             state = CASE WHEN state = 'completed' THEN state
                          WHEN delay IS NULL OR {runs_again} THEN next_state ELSE 'cancelled' END,
             finalized_at = iif({runs_again}, NULL, coalesce(finalized_at, {NOW})),
             scheduled_at = iif({runs_again} AND NOT keeps_place,
                                datetime('now', delay, 'subsec'), scheduled_at),
             attempt = iif({runs_again}, next_attempt, attempt),
             errors = iif(error IS NULL OR state = 'completed', errors,
                          jsonb_insert({ERRORS}, '$[#]', jsonb(error))),
             metadata = iif(patch IS NULL, metadata, {merged})
         FROM result
         WHERE id = job AND (+state = 'running' OR +state = 'completed' AND after_completion)
           AND {OWNER} = owner AND attempt = number AND attempted_at = claimed_at
         {returning}"
    ))
    .bind(to_json(&Vec::from_iter(rows)))
}
