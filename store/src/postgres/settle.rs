//! The fenced writes of an attempt.

use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use super::Link;
use super::jobs::{COLUMNS, OWNER, column, decode};
use super::time::Time;
use crate::queue::Write;
use crate::{Fence, JobRow};

impl Link<'_> {
    /// The attempts have one owner.
    pub(crate) async fn complete(&mut self, fences: &[&Fence]) -> sqlx::Result<u64> {
        let update =
            "UPDATE {schema}.river_job AS job SET state = 'completed', finalized_at = {now} FROM";
        self.end_plainly(update, "job.state = 'running'", fences)
            .await
    }

    /// The attempts have one owner, and may have completed their jobs already.
    pub(crate) async fn remove(&mut self, fences: &[&Fence]) -> sqlx::Result<u64> {
        let delete = "DELETE FROM {schema}.river_job AS job USING";
        self.end_plainly(delete, "job.state IN ('running', 'completed')", fences)
            .await
    }

    async fn end_plainly(
        &mut self,
        change: &str,
        states: &str,
        fences: &[&Fence],
    ) -> sqlx::Result<u64> {
        let mut ended = 0;
        // A row that has been written since its claim has moved, and is then found by its id.
        let ways = ["job.ctid = result.address", "job.id = result.id"];
        for found in &ways[usize::from(fences[0].address.0.is_none())..] {
            let sql = self.sql(&format!(
                "{change} (
                     SELECT unnest($1::tid[]) AS address, unnest($2::int8[]) AS id,
                            unnest($3::int2[]) AS attempt, unnest($4::timestamptz[]) AS attempted_at
                 ) AS result
                 WHERE {found}
                   AND (job.id = result.id AND {states} AND {OWNER} = $5
                        AND job.attempt = result.attempt
                        AND job.attempted_at = result.attempted_at) IS TRUE"
            ));
            let query = sqlx::query(sql)
                .bind(column(fences, |fence| fence.address))
                .bind(column(fences, |fence| fence.job.0))
                .bind(column(fences, |fence| fence.attempt as i16))
                .bind(column(fences, |fence| Time(fence.attempted_at)))
                .bind(&fences[0].owner);
            ended += query.execute(&mut *self.handle).await?.rows_affected();
            if ended == fences.len() as u64 {
                break;
            }
        }
        Ok(ended)
    }

    pub(crate) async fn remove_completed(&mut self, ids: &[i64]) -> sqlx::Result<()> {
        let sql =
            "DELETE FROM {schema}.river_job WHERE id = ANY ($1) AND (state = 'completed') IS TRUE";
        let query = sqlx::query(self.sql(sql)).bind(ids);
        query.execute(&mut *self.handle).await.map(drop)
    }

    pub(crate) async fn settle(&mut self, writes: &[Write<'_>]) -> sqlx::Result<u64> {
        let query = self.settlement(writes, "");
        Ok(query.execute(&mut *self.handle).await?.rows_affected())
    }

    pub(crate) async fn settle_returning(
        &mut self,
        writes: &[Write<'_>],
    ) -> sqlx::Result<Vec<JobRow>> {
        let query = self.settlement(writes, &format!("RETURNING {COLUMNS}"));
        query.try_map(decode).fetch_all(&mut *self.handle).await
    }

    fn settlement(
        &self,
        writes: &[Write<'_>],
        returning: &str,
    ) -> Query<'static, Postgres, PgArguments> {
        let runs_again = "(job.state = 'running' AND result.delay IS NOT NULL
                           AND NOT job.metadata ? 'cancel_attempted_at')";
        // `IS TRUE` keeps the planner on the primary key, off the index of running jobs.
        let sql = self.sql(&format!(
            "UPDATE {{schema}}.river_job AS job SET
                 state = (CASE WHEN job.state = 'completed' THEN 'completed'
                               WHEN result.delay IS NULL OR {runs_again} THEN result.state
                               ELSE 'cancelled' END)::{{schema}}.river_job_state,
                 finalized_at = CASE WHEN NOT {runs_again} THEN coalesce(job.finalized_at, {{now}}) END,
                 scheduled_at = CASE WHEN {runs_again} AND NOT result.keeps_place
                                     THEN {{now}} + result.delay * interval '1 microsecond'
                                     ELSE job.scheduled_at END,
                 attempt = CASE WHEN {runs_again} THEN result.next_attempt ELSE job.attempt END,
                 errors = CASE WHEN result.error IS NULL OR job.state = 'completed' THEN job.errors
                               ELSE array_append(
                                   CASE array_ndims(job.errors) WHEN 1 THEN job.errors[:] END,
                                   result.error::jsonb) END,
                 metadata = coalesce(job.metadata || result.metadata::jsonb, job.metadata)
             FROM unnest($1::int8[], $2::text[], $3::int2[], $4::timestamptz[],
                         $5::text[], $6::int8[], $7::int2[], $8::text[], $9::text[], $10::bool[],
                         $11::bool[])
                 AS result (id, owner, attempt, attempted_at,
                            state, delay, next_attempt, error, metadata, after_completion,
                            keeps_place)
             WHERE job.id = result.id
               AND ((job.state = 'running' OR job.state = 'completed' AND result.after_completion)
                    AND {OWNER} = result.owner AND job.attempt = result.attempt
                    AND job.attempted_at = result.attempted_at) IS TRUE
             {returning}"
        ));
        sqlx::query(sql)
            .bind(column(writes, |write| write.fence.job.0))
            .bind(column(writes, |write| &*write.fence.owner))
            .bind(column(writes, |write| write.fence.attempt as i16))
            .bind(column(writes, |write| Time(write.fence.attempted_at)))
            .bind(column(writes, |write| write.state.as_str()))
            .bind(column(writes, |write| {
                write.delay.map(|delay| delay.as_micros() as i64)
            }))
            .bind(column(writes, |write| write.next_attempt as i16))
            .bind(column(writes, |write| write.error.as_deref()))
            .bind(column(writes, |write| write.metadata.as_deref()))
            .bind(column(writes, |write| write.after_completion))
            .bind(column(writes, |write| write.keeps_place))
    }

    pub(crate) async fn checkpoint(&mut self, fence: &Fence, keys: &str) -> sqlx::Result<bool> {
        let sql = self.sql(&format!(
            "UPDATE {{schema}}.river_job AS job SET metadata = metadata || $5::jsonb
             WHERE id = $1 AND state = 'running'
               AND {OWNER} = $2 AND attempt = $3 AND attempted_at = $4"
        ));
        let query = sqlx::query(sql).bind(fence.job.0).bind(&fence.owner);
        let query = query
            .bind(fence.attempt as i16)
            .bind(Time(fence.attempted_at));
        let changed = query.bind(keys).execute(&mut *self.handle).await?;
        Ok(changed.rows_affected() == 1)
    }
}
